"""Reading clips: video files, folders of numbered images and single images."""

import math
from pathlib import Path

import numpy as np

from uvcg.harness.media.images import is_still, numbered_images, open_images
from uvcg.harness.media.source import Clip, Size
from uvcg.harness.media.video import open_video
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels

__all__ = ["Clip", "open_clip", "read_clip"]

MAX_BYTES = 8 * 2**30
"""The limit on a whole clip held in memory. Streaming has none."""


def open_clip(path: str | Path) -> Clip:
    """Check a clip and measure it, decoding as little as possible."""
    # Absolute, so that FFmpeg cannot take "a:b.mp4" for a protocol.
    path = Path(path).expanduser().absolute()
    try:
        if path.is_dir():
            folder = path.resolve() if path.name == ".." else path
            return open_images(folder, numbered_images(folder))
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}: name a video, an image or a folder of frames")
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty: copy or export it again")
        return open_images(path, [path]) if is_still(path) else open_video(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): check its access") from error


def read_clip(path: str | Path, frames: int | None = None, size: Size | None = None) -> Pixels:
    """Up to `frames` frames as (T, H, W, 3), centre-cropped and resized to `size`."""
    clip = open_clip(path)
    shape = clip.shape(frames, size)
    if (needed := math.prod(shape)) > MAX_BYTES:
        raise InputError(
            f"{clip.path} would take {needed / 2**30:.1f} GiB in memory, over the limit of "
            f"{MAX_BYTES // 2**30} GiB: ask for fewer frames or a smaller size"
        )
    pixels = np.empty(shape, np.uint8)
    for slot, frame in zip(pixels, clip.frames(frames, size), strict=True):
        slot[:] = frame
    return pixels
