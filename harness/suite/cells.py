"""A suite as cells. Whatever can be refused is refused here, before any work starts."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product
from typing import Any

from rich.console import Console

from uvcg.harness import registry
from uvcg.harness.contracts import Countermeasure, Editor, Method, Metric, Protector
from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.vae import DEFAULT_VAE
from uvcg.harness.store.records import SECOND_SEED, Cost, EncoderInfo, Settings, Verdict
from uvcg.harness.suite.budget import BudgetCheck, budget_check, short_form
from uvcg.harness.suite.checks import checked, count_cells
from uvcg.harness.suite.choice import Choice, describe_encoder
from uvcg.harness.suite.footage import Footage, gather_footage
from uvcg.harness.suite.methods import MethodSpec
from uvcg.harness.suite.preconditions import check_metric
from uvcg.harness.suite.schema import METHOD_LISTS, ClipSpec, Suite
from uvcg.harness.util.files import digest
from uvcg.harness.util.progress import ProgressBar
from uvcg.harness.util.terms import Prompt
from uvcg.harness.util.wording import public_value

# Far from any seed that a suite lists, so that the control repeats no other cell's edit.
_SECOND_SEED_OFFSET = 1_000_003

_Edit = tuple[Choice[Editor] | None, Choice[Editor] | None, Prompt | None]
"""An editor, the same with a prompt's settings, and that prompt."""
_NO_EDIT = None, None, None


@dataclass(frozen=True, eq=False)
class Protection:
    """One clip under one protector. It is computed once, however many cells use it."""

    footage: Footage
    protector: Choice[Protector]
    epsilon: int
    seed: int
    budget: BudgetCheck | None = None
    is_second_seed: bool = False

    @cached_property
    def inputs(self) -> str:
        """A digest of all that decides the protected pixels."""
        clip, method = self.footage.info, self.protector.method
        return digest(
            (clip.name, clip.sha256, clip.target_sha256 if method.needs_target else None),
            (self.protector.identity, method.external_inputs(clip.name), self.epsilon, self.seed),
        )

    def __str__(self) -> str:
        return (
            f"{SECOND_SEED if self.is_second_seed else self.protector} on {self.footage.info.name}"
        )


