"""Footage: a clip as its suite cuts it, with its target, mask and caption."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from uvcg.harness.media.clip import read_clip
from uvcg.harness.media.source import fit
from uvcg.harness.models.resident import release_models
from uvcg.harness.store.records import ClipInfo
from uvcg.harness.suite.captions import caption
from uvcg.harness.suite.davis import ARCHIVE
from uvcg.harness.suite.locations import is_davis, source_of
from uvcg.harness.suite.masks import read_mask
from uvcg.harness.suite.schema import ClipSpec, Suite, clip_name
from uvcg.harness.suite.targets import choose_target
from uvcg.harness.util.errors import ContractError, InputError
from uvcg.harness.util.frames import Pixels, pixel_digest
from uvcg.harness.util.wording import describe_bytes

_PREVIEW_FRAMES, _PREVIEW_SIZE = 4, 64


@dataclass(frozen=True, eq=False)
class Footage:
    """It holds paths and digests, not pixels, so that a plan is small enough to send to workers."""

    info: ClipInfo
    path: Path
    target_path: Path | None
    size: int | None
    mask_path: Path | None = None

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


def missing_paths(suite: Suite) -> list[Path]:
    """The clips, targets and masks that a suite needs and that are not on this machine."""
    clips = suite.chosen_clips
    pool = suite.clips if any(clip.target == "auto" for clip in clips) else clips
    needed = [clip.path for clip in pool]
    needed += [path for c in clips for path in (c.target, c.mask) if isinstance(path, Path)]
    return [path for path in dict.fromkeys(needed) if not path.exists()]


def missing_clips(suite: Suite) -> list[str]:
    """What is not on this machine, with the remedy."""
    absent = missing_paths(suite)
    missing = [f"{path} does not exist: check the path" for path in absent if not is_davis(path)]
    if davis := [
        source_of(path, Path()).removeprefix("davis:") for path in filter(is_davis, absent)
    ]:
        size = describe_bytes(ARCHIVE.size_bytes)
        missing.append(f"DAVIS is missing ({', '.join(davis)}): run `uvcg davis` ({size})")
    return missing


def gather_footage(suite: Suite) -> Iterator[Footage]:
    """Read each of the chosen clips once, choosing its target and writing its caption if asked."""
    if missing := missing_clips(suite):
        raise InputError(missing[0])
    by_label = {clip.label: clip for clip in suite.clips}

    @cache
    def previews() -> dict[str, Pixels]:
        return {c.label: read_clip(c.path, _PREVIEW_FRAMES, _PREVIEW_SIZE) for c in suite.clips}

    for clip in suite.chosen_clips:
        owner, target_path = clip, clip.target
        if isinstance(target_path, str):
            peers = [c.label for c in suite.clips if clip.category and c.category == clip.category]
            owner = by_label[choose_target(clip.label, previews(), suite.target_strategy, peers)]
            target_path = owner.path
        yield _cut(suite, clip, target_path, owner.folder)
    release_models()  # A captioner is far larger than anything that follows.


def _cut(suite: Suite, clip: ClipSpec, target_path: Path | None, target_folder: Path) -> Footage:
    pixels, target = _decode(clip.path, target_path, suite.frames_of(clip), suite.size)
    mask = read_mask(clip.mask, clip.path, len(pixels), suite.size) if clip.mask else None
    is_captioned = clip.caption == "auto"
    info = ClipInfo(
        name=clip.label,
        source=source_of(clip.path, clip.folder),
        sha256=pixel_digest(pixels),
        frames=len(pixels),
        height=pixels.shape[1],
        width=pixels.shape[2],
        caption=caption(suite.caption_model, pixels) if is_captioned else clip.caption,
        caption_source="auto" if is_captioned else clip.caption_source,
        target=clip_name(target_path) if target_path else None,
        target_source=source_of(target_path, target_folder) if target_path else None,
        target_sha256=_digest(target),
        mask_source=source_of(clip.mask, clip.folder) if clip.mask else None,
        mask_sha256=_digest(mask),
    )
    return Footage(info, clip.path, target_path, suite.size, clip.mask)


def _decode(
    path: Path, target_path: Path | None, frames: int | None, size: int | None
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
