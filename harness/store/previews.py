"""Previews are filmstrips: one image with a clip's frames from top to bottom.

Unlike videos, several strips can be shown at exactly the same frame, in any browser, from disk.
"""

import hashlib
import re
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from uvcg.harness.util.files import write_atomically
from uvcg.harness.util.frames import Pixels

MAX_FRAMES = 32
MAX_SIDE = 256
MAX_LOSSLESS_PIXELS = 8 * MAX_SIDE**2
PREVIEW_NAME = re.compile(r"[0-9a-f]{24}-(?P<frames>[1-9][0-9]?)\.(png|jpg)")


def save_preview(folder: Path, pixels: Pixels) -> str:
    """Store frames shaped (T, H, W, 3), and return the file's path relative to `folder`.

    Only a long clip's opening is kept, since dropping frames in between would look like flicker.
    """
    pixels = np.ascontiguousarray(pixels[:MAX_FRAMES])
    count, height, width, _ = pixels.shape
    lossless = max(height, width) <= MAX_SIDE and count * height * width <= MAX_LOSSLESS_PIXELS
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(pixels.data)
    relative = f"previews/{digest.hexdigest()[:24]}-{count}.{'png' if lossless else 'jpg'}"
    if not (folder / relative).is_file():
        strip = Image.fromarray(np.concatenate([_shrink(frame) for frame in pixels]))
        content = BytesIO()
        if lossless:
            strip.save(content, "PNG")
        else:
            strip.save(content, "JPEG", quality=85, subsampling=0)
        write_atomically(folder / relative, content.getvalue())
    return relative


def _shrink(frame: Pixels) -> Pixels:
    image = Image.fromarray(frame)
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    return np.asarray(image)


def frame_count(preview: Path) -> int:
    """How many frames a filmstrip holds, which its name tells."""
    return int(preview.stem.rpartition("-")[2])


def read_preview(preview: Path) -> Pixels | None:
    """The frames, shaped (T, H, W, 3), or None if the file is not a filmstrip that we wrote."""
    try:
        with Image.open(preview, formats=["PNG", "JPEG"]) as strip:
            if strip.width > MAX_SIDE or strip.height > MAX_SIDE * MAX_FRAMES:
                return None
            pixels = np.asarray(strip.convert("RGB"))
            return pixels.reshape(frame_count(preview), -1, strip.width, 3)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
