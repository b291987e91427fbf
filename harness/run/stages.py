"""A cell's last stages: scoring its two branches, and making its record."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uvcg.harness.contracts import Metric, Sample
from uvcg.harness.media.source import fit
from uvcg.harness.models.device import device
from uvcg.harness.run.branches import Branch, Editing, HashedPixels, cached, reframed
from uvcg.harness.run.protection import protected, seeded
from uvcg.harness.store import cache
from uvcg.harness.store.entries import keep_perturbation
from uvcg.harness.store.environment import environment
from uvcg.harness.store.records import Record, Role
from uvcg.harness.store.results import MAX_FRAMES, save_preview
from uvcg.harness.suite.cells import Cell
from uvcg.harness.suite.methods import ResolvedMethod, missing_needs
from uvcg.harness.util.errors import (
    ContractError,
    IncompatibleError,
    explained,
    is_disk_full,
    refusing_exit,
)
from uvcg.harness.util.files import digest
from uvcg.harness.util.frames import Pixels, to_frames
from uvcg.harness.util.terms import CONTROL_ROLES
from uvcg.harness.util.wording import describe_shape, without_folders

# One frame of 720p, four of 512×512, or a whole small clip.
_PART_PIXELS = 2**20


@refusing_exit()
def score(
    metric: Metric,
    reference: Iterable[Pixels],
    other: Iterable[Pixels],
    target: Iterable[Pixels] | None = None,
    prompt: str | None = None,
    victim: str | None = None,
    inputs: Sequence[Iterable[Pixels]] = (),
) -> float:
    """Score `other` against `reference`. Each clip is read once, as 8-bit frames (H, W, 3).

    Args:
        target: Frame for frame with the clips. It may go on for longer.
        victim: The model whose encoder a latent metric uses.
        inputs: For a metric of edits, the two clips that `reference` and `other` were made from.

    Raises:
        IncompatibleError: where the metric is undefined on these clips.
    """
    aims = None if target is None else iter(target)

    def samples() -> Iterator[Sample]:
        for first, second, *given in zip(*map(_parts, (reference, other, *inputs)), strict=True):
            if first.shape != second.shape:
                shapes = describe_shape(first.shape), describe_shape(second.shape)
                raise ContractError("{} cannot be compared with {}".format(*shapes))
            clips = [first, second, *([np.stack(list(islice(aims, len(first))))] if aims else [])]
            before, after, *aim = (to_frames(clip).to(device()) for clip in clips)
            sources = (to_frames(clip).to(device()) for clip in given)
            yield Sample(before, after, aim[0] if aim else None, prompt, victim, *sources)

    metric.load()
    with seeded("score"), torch.no_grad():
        value = float(metric.score_parts(samples()))
    if math.isnan(value):
        raise ContractError(f"{type(metric).__name__} gave NaN")
    return value


def _parts(clip: Iterable[Pixels]) -> Iterator[Pixels]:
    frames = iter(clip)
    for first in frames:
        more = max(0, _PART_PIXELS // (first.shape[0] * first.shape[1]) - 1)
        yield np.stack([first, *islice(frames, more)])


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
                arrivals = clean.arrived.pixels, protected.arrived.pixels
                given = [HashedPixels(fit(pixels, height, width)) for pixels in arrivals]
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
        inputs: Sequence[HashedPixels] = (),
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
        cell, is_latent = self.cell, metric.method.scope == "latent"
        victim = cell.judge if is_latent else None

        def compute() -> cache.CacheItem:
            with suppress(IncompatibleError):  # The metric is undefined on these clips.
                value = score(metric.method, reference, other, target, prompt, victim, inputs)
                return cache.CacheItem(note=value)
            return cache.CacheItem()

        digests = [clip and clip.sha256 for clip in (reference, other, target, *inputs)]
        encoder = cell.judge_info.fingerprint if is_latent and cell.judge_info else None
        item = cached(cell, metric, ("score", digests, prompt, encoder), compute)
        return None if item.note is None else float(item.note)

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


def run_cell(cell: Cell, editing: Editing, folder: Path) -> Record:
    """Run both branches of the pipeline and score them. Previews go under `folder`."""
    pixels, cost = protected(cell.protection)
    clean = editing.clean_branch(cell)
    defended = editing.branch(cell, pixels, cell.protected_edit_seed)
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
    perturbation = None
    if cell.protection.protector.info.role not in CONTROL_ROLES:
        name = digest(clean.source.sha256, defended.source.sha256)
        perturbation = keep_perturbation(folder, name, clean.source.pixels, pixels)
    if defended.arrived.sha256 != clean.arrived.sha256:  # Each new row needs the clean edits again.
        editing.mark_scored(defended)
    return _record(
        cell,
        perturbation=perturbation,
        status="ok",
        scores=scores,
        cost=cost,
        edit_cost=defended.edit_cost,
        clean_edit_cost=clean.edit_cost,
        verdict=budget.verdict(cost) if (budget := cell.protection.budget) and cost else None,
        previews=previews,
    )


def unfinished(cell: Cell, error: BaseException) -> Record:
    """The record of a cell that was skipped or failed. A full disk is raised: it fails them all."""
    if is_disk_full(error):
        raise error
    status = "skipped" if isinstance(error, IncompatibleError) else "failed"
    reason = without_folders(str(explained(error)))
    return _record(cell, status=status, reason=reason[:_LONGEST_REASON])


def _amplified(original: Pixels, defended: Pixels, epsilon: int) -> Pixels:
    """The frames of the perturbation that a preview shows: grey, with ±ε as black and white."""
    amplified = np.empty_like(original[:MAX_FRAMES])
    for frame, before, after in zip(amplified, original, defended, strict=False):
        frame[:] = 127 + (after.astype(np.int16) - before) * 127 // epsilon
    return amplified


def _record(cell: Cell, **outcome: Any) -> Record:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return Record(**cell.describe(), created=created, environment=environment(), **outcome)
