"""The two forms of a clip in memory: stored 8-bit pixels, and the floats that methods work on.

PyTorch is imported only where it is used, since reading and writing files must not need it.
"""

from __future__ import annotations

import hashlib
import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from uvcg.harness.util.errors import ContractError

if TYPE_CHECKING:
    from torch import Tensor

Pixels = NDArray[np.uint8]
"""RGB, shaped (frames, height, width, 3), or (height, width, 3) for one frame."""


def pixel_digest(pixels: Pixels) -> str:
    """The SHA-256 of a clip's shape and pixels."""
    hasher = hashlib.sha256(repr(pixels.shape).encode())
    hasher.update(np.ascontiguousarray(pixels).data)
    return hasher.hexdigest()


def to_frames(pixels: Pixels) -> Tensor:
    """(T, H, W, 3) bytes as (T, 3, H, W) float32 in [0, 1], on the CPU."""
    import torch

    return torch.from_numpy(pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")).div_(255)


def to_pixels(frames: Tensor) -> Pixels:
    """Round (T, 3, H, W) floats to bytes, refusing values that would need clipping."""
    import torch

    if not isinstance(frames, torch.Tensor) or frames.ndim != 4 or frames.shape[1] != 3:
        found = tuple(frames.shape) if isinstance(frames, torch.Tensor) else type(frames).__name__
        raise ContractError(f"frames must be a tensor shaped (T, 3, H, W), not {found}")
    # Rounding keeps the order of values, and a NaN reaches both ends.
    ends = torch.stack(frames.detach().aminmax()) if frames.numel() else torch.zeros(2)
    low, high = (_levels(ends) / 255).tolist()
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ContractError("the frames hold NaN or infinity")
    if low < 0 or high > 1:
        raise ContractError(f"the frames span {low:.3g} to {high:.3g}; clamp them to [0, 1]")
    pixels = np.empty((len(frames), *frames.shape[2:], 3), np.uint8)
    for slot, frame in zip(pixels, frames.detach(), strict=True):
        np.stack(list(_levels(frame).to("cpu", torch.uint8).numpy()), axis=-1, out=slot)
    return pixels


def _levels(values: Tensor) -> Tensor:
    return (values.float() * 255).round_()


def pad_to_multiple(frames: Tensor, multiple: int) -> Tensor:
    """Repeat the bottom and right edges until both sides divide by `multiple`."""
    from torch.nn import functional

    down, right = -frames.shape[-2] % multiple, -frames.shape[-1] % multiple
    return functional.pad(frames, (0, right, 0, down), "replicate") if down or right else frames


def centred(values: Tensor) -> Tensor:
    """Values (..., H, W), less their spatial mean."""
    return values - values.mean((-2, -1), keepdim=True)
