"""One cell, from clip to record. Pytest, local workers and Slurm all come through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from uvcg.harness.contracts import Metric
from uvcg.harness.media.source import fit
from uvcg.harness.run.protection import protected
from uvcg.harness.run.stages import Editing, HashedPixels, after_countermeasure, reframed, scored
from uvcg.harness.store.environment import environment
from uvcg.harness.store.records import EditCost, Record, Role
from uvcg.harness.store.results import MAX_FRAMES, save_preview
from uvcg.harness.suite.cells import Cell
from uvcg.harness.suite.methods import ResolvedMethod, missing_needs
from uvcg.harness.util.errors import ContractError, IncompatibleError, explained, is_disk_full
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.wording import without_folders


@dataclass(frozen=True)
class Branch:
    """The clean or the protected clip, at each point of the pipeline."""

    source: HashedPixels
    arrived: HashedPixels
    """After the countermeasure."""
    edit: HashedPixels | None = None
    edit_cost: EditCost | None = None


@dataclass(frozen=True)
class Columns:
    """The scores of a cell whose two branches have run."""

    cell: Cell
    clean: Branch
    protected: Branch

    def scores(self) -> dict[str, float]:
        """The scores by column, less those whose metric lacks an input or is undefined."""
        return {
            metric.info.name + suffix: value
            for metric in self.cell.metrics
            for suffix, value in self._of(metric)
            if value is not None
        }

    def _of(self, metric: ResolvedMethod[Metric]) -> Iterator[tuple[str, float | None]]:
        clean, protected, scope = self.clean, self.protected, metric.method.scope
        if scope == "latent":
            # What the countermeasure does to any clip is no erasure by the protection.
            reference = clean.arrived if metric.info.role == "erasure" else self._reframed_original
            yield "", self._score(metric, reference, protected.arrived)
            return
        if scope == "pair":
            yield "-visibility", self._score(metric, clean.source, protected.source, is_whole=True)
        if clean.edit is None or protected.edit is None:
            return
        if scope == "edit":
            # An editor may resize its output, but frames pair by index, so their number must stay.
            count, height, width, _ = clean.edit.pixels.shape
            if count == len(clean.arrived.pixels):
                given = [fit(each.arrived.pixels, height, width) for each in (clean, protected)]
                yield "", self._score(metric, clean.edit, protected.edit, inputs=given)
            return
        yield "", (effect := self._score(metric, clean.edit, protected.edit))
        if scope == "clip":
            yield "-clean", (baseline := self._score(metric, clean.edit, clean.edit))
            yield "-drop", None if baseline is None or effect is None else baseline - effect
            yield "-unedited", self._score(metric, clean.arrived, clean.arrived)
        elif self.cell.prompt is None and clean.edit.pixels.shape == clean.arrived.pixels.shape:
            yield "-unedited", self._score(metric, clean.arrived, clean.edit)

    def _score(
        self,
        metric: ResolvedMethod[Metric],
        reference: HashedPixels,
        other: HashedPixels,
        is_whole: bool = False,
        inputs: Sequence[Pixels] = (),
    ) -> float | None:
        """Score one pair. `is_whole` says that it has not been through the countermeasure."""
        needs, (count, height, width, _) = metric.method.needs, other.pixels.shape
        has_target = self.cell.protection.footage.info.target is not None
        if missing_needs(metric.method, count, has_target, self._prompt is not None):
            return None
        if min(height, width) < metric.method.min_side:  # The countermeasure shrank the frames.
            return None
        target = None
        if "target" in needs:
            target = self._target if is_whole else self._reframed_target
            if target.pixels.shape != other.pixels.shape:  # The editor has an output shape.
                target = HashedPixels(fit(_cycled(target.pixels, count), height, width))
        prompt = self._prompt if "prompt" in needs else None
        return scored(
            self.cell, metric, reference, other, target, prompt, [*map(HashedPixels, inputs)]
        )

    @property
    def _prompt(self) -> str | None:
        """The text that metrics get: the prompt, or the caption if the editor takes no prompt."""
        if self.cell.prompt:
            return self.cell.prompt.text
        return (self.cell.protection.footage.info.caption or None) if self.cell.editor else None

    @cached_property
    def _reframed_original(self) -> HashedPixels:
        return reframed(self.cell, self.clean.source)

    @cached_property
    def _target(self) -> HashedPixels:
        target = self.cell.protection.footage.target()
        assert target is not None
        return HashedPixels(_cycled(target, len(self.clean.source.pixels)))

    @cached_property
    def _reframed_target(self) -> HashedPixels:
        return reframed(self.cell, self._target)


def _cycled(pixels: Pixels, count: int) -> Pixels:
    return pixels[:count] if len(pixels) >= count else pixels[np.arange(count) % len(pixels)]


_LONGEST_REASON = 2000


def run_cell(cell: Cell, editing: Editing, folder: Path, shared_device: bool = False) -> Record:
    """Run both branches of the pipeline and score them. Previews go under `folder`."""
    pixels, cost = protected(cell.protection, shared_device)
    clean = clean_branch(cell, editing)
    defended = _branch(cell, editing, pixels, cell.protected_edit_seed)
    scores = Columns(cell, clean, defended).scores()
    clip = cell.protection.footage.info.name
    if "".join(m.method.external_inputs(clip) for m in cell.methods[1:]) != cell.external_inputs:
        raise ContractError("a file that one of its methods reads changed during the run")

    shown: dict[Role, Pixels] = {
        "original": clean.source.pixels,
        "protected": pixels,
        "perturbation": _amplified(clean.source.pixels, pixels, cell.protection.epsilon),
    }
    if clean.edit and defended.edit:
        shown |= {"clean_edit": clean.edit.pixels, "protected_edit": defended.edit.pixels}
    previews = {role: save_preview(folder, clip) for role, clip in shown.items()}
    return _record(
        cell,
        status="ok",
        scores=scores,
        cost=cost,
        edit_cost=defended.edit_cost,
        clean_edit_cost=clean.edit_cost,
        verdict=cell.verdict(cost),
        previews=previews,
    )


def clean_branch(cell: Cell, editing: Editing) -> Branch:
    """The unprotected clip through the countermeasure and the editor, as many cells share it."""
    return _branch(cell, editing, cell.protection.footage.pixels(), cell.protection.seed)


def unfinished(cell: Cell, error: BaseException) -> Record:
    """The record of a cell that was skipped or failed. A full disk is raised: it fails them all."""
    if is_disk_full(error):
        raise error
    status = "skipped" if isinstance(error, IncompatibleError) else "failed"
    reason = without_folders(str(explained(error)))
    return _record(cell, status=status, reason=reason[:_LONGEST_REASON])


def _branch(cell: Cell, editing: Editing, pixels: Pixels, edit_seed: int) -> Branch:
    source = HashedPixels(pixels)
    arrived = after_countermeasure(cell, source)
    if not cell.editor:
        return Branch(source, arrived)
    return Branch(source, arrived, *editing.edited(cell, arrived, edit_seed))


def _amplified(original: Pixels, defended: Pixels, epsilon: int) -> Pixels:
    """The frames of the perturbation that a preview shows: grey, with ±ε as black and white."""
    amplified = np.empty_like(original[:MAX_FRAMES])
    for frame, before, after in zip(amplified, original, defended, strict=False):
        frame[:] = 127 + (after.astype(np.int16) - before) * 127 // epsilon
    return amplified


def _record(cell: Cell, **outcome: Any) -> Record:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return Record(**cell.describe(), created=created, environment=environment(), **outcome)
