"""A suite as cells. Whatever can be refused is refused here, before any work starts."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from uvcg.harness import registry
from uvcg.harness.contracts import Countermeasure, Editor, Method, Metric, Protector
from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.vae import DEFAULT_VAE
from uvcg.harness.store.entries import Entry, Perturbation, read_differences
from uvcg.harness.store.records import SECOND_SEED, Cost, EncoderInfo, Record, Settings, Verdict
from uvcg.harness.suite.footage import Footage, gather_footage, planned_shape
from uvcg.harness.suite.load import checked, count_cells
from uvcg.harness.suite.methods import ResolvedMethod, check_metric, describe_encoder
from uvcg.harness.suite.schema import METHOD_LISTS, Budget, ClipSpec, Suite
from uvcg.harness.suite.specs import MethodSpec
from uvcg.harness.util.errors import ContractError
from uvcg.harness.util.files import digest, file_digest
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.progress import ProgressBar
from uvcg.harness.util.terms import Prompt
from uvcg.harness.util.wording import public_value

_SHORT_STEPS = 3
# Far from any seed that a suite lists, so that the control repeats no other cell's edit.
_SECOND_SEED_OFFSET = 1_000_003

_Edit = tuple[ResolvedMethod[Editor] | None, ResolvedMethod[Editor] | None, Prompt | None]
"""An editor, the same with a prompt's settings, and that prompt."""
_NO_EDIT = None, None, None


@dataclass(frozen=True)
class BudgetCheck:
    """A suite's limits on time and memory, as they apply to one protection."""

    limits: Budget
    is_binding: bool
    """False where `--set` changed the workload that the limits were written for."""
    whole_evaluations: int | None
    """Where only a few steps run, the gradient evaluations that the whole workload would take."""

    def verdict(self, cost: Cost) -> Verdict:
        """Hold a cost to the limits, as far as what ran allows."""
        limits, whole, projected = self.limits, self.whole_evaluations, None
        if self.is_binding and whole is not None and cost.step_seconds is not None:
            projected = cost.step_seconds * whole
        is_timed = self.is_binding and whole is None and not cost.shared_device
        fits_memory = cost.peak_memory_bytes <= limits.memory_bytes
        return Verdict(
            limit_seconds=limits.seconds,
            limit_memory_bytes=limits.memory_bytes,
            projected_seconds=projected,
            within_time=cost.protect_seconds <= limits.seconds if is_timed else None,
            within_memory=fits_memory if self.is_binding else None,
        )


@dataclass(frozen=True, eq=False)
class PublishedFrames:
    """One perturbation of a published entry, which a protection takes instead of computing it."""

    path: Path
    sha256: str
    entry: Entry
    number: int
    is_vouched_for: bool = True
    """False where no protector here has the entry's description, which is then only its word."""

    @property
    def perturbation(self) -> Perturbation:
        """What the entry says of these frames."""
        return self.entry.perturbations[self.number]

    @property
    def cost(self) -> Cost | None:
        """The cost that the entry reports, marked with where it was measured."""
        origin = {"self_reported": True, "reported_from": self.perturbation.environment}
        return self.perturbation.cost and self.perturbation.cost.model_copy(update=origin)

    def added_to(self, pixels: Pixels) -> Pixels:
        """The user's own copy of the clip with the entry's differences, which are held to ε."""
        if file_digest(self.path) != self.sha256:
            raise ContractError(f"{self.path.name} changed during the run")
        differences = read_differences(self.path, self.entry, self.number)
        # Checked before clamping, which could hide an excess in black or white.
        largest = max(int(differences.max()), -int(differences.min()))
        if largest > (epsilon := self.perturbation.epsilon):
            raise ContractError(
                f"over budget: a pixel moves by {largest} levels, and epsilon is {epsilon}"
            )
        protected = differences.view(np.uint8)  # In place, so that a long clip is held once.
        for result, frame, difference in zip(protected, pixels, differences, strict=True):
            result[:] = (frame + difference).clip(0, 255)
        return protected


