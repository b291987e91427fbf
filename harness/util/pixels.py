"""A clip as it is stored: 8-bit pixels. Nothing here needs PyTorch."""

import hashlib

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""RGB, shaped (frames, height, width, 3), or (height, width, 3) for one frame."""


def pixel_digest(pixels: Pixels) -> str:
    """The SHA-256 of a clip's shape and pixels."""
    hasher = hashlib.sha256(repr(pixels.shape).encode())
    hasher.update(np.ascontiguousarray(pixels).data)
    return hasher.hexdigest()
