"""How long an encoder's gradient takes on this machine, estimated without any weights."""

import time

import torch
from torch.nn import functional

from uvcg.harness.models.device import device, gradient_dtype, synchronise

# The multiply-adds of one pass through Stable Diffusion's encoder, for each pixel of a frame.
_ENCODER_WORK = 2.1e6
_CHANNELS = 256
_TRIALS = 4


def seconds_per_pixel() -> float:
    """The time of one gradient evaluation for each pixel, scaled up from one typical layer's."""
    side = 32 if device().type == "cpu" else 256
    shapes = (1, _CHANNELS, side, side), (_CHANNELS, _CHANNELS, 3, 3)
    features, weights = (
        torch.full(shape, 0.01, device=device(), dtype=gradient_dtype()).contiguous(
            memory_format=torch.channels_last
        )
        for shape in shapes
    )
    seconds = []
    for _ in range(_TRIALS):
        start = time.perf_counter()
        activated = functional.silu(functional.group_norm(features.requires_grad_(), 32) + 1)
        output = functional.conv2d(activated, weights, padding=1)
        torch.autograd.grad(output, features, output)
        synchronise()
        seconds.append(time.perf_counter() - start)
    return min(seconds) * _ENCODER_WORK / (weights.numel() * side**2)
