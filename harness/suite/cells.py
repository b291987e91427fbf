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
from uvcg.harness.media.clip import open_clip
from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.vae import DEFAULT_VAE
from uvcg.harness.store.records import (
    SECOND_SEED,
    Cost,
    EncoderInfo,
    Record,
    Reduction,
    Settings,
    Verdict,
)
from uvcg.harness.suite.footage import Footage, gather_footage
from uvcg.harness.suite.load import checked, count_cells
from uvcg.harness.suite.methods import MethodSpec, ResolvedMethod, check_metric, describe_encoder
from uvcg.harness.suite.schema import METHOD_LISTS, ClipSpec, Suite
from uvcg.harness.util.files import digest
from uvcg.harness.util.progress import ProgressBar
from uvcg.harness.util.terms import Prompt
from uvcg.harness.util.wording import GIGABYTE, public_value

_SHORT_STEPS = 3


@dataclass(frozen=True)
class BudgetCheck:
    """A suite's budget, as it applies to one protection."""

    seconds: float
    memory_bytes: int
    whole_evaluations: int | None = None
    """Set in the short form: the gradient evaluations that the whole workload would take."""
    reduced_by: tuple[Reduction, ...] = ()

    def verdict(self, cost: Cost) -> Verdict:
        """Hold a cost to the budget, as far as what ran allows."""
        is_real = not self.reduced_by
        projected = None
        if is_real and self.whole_evaluations is not None and cost.step_seconds is not None:
            projected = cost.step_seconds * self.whole_evaluations
        is_timed = is_real and self.whole_evaluations is None and not cost.shared_device
        return Verdict(
            limit_seconds=self.seconds,
            limit_memory_bytes=self.memory_bytes,
            projected_seconds=projected,
            within_time=cost.protect_seconds <= self.seconds if is_timed else None,
            within_memory=cost.peak_memory_bytes <= self.memory_bytes if is_real else None,
            reduced_by=list(self.reduced_by),
        )


def short_form(suite: Suite) -> Suite:
    """One frame and a few steps at the true size, which is enough to see memory and pace.

    Scores after so few steps would mean nothing, so only the cheapest is kept.
    """
    protectors = [
        spec.with_parameters({"steps": _SHORT_STEPS}) if spec.accepts("steps") else spec
        for spec in suite.protectors
    ]
    return suite.model_copy(
        update={
            "protectors": protectors,
            "clips": [clip.model_copy(update={"frames": 1}) for clip in suite.clips],
            "editors": [],
            "metrics": [MethodSpec("metric", registry.with_role("metric", "fidelity"))],
        }
    )


def budget_check(
    suite: Suite, label: str, protector: ResolvedMethod[Protector], is_short: bool
) -> BudgetCheck | None:
    """The check of one protector on the clip called `label`. `suite` is never the short form."""
    if suite.budget is None:
        return None
    clip = next(clip for clip in suite.clips if clip.label == label)
    method = _unshortened(suite, protector) if is_short else protector.method
    frames, area = extent(suite, clip)
    reduced_by: list[Reduction] = []
    if (written := suite.as_written).budget == suite.budget:
        # A clip that replaces the suite's own must be as large as the least of them.
        clips = [own for own in written.clips if own.path == clip.path] or written.clips or [clip]
        lengths, areas = zip(*(extent(written, own) for own in clips), strict=True)
        paces = [own.planned_evaluations(frames) for own in _listed(written, protector.spec.name)]
        shortfalls: dict[Reduction, bool] = {
            "size": area < min(areas),
            "frames": frames < min(lengths),
            "steps": method.planned_evaluations(frames) < min(paces, default=0),
        }
        reduced_by = [name for name, is_less in shortfalls.items() if is_less]
    evaluations = method.planned_evaluations(frames) if is_short else None
    return BudgetCheck(
        suite.budget.seconds, suite.budget.memory_bytes, evaluations, tuple(reduced_by)
    )


def extent(suite: Suite, clip: ClipSpec) -> tuple[int, int]:
    """A clip's frames and the pixels of each: as the suite asks for them, where it is missing."""
    frames = suite.frames_of(clip)
    if not clip.path.exists():
        return frames or 0, (suite.size or 0) ** 2
    count, height, width, _ = open_clip(clip.path).shape(frames, suite.size)
    return count, height * width


def _listed(suite: Suite, name: str) -> list[Protector]:
    return [
        spec.create()
        for listed in suite.protectors
        if listed.name == name
        for spec in listed.expand()
    ]


def _unshortened(suite: Suite, protector: ResolvedMethod[Protector]) -> Protector:
    """The protector as written; of several that differ only in their steps, the longest."""
    short = {**dict(protector.method), "steps": None}
    alike = [
        method
        for method in _listed(suite, protector.spec.name)
        if {**dict(method), "steps": None} == short
    ]
    return max(alike, key=lambda method: method.planned_evaluations(1))


