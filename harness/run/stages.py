"""The stages after protection, each cached by its inputs: countermeasure, edit and score."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uvcg.harness.contracts import Countermeasure, Method, Metric, Sample
from uvcg.harness.models.device import device
from uvcg.harness.run.cost import Meter
from uvcg.harness.run.isolation import is_isolated
from uvcg.harness.run.protection import seeded
from uvcg.harness.store import cache
from uvcg.harness.store.environment import hardware
from uvcg.harness.store.records import Cost, EditCost
from uvcg.harness.suite.cells import Cell
from uvcg.harness.suite.methods import ResolvedMethod
from uvcg.harness.util.errors import ContractError, IncompatibleError, refusing_exit
from uvcg.harness.util.files import digest
from uvcg.harness.util.frames import Pixels, pixel_digest, to_frames, to_pixels
from uvcg.harness.util.terms import Prompt
from uvcg.harness.util.wording import describe_shape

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


@dataclass(frozen=True, eq=False)
class HashedPixels:
    """A stage's input or output: a whole clip in 8 bits, with its digest."""

    pixels: Pixels

    @cached_property
    def sha256(self) -> str:
        """The digest of the pixels, which the keys of later stages rest on."""
        return pixel_digest(self.pixels)

    def frames(self) -> Tensor:
        """The clip as floats. Each call makes a copy, since a method may write into its input."""
        return to_frames(self.pixels).to(device())

    def __iter__(self) -> Iterator[Pixels]:
        return iter(self.pixels)


def reframed(cell: Cell, clip: HashedPixels) -> HashedPixels:
    """The clip with only the change of length, size or framing that the countermeasure makes."""
    method = cell.countermeasure.method
    if type(method).reframe is Countermeasure.reframe:
        return clip
    return HashedPixels(to_pixels(method.reframe(clip.frames())))


def after_countermeasure(cell: Cell, clip: HashedPixels) -> HashedPixels:
    """The clip as it reaches the editor."""
    resolved, seed = cell.countermeasure, cell.protection.seed
    if resolved.info.role == "lossless":
        return clip

    def apply() -> cache.CacheItem:
        resolved.method.load()
        with seeded(seed):
            expected = len(reframed(cell, clip).pixels)
            pixels = to_pixels(resolved.method.apply(clip.frames(), seed))
        if len(pixels) != expected:
            raise ContractError(
                f"{resolved} turned {len(clip.pixels)} frames into {len(pixels)}, "
                f"where its reframe() gives {expected}"
            )
        return cache.CacheItem.of(pixels)

    return HashedPixels(
        _cached(cell, resolved, ("countermeasure", clip.sha256, seed), apply).pixels
    )


class Editing:
    """Edits clips, keeping the latest preparation for the prompts that follow."""

    def __init__(self, shared_device: bool) -> None:
        self._shared_device = shared_device
        self._key: str | None = None
        self._prepared: Any = None
        self._preparing: Cost | None = None

    def edited(
        self, cell: Cell, clip: HashedPixels, seed: int
    ) -> tuple[HashedPixels, EditCost | None]:
        """The cell's edit of a clip that has been through its countermeasure, and its cost.

        Each edit is charged for the preparation, however many prompts share it.
        """
        assert cell.tailored_editor is not None
        resolved, footage = cell.tailored_editor, cell.protection.footage
        editor, caption = resolved.method, footage.info.caption
        prompt = cell.prompt or Prompt(text="")
        # The editor gets the mask as the countermeasure reframes it.
        mask = (
            (footage.info.mask_sha256, cell.countermeasure.identity) if editor.needs_mask else None
        )
        source = clip.sha256, mask, caption, editor.external_inputs(footage.info.name), seed
        preparation = digest(source, resolved.preparation)

        def edit() -> cache.CacheItem:
            editor.load()
            if self._key != preparation:
                self._key = self._prepared = None
                region = {"mask": _mask(cell)} if editor.needs_mask else {}
                meter = Meter(None, self._shared_device)
                with seeded("prepare", seed), meter.measuring():
                    self._prepared = editor.prepare(clip.frames(), caption, seed, **region)
                self._key, self._preparing = preparation, meter.cost
            meter = Meter(self._preparing, self._shared_device)
            with seeded(seed), meter.measuring():
                frames = editor.edit(self._prepared, prompt, seed)
            pixels = to_pixels(frames)
            expected = tuple(editor.output_shape(*clip.pixels.shape[:3]))
            if pixels.shape[:3] != expected:
                shapes = map(describe_shape, (clip.pixels.shape, pixels.shape, expected))
                message = "turned {} into {}, where its output_shape() gives {}".format(*shapes)
                raise ContractError(f"{resolved} {message}")
            assert meter.cost is not None
            cost = meter.cost.model_dump(include=set(EditCost.model_fields))
            cost["edit_seconds"] = meter.cost.protect_seconds
            return cache.CacheItem.of(pixels, cost if is_isolated() else None)

        words = prompt.text, prompt.instruction, prompt.kind
        item = _cached(cell, resolved, ("edit", source, words), edit, needs_note=is_isolated())
        return HashedPixels(item.pixels), EditCost.model_validate(item.note) if item.note else None


def scored(
    cell: Cell,
    metric: ResolvedMethod[Metric],
    reference: HashedPixels,
    other: HashedPixels,
    target: HashedPixels | None,
    prompt: str | None,
    inputs: Sequence[HashedPixels] = (),
) -> float | None:
    """A metric's value, or None where it is undefined on these clips."""
    is_latent = metric.method.scope == "latent"
    victim = cell.judge if is_latent else None

    def compute() -> cache.CacheItem:
        try:
            value = score(metric.method, reference, other, target, prompt, victim, inputs)
        except IncompatibleError:
            value = None
        return cache.CacheItem(note=value)

    digests = [clip and clip.sha256 for clip in (reference, other, target, *inputs)]
    encoder = cell.judge_info.fingerprint if is_latent and cell.judge_info else None
    value: float | None = _cached(cell, metric, ("score", digests, prompt, encoder), compute).note
    return value


def _mask(cell: Cell) -> Tensor:
    mask = cell.protection.footage.mask()
    assert mask is not None, "the plan refuses an editor that lacks its mask"
    return (reframed(cell, HashedPixels(mask)).frames()[:, :1] > 0.5).float()


def _cached(
    cell: Cell,
    resolved: ResolvedMethod[Method],
    inputs: object,
    compute: Callable[[], cache.CacheItem],
    needs_note: bool = False,
) -> cache.CacheItem:
    """A stage's output. It is stored only if the method's files stayed as they were planned."""
    clip, machine = cell.protection.footage.info.name, hardware()
    outside = resolved.method.external_inputs(clip)

    def checked() -> cache.CacheItem:
        item = compute()
        resolved.require_unchanged()
        if resolved.method.external_inputs(clip) != outside:
            raise ContractError(f"the inputs of {resolved} changed during the run")
        return item

    # The key names the device, so that the two edits of a cell never differ by their hardware.
    key = digest(inputs, resolved.identity, outside, machine.name, machine.device, machine.dtype)
    return cache.fetch(key, checked, needs_note)
