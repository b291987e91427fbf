"""Masks, which show an editor the region of a clip to change."""

import math
from pathlib import Path

import numpy as np

from uvcg.harness.media.clip import open_clip
from uvcg.harness.media.source import fit
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.wording import describe_shape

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
