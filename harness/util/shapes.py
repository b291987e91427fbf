"""The brightness maps in which metrics and protectors look for a picture's shapes."""

import torch
from torch import Tensor
from torch.nn import functional

LUMA = 0.299, 0.587, 0.114
"""The weights of red, green and blue in a pixel's brightness."""


def is_flat(frames: Tensor) -> Tensor:
    """For each frame, whether no channel's standard deviation exceeds one level of 255."""
    return frames.var((2, 3), correction=0).amax(1).sqrt() <= 1 / 255


def brightness(frames: Tensor, cell: int) -> Tensor:
    """The mean luma (T, 1, H // cell, W // cell) of each whole square of `cell` pixels a side."""
    weights = frames.new_tensor(LUMA).view(3, 1, 1)
    return (functional.avg_pool2d(frames, cell) * weights).sum(1, keepdim=True)


def gaussian_blur(maps: Tensor, sigma: float) -> Tensor:
    """Maps (T, C, h, w), blurred. Unlike torchvision's, it takes maps smaller than its kernel."""
    radius, channels = round(3 * sigma), maps.shape[1]
    offsets = torch.arange(-radius, radius + 1, device=maps.device, dtype=maps.dtype)
    row = (-offsets.square() / (2 * sigma**2)).softmax(0).expand(channels, 1, 1, -1)
    across = functional.conv2d(
        functional.pad(maps, [radius] * 4, "replicate"), row, groups=channels
    )
    return functional.conv2d(across, row.transpose(2, 3), groups=channels)
