"""A clean or a protected clip on its way through a countermeasure and an editor, each cached."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from uvcg.harness.contracts import Countermeasure, Method
from uvcg.harness.models.device import device
from uvcg.harness.run.cost import Meter
from uvcg.harness.run.isolation import is_isolated
from uvcg.harness.run.protection import seeded
from uvcg.harness.store import cache
from uvcg.harness.store.environment import hardware
from uvcg.harness.store.records import Cost, EditCost
from uvcg.harness.suite.cells import Cell
from uvcg.harness.suite.methods import ResolvedMethod
from uvcg.harness.util.errors import ContractError
from uvcg.harness.util.files import digest
from uvcg.harness.util.frames import Pixels, pixel_digest, to_frames, to_pixels
from uvcg.harness.util.terms import Prompt
from uvcg.harness.util.wording import describe_shape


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

    return HashedPixels(cached(cell, resolved, ("countermeasure", clip.sha256, seed), apply).pixels)


@dataclass(frozen=True)
class Branch:
    """The clean or the protected clip, at each point of the pipeline."""

    source: HashedPixels
    arrived: HashedPixels
    """After the countermeasure."""
    edit: HashedPixels | None = None
    edit_cost: EditCost | None = None
    edit_key: str = ""
    """Where the cache holds the edit."""


class Editing:
    """Edits clips, keeping the latest preparation for the prompts that follow."""

    def __init__(self, shared_device: bool) -> None:
        self._shared_device = shared_device
        self._key: str | None = None
        self._prepared: Any = None
        self._preparing: Cost | None = None
        self._scored: set[str] = set()

    def clean_branch(self, cell: Cell) -> Branch:
        """The branch of the unprotected clip, which many cells share."""
        return self.branch(cell, cell.protection.footage.pixels(), cell.protection.seed)

    def branch(self, cell: Cell, pixels: Pixels, edit_seed: int) -> Branch:
        """Take a clip through the cell's countermeasure, and its editor if it has one."""
        source = HashedPixels(pixels)
        arrived = after_countermeasure(cell, source)
        if not cell.editor:
            return Branch(source, arrived)
        item = self._edited(cell, arrived, edit_seed)
        cost = EditCost.model_validate(item.note) if item.note else None
        return Branch(source, arrived, HashedPixels(item.pixels), cost, item.key)

    def mark_scored(self, branch: Branch) -> None:
        """Let `drop_scored` remove this branch's edit, unless it is too small to matter."""
        if branch.edit and branch.edit.pixels.nbytes > cache.SMALL_EDIT_BYTES:
            self._scored.add(branch.edit_key)

    def drop_scored(self) -> None:
        """Remove the marked edits from the cache."""
        for key in self._scored:
            cache.remove(key)

    def _edited(self, cell: Cell, clip: HashedPixels, seed: int) -> cache.CacheItem:
        """An edit with its cost, which includes the preparation, however many prompts share it."""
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
        return cached(cell, resolved, ("edit", source, words), edit, needs_note=is_isolated())


def _mask(cell: Cell) -> Tensor:
    mask = cell.protection.footage.mask()
    assert mask is not None, "the plan refuses an editor that lacks its mask"
    return (reframed(cell, HashedPixels(mask)).frames()[:, :1] > 0.5).float()


def cached(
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