@dataclass(frozen=True, eq=False)
class Cell:
    """One clip, protector, countermeasure, editor, prompt and seed: what one record describes."""

    suite: str
    settings: Settings
    protection: Protection
    countermeasure: Choice[Countermeasure]
    editor: Choice[Editor] | None
    tailored_editor: Choice[Editor] | None
    """The editor with the prompt's own settings."""
    prompt: Prompt | None
    metrics: tuple[Choice[Metric], ...]
    judge: str
    """The model whose encoder the latent metrics use: the victim, where it can be read."""
    judge_info: EncoderInfo | None
    """None where no metric scores latents."""
    external_inputs: str
    is_transfer: bool = False
    """It has no editor, and its judge is one of the suite's `transfer` models."""

    @property
    def choices(self) -> list[Choice[Method]]:
        """The methods that it runs, in the pipeline's order."""
        editors = [self.tailored_editor] if self.tailored_editor else []
        return [self.protection.protector, self.countermeasure, *editors, *self.metrics]

    @property
    def protected_edit_seed(self) -> int:
        """The seed of the protected branch's edit, which only the second-seed control changes."""
        return self.protection.seed + _SECOND_SEED_OFFSET * self.protection.is_second_seed

    @cached_property
    def id(self) -> str:
        """Its place in the grid, which stays the same when code, weights or pixels change."""
        job = self.protection
        methods = (job.protector, self.countermeasure, self.editor)
        return digest(
            job.footage.info.name,
            [choice and choice.place for choice in methods],
            self.prompt and self.prompt.model_dump(),
            (job.epsilon, job.seed, job.is_second_seed),
            *([public_name(self.judge)] if self.is_transfer else []),
        )[:16]

    @cached_property
    def inputs(self) -> str:
        """A digest of all that decides its record. A resumed run keeps records that match it."""
        job = self.protection
        return digest(
            (self.id, self.suite, job.inputs, self.external_inputs, self.judge_info),
            [choice.recorded for choice in self.choices],
            (job.footage.info, job.budget),
            [os.environ.get(variable) for variable in ("UVCG_DEVICE", "UVCG_DTYPE")],
        )

    def verdict(self, cost: Cost | None) -> Verdict | None:
        """The cost of its protection against the suite's budget, if there are both."""
        budget = self.protection.budget
        return budget.verdict(cost) if budget and cost else None

    def describe(self) -> dict[str, Any]:
        """The fields of its `Record` that are known before it runs."""
        job, editor, prompt = self.protection, self.editor, self.prompt
        protector, surrogates = job.protector.info, job.protector.encoders
        if job.is_second_seed:
            protector = protector.model_copy(update={"name": SECOND_SEED})
        if prompt and editor:
            settings = public_value(dict(prompt.settings), editor.spec.folder)
            prompt = prompt.model_copy(update={"settings": settings})
        shares_encoder = None
        victim = next(iter(editor.encoders), None) if editor else self.judge_info
        if (seen := [*surrogates, *protector.trained_against]) and victim:
            shares_encoder = any(
                each.fingerprint == victim.fingerprint or each == EncoderInfo(name=victim.name)
                for each in seen
            )
        return {
            "id": self.id,
            "inputs": self.inputs,
            "suite": self.suite,
            "settings": self.settings,
            "clip": job.footage.info,
            "protector": protector,
            "countermeasure": self.countermeasure.info,
            "editor": editor and editor.info,
            "prompt": prompt,
            "epsilon": job.epsilon,
            "seed": job.seed,
            "surrogate": "+".join(encoder.name for encoder in surrogates) or _model(job.protector),
            "surrogates": surrogates,
            "victim": public_name(self.judge) if self.is_transfer else editor and _model(editor),
            "shares_encoder": shares_encoder,
            "judge": self.judge_info,
            "metrics": {metric.info.name: metric.info for metric in self.metrics},
        }


def plan_cells(
    suite: Suite, whole_workload: bool = True, console: Console | None = None
) -> list[Cell]:
    """Read the clips, fetch the models and list the cells.

    Args:
        whole_workload: False shortens a suite with a budget to a few steps.
        console: Where to show progress, if anywhere.
    """
    full, is_short = suite, suite.budget is not None and not whole_workload
    suite = checked(short_form(suite) if is_short else suite)
    console = console or Console(quiet=True)
    footage: list[Footage] = []
    with ProgressBar(console, len(suite.chosen_clips)) as bar:
        for clip in gather_footage(suite):
            footage.append(clip)
            bar.update(len(footage), "reading clips")
    grid = _Grid(suite, partial(budget_check, full, is_short=is_short))
    for metric, clip in product(grid.metrics, footage):
        check_metric(metric, clip.info.name, clip.info.height, clip.info.width)

    cells: dict[str, Cell] = {}
    with ProgressBar(console, count_cells(suite)) as bar:
        for spec, clip in zip(suite.chosen_clips, footage, strict=True):
            for cell in grid.cells(spec, clip):
                cells[cell.id] = cell
                _ = cell.inputs  # Fixed now, while the files that methods read are as planned.
                bar.update(len(cells), "planning cells")
    return list(cells.values())