@dataclass(frozen=True, eq=False)
class Protection:
    """One clip under one protector. It is computed once, however many cells use it."""

    footage: Footage
    protector: ResolvedMethod[Protector]
    epsilon: int
    seed: int
    budget: BudgetCheck | None = None
    is_second_seed: bool = False
    published: PublishedFrames | None = None
    """Set where an entry holds the result. The protector is then neither run nor timed."""

    @cached_property
    def inputs(self) -> str:
        """A digest of all that decides the protected pixels."""
        clip, method = self.footage.info, self.protector.method
        return digest(
            (clip.name, clip.sha256, clip.target_sha256 if method.needs_target else None),
            (self.protector.identity, method.external_inputs(clip.name), self.epsilon, self.seed),
            self.published and self.published.sha256,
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
    """Whether it has no editor, and its judge is one of the suite's `transfer` models."""

    @property
    def methods(self) -> list[ResolvedMethod[Method]]:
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
            [method.recorded for method in self.methods],
            (job.footage.info, job.budget),
            [
                os.environ.get(variable)
                for variable in ("UVCG_DEVICE", "UVCG_DTYPE", "UVCG_ISOLATE")
            ],
        )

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
        if job.published and not job.published.is_vouched_for:
            shares_encoder = shares_encoder or None  # Nothing shows that it never saw an encoder.
        return {
            "suite": self.suite,
            "entry": job.published and job.published.sha256,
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
    whole = suite = checked(suite)
    if suite.budget and not whole_workload:
        suite = checked(_short_form(whole))
    console = console or Console(quiet=True)
    if suite.budget and suite.is_changed:
        console.print("The budget gives no verdict, since --set changed the suite.")
    footage: list[Footage] = []
    with ProgressBar(console, len(suite.chosen_clips)) as bar:
        for clip in gather_footage(suite):
            footage.append(clip)
            bar.update(len(footage), "reading clips")
    grid = _Grid(suite, whole)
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


def _short_form(suite: Suite) -> Suite:
    """A suite cut to one frame and a few steps at the true size, which shows memory and pace.

    Scores after so few steps would mean nothing, so only the cheapest is kept.
    """
    return suite.model_copy(
        update={
            "protectors": list(map(_few_steps, suite.protectors)),
            "clips": [clip.model_copy(update={"frames": 1}) for clip in suite.clips],
            "editors": [],
            "metrics": [MethodSpec("metric", registry.with_role("metric", "fidelity"))],
        }
    )


def _few_steps(spec: MethodSpec) -> MethodSpec:
    return spec.with_parameters({"steps": _SHORT_STEPS}) if spec.accepts("steps") else spec


class _Grid:
    """A checked suite's methods, resolved once and then crossed for each clip."""

    def __init__(self, suite: Suite, whole: Suite) -> None:
        """`whole` is the suite before any `_short_form`."""
        self._suite, self._whole = suite, whole
        self._protectors, self._countermeasures, self._editors, self.metrics = (
            tuple(ResolvedMethod[Any].resolve(spec) for spec in getattr(suite, key))
            for key in METHOD_LISTS
        )
        self._describe_judge = cache(describe_encoder)
        self._tailored: dict[tuple[ResolvedMethod[Editor], str], ResolvedMethod[Editor]] = {}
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
        def external_inputs(resolved: ResolvedMethod[Method]) -> str:
            return resolved.method.external_inputs(footage.info.name)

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
                is_first = countermeasure is self._countermeasures[0] or editor is edits[0][0]
                if not (suite.every_pair or is_first):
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
            budget = self._budget_check(footage, protector)
            for epsilon, seed in repeats:
                yield Protection(footage, protector, epsilon, seed, budget)
        if self._suite.second_seed:
            spec = MethodSpec("protector", registry.with_role("protector", "unprotected"))
            unprotected = ResolvedMethod[Protector].resolve(spec)
            for epsilon, seed in repeats:
                yield Protection(footage, unprotected, epsilon, seed, is_second_seed=True)

    def _budget_check(
        self, footage: Footage, protector: ResolvedMethod[Protector]
    ) -> BudgetCheck | None:
        whole, evaluations = self._whole, None
        if whole.budget is None:
            return None
        if whole is not self._suite:
            clip = next(clip for clip in whole.clips if clip.label == footage.info.name)
            # Protectors that differ only in their steps share a short form, and the longest counts.
            evaluations = max(
                spec.create().planned_evaluations(planned_shape(whole, clip)[0])
                for spec in whole.protectors
                if _few_steps(spec).create() == protector.method
            )
        return BudgetCheck(whole.budget, not whole.is_changed, evaluations)

    def _edits(self, clip: ClipSpec) -> Iterator[_Edit]:
        if not self._editors:
            yield _NO_EDIT
        for editor in self._editors:
            for prompt in clip.prompts if editor.method.takes_prompt() else [None]:
                changes = prompt.settings.get(editor.info.name) if prompt else None
                if changes and (key := (editor, digest(changes))) not in self._tailored:
                    self._tailored[key] = ResolvedMethod.resolve(
                        editor.spec.with_parameters(changes)
                    )
                tailored = self._tailored[key] if changes else editor
                if editor.method.needs_mask and clip.mask is None:
                    reason = tailored.skip_reason or f"{editor.info.name} needs the clip's `mask`"
                    tailored = replace(tailored, skip_reason=reason)
                yield editor, tailored, prompt


def _readable(resolved: ResolvedMethod[Method] | None) -> str | None:
    """A method's model, if it has an encoder that can score latents."""
    return resolved.model if resolved and resolved.encoder else None


def _model(resolved: ResolvedMethod[Method]) -> str | None:
    return public_name(resolved.model) if resolved.model else None
