"""Between a large frame and its *view*: the small frame that an editor's encoder sees."""

from functools import cache
from typing import cast

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

from uvcg.harness.util.frames import Pixels

_REACH = 3
"""The sharpening filter's taps on each side of its centre."""


def resize(frame: Pixels, height: int, width: int) -> Pixels:
    """Pillow's bicubic resizing to within a level, in a fifth of its time."""
    if frame.shape[:2] == (height, width):
        return frame
    batch = torch.from_numpy(np.array(frame[None], order="C")).permute(0, 3, 1, 2)
    resized = functional.interpolate(batch, (height, width), mode="bicubic", antialias=True)
    return np.ascontiguousarray(resized[0].permute(1, 2, 0).numpy())


def view_shape(height: int, width: int, edit_size: int | None) -> tuple[int, int]:
    """The size with the shorter side shrunk to `edit_size`. Nothing is enlarged."""
    scale = min(1, edit_size / min(height, width)) if edit_size else 1
    return round(height * scale), round(width * scale)


def shrink(frame: Pixels, edit_size: int | None) -> Pixels:
    """A frame's view."""
    return resize(frame, *view_shape(frame.shape[0], frame.shape[1], edit_size))


def enlarge_protection(frame: Pixels, view: Pixels, protected_view: Pixels, epsilon: int) -> Pixels:
    """A frame within ε of `frame` that shrinks to as nearly `protected_view` as it can.

    Enlarging a perturbation and shrinking it again blurs it, so it is first sharpened as much.
    """
    if frame.shape == view.shape:
        return protected_view
    down, across = map(_sharpening, frame.shape[:2], view.shape[:2])
    wanted = protected_view.astype(np.float32) - view
    change = cv2.sepFilter2D(wanted, -1, across, down, borderType=cv2.BORDER_REFLECT)
    change = cv2.resize(change, (frame.shape[1], frame.shape[0]), interpolation=cv2.INTER_AREA)
    np.clip(change, -epsilon, epsilon, out=change)
    return cast(Pixels, cv2.add(frame, change, dtype=cv2.CV_8U))


@cache
def _sharpening(large: int, small: int) -> NDArray[np.float64]:
    """The filter that undoes, along one side, the mean blur of enlarging and shrinking."""
    impulses = cv2.resize(np.eye(small, dtype="f"), (large, small), interpolation=cv2.INTER_AREA)
    blurred = np.asarray(Image.fromarray(impulses).resize((small, small), Image.Resampling.BICUBIC))
    offsets = range(-_REACH, _REACH + 1)
    blur = [[blurred.trace(row - column) / small for column in offsets] for row in offsets]
    return np.linalg.solve(blur, np.eye(len(offsets))[_REACH])