class _Grid:
    """A checked suite's methods, resolved once and then crossed for each clip."""

    def __init__(
        self, suite: Suite, budget: Callable[[str, Choice[Protector]], BudgetCheck | None]
    ) -> None:
        self._suite, self._budget = suite, budget
        self._protectors, self._countermeasures, self._editors, self.metrics = (
            tuple(Choice[Any].resolve(spec) for spec in getattr(suite, key)) for key in METHOD_LISTS
        )
        self._describe_judge = cache(describe_encoder)
        self._tailored: dict[str, Choice[Editor]] = {}
        self._scores_latents = any(metric.method.scope == "latent" for metric in self.metrics)
        # Controls have no encoder. To be ranked beside the defences, they take the one those share.
        surrogates = {p.encoder: p.model for p in reversed(self._protectors) if p.encoder}
        shared = surrogates.popitem()[1] if len(surrogates) == 1 else None
        self._spare_judge = shared or DEFAULT_VAE

    def cells(self, spec: ClipSpec, footage: Footage) -> Iterator[Cell]:
        suite = self._suite
        settings = Settings(
            size=suite.size, frames=suite.frames_of(spec), cell_seconds=suite.cell_seconds
        )

        @cache
        def external_inputs(choice: Choice[Method]) -> str:
            return choice.method.external_inputs(footage.info.name)

        def cell(
            job: Protection, countermeasure: Choice[Countermeasure], edit: _Edit, judge: str
        ) -> Cell:
            editor, tailored, prompt = edit
            used = filter(None, (countermeasure, tailored, *self.metrics))
            return Cell(
                suite=suite.name,
                settings=settings,
                protection=job,
                countermeasure=countermeasure,
                editor=editor,
                tailored_editor=tailored,
                prompt=prompt,
                metrics=self.metrics,
                judge=judge,
                judge_info=self._describe_judge(judge) if self._scores_latents else None,
                external_inputs="".join(map(external_inputs, used)),
            )

        edits = list(self._edits(spec))
        for job in self._protections(footage):
            transfer = [] if job.is_second_seed else suite.transfer
            for countermeasure, edit in product(self._countermeasures, edits):
                editor, _, prompt = edit
                if job.is_second_seed and prompt is None:
                    continue
                judge = (
                    _readable(editor)
                    or suite.victim
                    or _readable(job.protector)
                    or self._spare_judge
                )
                yield cell(job, countermeasure, edit, judge)
                if not editor and countermeasure.info.role == "lossless":
                    transfer = [model for model in transfer if model != judge]
            for model in transfer:
                yield replace(cell(job, self._lossless, _NO_EDIT, model), is_transfer=True)

    @cached_property
    def _lossless(self) -> Choice[Countermeasure]:
        name = registry.with_role("countermeasure", "lossless")
        return Choice.resolve(MethodSpec("countermeasure", name))

    def _protections(self, footage: Footage) -> Iterator[Protection]:
        repeats = list(product(self._suite.epsilon, self._suite.seeds))
        for protector in self._protectors:
            budget = self._budget(footage.info.name, protector)
            for epsilon, seed in repeats:
                yield Protection(footage, protector, epsilon, seed, budget)
        if self._suite.second_seed:
            spec = MethodSpec("protector", registry.with_role("protector", "unprotected"))
            unprotected = Choice[Protector].resolve(spec)
            for epsilon, seed in repeats:
                yield Protection(footage, unprotected, epsilon, seed, is_second_seed=True)

    def _edits(self, clip: ClipSpec) -> Iterator[_Edit]:
        if not self._editors:
            yield _NO_EDIT
        for editor in self._editors:
            for prompt in clip.prompts if editor.method.prompted else [None]:
                changes = prompt.settings.get(editor.info.name) if prompt else None
                if changes and (key := digest(editor.place, changes)) not in self._tailored:
                    self._tailored[key] = Choice.resolve(editor.spec.with_parameters(changes))
                tailored = self._tailored[key] if changes else editor
                if editor.method.needs_mask and clip.mask is None:
                    tailored = tailored.skipped(f"{editor.info.name} needs the clip's `mask`")
                yield editor, tailored, prompt


def _readable(choice: Choice[Method] | None) -> str | None:
    """A method's model, if it has an encoder that can score latents."""
    return choice.model if choice and choice.encoder else None


def _model(choice: Choice[Method]) -> str | None:
    return public_name(choice.model) if choice.model else None