def breaches(record: Record) -> list[str]:
    """The limits that a record's protection broke, in words."""
    verdict, cost = record.verdict, record.cost
    if verdict is None or cost is None:
        return []
    subject = f"{record.protector.name} on {record.clip.name}"
    found = []
    if verdict.within_time is False:
        found.append(
            f"{subject} took {cost.protect_seconds:,.1f} s, over {verdict.limit_seconds:,g} s"
        )
    if verdict.within_memory is False:
        found.append(
            f"{subject} peaked at {cost.peak_memory_bytes / GIGABYTE:.2f} GB, "
            f"over {verdict.limit_memory_bytes / GIGABYTE:g} GB"
        )
    return found


# Far from any seed that a suite lists, so that the control repeats no other cell's edit.
_SECOND_SEED_OFFSET = 1_000_003

_Edit = tuple[ResolvedMethod[Editor] | None, ResolvedMethod[Editor] | None, Prompt | None]
"""An editor, the same with a prompt's settings, and that prompt."""
_NO_EDIT = None, None, None


@dataclass(frozen=True, eq=False)
class Protection:
    """One clip under one protector. It is computed once, however many cells use it."""

    footage: Footage
    protector: ResolvedMethod[Protector]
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
    countermeasure: ResolvedMethod[Countermeasure]
    editor: ResolvedMethod[Editor] | None
    tailored_editor: ResolvedMethod[Editor] | None
    """The editor with the prompt's own settings."""
    prompt: Prompt | None
    metrics: tuple[ResolvedMethod[Metric], ...]
    judge: str
    """The model whose encoder the latent metrics use: the victim, where it can be read."""
    judge_info: EncoderInfo | None
    """None where no metric scores latents."""
    external_inputs: str
    is_transfer: bool = False
    """It has no editor, and its judge is one of the suite's `transfer` models."""

    @property
    def choices(self) -> list[ResolvedMethod[Method]]:
        """The methods that it runs, in the pipeline's order."""
        editors = [self.tailored_editor] if self.tailored_editor else []
        return [self.protection.protector, self.countermeasure, *editors, *self.metrics]

    @property
    def protected_edit_seed(self) -> int:
        """The seed of the protected branch's edit, which only the second-seed control changes."""
        return self.protection.seed + _SECOND_SEED_OFFSET * self.protection.is_second_seed

    @cached_property
    def id(self) -> str:
        """The `key` of its record."""
        return Record.model_construct(**self._description()).key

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
        return {"id": self.id, "inputs": self.inputs, **self._description()}

    def _description(self) -> dict[str, Any]:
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
        self, suite: Suite, budget: Callable[[str, ResolvedMethod[Protector]], BudgetCheck | None]
    ) -> None:
        self._suite, self._budget = suite, budget
        self._protectors, self._countermeasures, self._editors, self.metrics = (
            tuple(ResolvedMethod[Any].resolve(spec) for spec in getattr(suite, key))
            for key in METHOD_LISTS
        )
        self._describe_judge = cache(describe_encoder)
        self._tailored: dict[str, ResolvedMethod[Editor]] = {}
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
        def external_inputs(choice: ResolvedMethod[Method]) -> str:
            return choice.method.external_inputs(footage.info.name)

        def cell(
            job: Protection, countermeasure: ResolvedMethod[Countermeasure], edit: _Edit, judge: str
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
    def _lossless(self) -> ResolvedMethod[Countermeasure]:
        name = registry.with_role("countermeasure", "lossless")
        return ResolvedMethod.resolve(MethodSpec("countermeasure", name))

    def _protections(self, footage: Footage) -> Iterator[Protection]:
        repeats = list(product(self._suite.epsilon, self._suite.seeds))
        for protector in self._protectors:
            budget = self._budget(footage.info.name, protector)
            for epsilon, seed in repeats:
                yield Protection(footage, protector, epsilon, seed, budget)
        if self._suite.second_seed:
            spec = MethodSpec("protector", registry.with_role("protector", "unprotected"))
            unprotected = ResolvedMethod[Protector].resolve(spec)
            for epsilon, seed in repeats:
                yield Protection(footage, unprotected, epsilon, seed, is_second_seed=True)

    def _edits(self, clip: ClipSpec) -> Iterator[_Edit]:
        if not self._editors:
            yield _NO_EDIT
        for editor in self._editors:
            for prompt in clip.prompts if editor.method.prompted else [None]:
                changes = prompt.settings.get(editor.info.name) if prompt else None
                if changes and (key := digest(editor.place, changes)) not in self._tailored:
                    self._tailored[key] = ResolvedMethod.resolve(
                        editor.spec.with_parameters(changes)
                    )
                tailored = self._tailored[key] if changes else editor
                if editor.method.needs_mask and clip.mask is None:
                    tailored = tailored.skipped(f"{editor.info.name} needs the clip's `mask`")
                yield editor, tailored, prompt


def _readable(choice: ResolvedMethod[Method] | None) -> str | None:
    """A method's model, if it has an encoder that can score latents."""
    return choice.model if choice and choice.encoder else None


def _model(choice: ResolvedMethod[Method]) -> str | None:
    return public_name(choice.model) if choice.model else None
