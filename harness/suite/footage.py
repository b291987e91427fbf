"""Footage: a clip as its suite cuts it, with its target and mask."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from uvcg.harness.media.clip import open_clip, read_clip
from uvcg.harness.media.source import Size, fit, sides
from uvcg.harness.store.records import ClipInfo
from uvcg.harness.suite.locations import ARCHIVE, is_davis, source_of
from uvcg.harness.suite.schema import ClipSpec, Suite, clip_name
from uvcg.harness.util.errors import ContractError, InputError
from uvcg.harness.util.frames import Pixels, pixel_digest
from uvcg.harness.util.wording import describe_bytes, describe_shape


@dataclass(frozen=True, eq=False)
class Footage:
    """A cut clip as paths and digests. It holds no pixels, so cells are cheap to send."""

    info: ClipInfo
    path: Path
    target_path: Path | None
    size: Size | None
    mask_path: Path | None = None

    @property
    def pixel_count(self) -> int:
        """The pixels of all its frames, with which the work on it grows."""
        return self.info.frames * self.info.height * self.info.width

    def pixels(self) -> Pixels:
        """The clip, shaped (T, H, W, 3)."""
        return _read(self)[0]

    def target(self) -> Pixels | None:
        """The target at the clip's size, and no longer than the clip."""
        return _read(self)[1]

    def mask(self) -> Pixels | None:
        """Shaped like the clip: 255 in the region to edit, and 0 elsewhere."""
        if self.mask_path is None:
            return None
        mask = read_mask(self.mask_path, self.path, self.info.frames, self.size)
        if pixel_digest(mask) != self.info.mask_sha256:
            raise ContractError(f"the mask of {self.info.name} changed during the run")
        return mask


def planned_shape(suite: Suite, clip: ClipSpec) -> tuple[int, ...]:
    """A clip's frame count, height and width once cut. For a missing clip, what the suite asks."""
    if not clip.path.exists():
        return suite.frames_of(clip) or 0, *(sides(suite.size) if suite.size else (0, 0))
    return open_clip(clip.path).shape(suite.frames_of(clip), suite.size)[:3]


def missing_paths(suite: Suite) -> list[Path]:
    """The clips, targets and masks that a suite needs and that are not on this machine."""
    needed = [path for clip in suite.chosen_clips for path in (clip.path, clip.target, clip.mask)]
    return [path for path in dict.fromkeys(needed) if path and not path.exists()]


def missing_clips(suite: Suite) -> list[str]:
    """A message with the remedy for each of the `missing_paths`."""
    absent = missing_paths(suite)
    missing = [f"{path} does not exist: check the path" for path in absent if not is_davis(path)]
    if davis := [
        source_of(path, Path()).removeprefix("davis:") for path in filter(is_davis, absent)
    ]:
        size = describe_bytes(ARCHIVE.size_bytes)
        missing.append(f"DAVIS is missing ({', '.join(davis)}): run `uvcg davis` ({size})")
    return missing


def gather_footage(suite: Suite) -> Iterator[Footage]:
    """Read each of the chosen clips once."""
    if missing := missing_clips(suite):
        raise InputError(missing[0])
    return (_cut(suite, clip) for clip in suite.chosen_clips)


def _cut(suite: Suite, clip: ClipSpec) -> Footage:
    pixels, target = _decode(clip.path, clip.target, suite.frames_of(clip), suite.size)
    mask = read_mask(clip.mask, clip.path, len(pixels), suite.size) if clip.mask else None
    info = ClipInfo(
        name=clip.label,
        source=source_of(clip.path, clip.folder),
        sha256=pixel_digest(pixels),
        frames=len(pixels),
        height=pixels.shape[1],
        width=pixels.shape[2],
        caption=clip.caption,
        caption_source=clip.caption_source,
        target=clip_name(clip.target) if clip.target else None,
        target_source=source_of(clip.target, clip.folder) if clip.target else None,
        target_sha256=_digest(target),
        mask_source=source_of(clip.mask, clip.folder) if clip.mask else None,
        mask_sha256=_digest(mask),
    )
    return Footage(info, clip.path, clip.target, suite.size, clip.mask)


def _decode(
    path: Path, target_path: Path | None, frames: int | None, size: Size | None
) -> tuple[Pixels, Pixels | None]:
    pixels = read_clip(path, frames, size)
    if target_path is None:
        return pixels, None
    return pixels, fit(read_clip(target_path, len(pixels), size), *pixels.shape[1:3])


def _digest(pixels: Pixels | None) -> str | None:
    return None if pixels is None else pixel_digest(pixels)


@lru_cache(maxsize=1)
def _read(footage: Footage) -> tuple[Pixels, Pixels | None]:
    info = footage.info
    pixels, target = _decode(footage.path, footage.target_path, info.frames, footage.size)
    if (pixel_digest(pixels), _digest(target)) != (info.sha256, info.target_sha256):
        raise ContractError(f"the clip {info.name} or its target changed during the run")
    return pixels, target


# Above a codec's noise on black, and below the darkest of DAVIS's object colours, (64, 0, 0).
_BLACK = 48


def read_mask(path: Path, clip_path: Path, frames: int, size: Size | None) -> Pixels:
    """A mask (T, H, W, 3) cut as its clip is: 255 wherever it is not black, and 0 elsewhere.

    A single picture serves for every frame.
    """
    mask, clip = open_clip(path), open_clip(clip_path)
    count, height, width, _ = shape = clip.shape(frames, size)
    is_alike = math.isclose(mask.width / mask.height, clip.width / clip.height, rel_tol=0.01)
    if not is_alike or 1 < mask.count < count:
        raise InputError(
            f"the mask {path.name} has {describe_shape(mask.shape())}, and its clip has "
            f"{describe_shape(clip.shape(frames))}: give one of the same proportions, with one "
            "frame or as many as the clip"
        )
    # Objects are made white before resizing, so that their colours do not move their edges.
    regions = (_white(frame.max(axis=-1) >= _BLACK) for frame in mask.frames(count))
    resized = np.stack([fit(region, height, width) >= 128 for region in regions])
    if not resized.any():
        raise InputError(f"the mask {path.name} is black all over: paint the region to edit white")
    return np.broadcast_to(_white(resized[..., 0]), shape).copy()


def _white(region: np.ndarray) -> Pixels:
    return np.repeat(region[..., None].astype(np.uint8) * 255, 3, axis=-1)
