"""Footage: a clip as its suite cuts it, with its target, mask and caption."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from uvcg.harness.media.clip import open_clip, read_clip
from uvcg.harness.media.source import fit
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.resident import read_network, release_models, resident
from uvcg.harness.store.records import ClipInfo
from uvcg.harness.suite.locations import ARCHIVE, is_davis, source_of
from uvcg.harness.suite.schema import ClipSpec, Strategy, Suite, clip_name
from uvcg.harness.util.errors import ContractError, InputError
from uvcg.harness.util.files import cache_folder, write_atomically
from uvcg.harness.util.frames import Pixels, pixel_digest
from uvcg.harness.util.wording import describe_bytes, describe_shape

_PREVIEW_FRAMES, _PREVIEW_SIZE = 4, 64


@dataclass(frozen=True, eq=False)
class Footage:
    """A cut clip as paths and digests. It holds no pixels, so cells are cheap to send."""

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


def planned_shape(suite: Suite, clip: ClipSpec) -> tuple[int, ...]:
    """A clip's frame count, height and width once cut. For a missing clip, what the suite asks."""
    if not clip.path.exists():
        return suite.frames_of(clip) or 0, suite.size or 0, suite.size or 0
    return open_clip(clip.path).shape(suite.frames_of(clip), suite.size)[:3]


def missing_paths(suite: Suite) -> list[Path]:
    """The clips, targets and masks that a suite needs and that are not on this machine."""
    clips = suite.chosen_clips
    pool = suite.clips if any(clip.target == "auto" for clip in clips) else clips
    needed = [clip.path for clip in pool]
    needed += [path for c in clips for path in (c.target, c.mask) if isinstance(path, Path)]
    return [path for path in dict.fromkeys(needed) if not path.exists()]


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


# Above a codec's noise on black, and below the darkest of DAVIS's object colours, (64, 0, 0).
_BLACK = 48


def read_mask(path: Path, clip_path: Path, frames: int, size: int | None) -> Pixels:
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


def choose_target(
    name: str, previews: Mapping[str, Pixels], strategy: Strategy, peers: Collection[str] = ()
) -> str:
    """The name of the best target for a clip. Never the clip itself, even under another name.

    The strategies are those of the paper's section 3.3, which chooses by eye. These measures need
    no model, so a plan can be made without weights.

    - same-category: the nearest in layout among its peers, or among all if it has none.
    - simple: the one whose subject stands out most against the least clutter.

    Args:
        previews: A few small frames of the clip and of each possible target, by name.
        peers: The names of those in the clip's category.
    """
    own = previews[name]
    others = [other for other in sorted(previews) if not np.array_equal(previews[other][0], own[0])]
    if not others:
        raise InputError(
            f'target = "auto" has no other clip to choose for {name}: add one to the suite, '
            "or name a target"
        )
    if strategy == "simple":
        return max(others, key=lambda other: simplicity(previews[other]))
    alike = [other for other in others if other in peers]
    return min(alike or others, key=lambda other: layout_distance(own, previews[other]))


def layout_distance(first: Pixels, second: Pixels) -> float:
    """The mean squared difference between two clips' average 8×8 thumbnails.

    The paper wants targets that are close in latent space, and a latent is to a large degree a
    thumbnail: its channels follow local colour.
    """
    layouts = [_thumbnails(pixels, 8).mean(axis=0) for pixels in (first, second)]
    return float(np.square(layouts[0] - layouts[1]).mean())


def simplicity(pixels: Pixels) -> float:
    """How far the centre's colours lie from any on the border, over the clip's clutter.

    The border stands for the background, and clutter is its spread of colours plus the frame's
    fine detail. A blank clip scores 0, as it has no subject.
    """
    coarse = _thumbnails(pixels, 16)
    centre = coarse[:, 4:12, 4:12].reshape(len(coarse), -1, 1, 3)
    border = np.concatenate([coarse[:, 0], coarse[:, -1], coarse[:, :, 0], coarse[:, :, -1]], 1)
    prominence = np.linalg.norm(centre - border[:, None], axis=-1).min(axis=-1).mean()
    fine = _thumbnails(pixels, 64)
    detail = sum(np.abs(np.diff(fine, axis=axis)).mean() for axis in (1, 2))
    spread = np.linalg.norm(border.std(axis=1), axis=-1).mean()
    return float(prominence / (1 + spread + detail))


def _thumbnails(pixels: Pixels, side: int) -> NDArray[np.float64]:
    shrunk = [Image.fromarray(frame).resize((side, side), Image.Resampling.BOX) for frame in pixels]
    return np.array(shrunk, dtype=np.float64)


_MAX_TOKENS = 30


def caption_checkpoint(model: str) -> Checkpoint:
    """The files of a BLIP-2 model."""
    return Checkpoint(model, (("config.json", "*.json", "model*.safetensors"),))


def caption(model: str, pixels: Pixels) -> str:
    """Have BLIP-2 (Li et al., 2023) describe the middle frame of a clip (T, H, W, 3).

    The caption is cached: a resumed run must edit with the same words, on any device, and has
    no other use for 15 GB of weights.
    """
    frame = pixels[len(pixels) // 2]
    revision = caption_checkpoint(model).describe().revision
    key = hashlib.sha256(f"{revision} {frame.shape}".encode() + frame.tobytes()).hexdigest()
    stored = cache_folder() / "captions" / f"{key}.txt"
    if not stored.exists():
        write_atomically(stored, _describe(model, frame))
    return stored.read_text(encoding="utf-8")


def _describe(model: str, frame: Pixels) -> str:
    try:
        network, processor = _load_captioner(model)
        inputs = processor(images=Image.fromarray(frame), return_tensors="pt")
        inputs = inputs.to(device(), network.dtype)
        tokens = network.generate(**inputs, do_sample=False, max_new_tokens=_MAX_TOKENS)
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"model {model} does not fit on the GPU: write the clip's `caption`, or start the run "
            "once with UVCG_DEVICE=cpu, since captions are cached"
        ) from error
    text: str = processor.decode(tokens[0], skip_special_tokens=True)
    if not text.strip():
        raise InputError(f"model {model} gave an empty caption: write the clip's `caption`")
    return " ".join(text.split())


@resident
def _load_captioner(model: str) -> tuple[Any, Any]:
    from transformers import Blip2ForConditionalGeneration, Blip2Processor
    from transformers.utils import logging

    logging.disable_progress_bar()
    folder = caption_checkpoint(model).fetch()
    # Half precision takes the default model from 15 GB to 7.5, but a CPU is slow in it.
    dtype = torch.float32 if device().type == "cpu" else torch.float16
    network = read_network(Blip2ForConditionalGeneration, folder, dtype).to(device())
    return network, Blip2Processor.from_pretrained(folder)
