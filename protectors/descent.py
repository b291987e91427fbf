"""The optimiser behind `uvcg-fast` and `uvcg-robust`."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from uvcg.harness.contracts import Window

_MOMENTUM, _SCALE_MEMORY = 0.7, 0.9
_LOOKAHEAD = 0.25
"""The share of each step that follows the newest gradient rather than the momentum."""
_LAST_STEP = 0.08
"""The last step's size, as a share of the first's."""


def descend(
    window: Window,
    start: Tensor,
    gradient: Callable[[Tensor, int], Tensor],
    *,
    steps: int,
    step_size: float,
    loudness: float,
    neighbourhood: int = 1,
) -> Tensor:
    """Projected Nesterov-Adam from the frames `start`, with steps that shrink linearly.

    Args:
        gradient: Maps the current frames and the step's number to the loss's gradient.
        step_size: The first step, as a multiple of ε.
        loudness: The most that a frame's root-mean-square perturbation may be, as a share of ε.
        neighbourhood: Above 1, pixels in a square of this side share one step scale.
    """
    frames = _constrain(window, start, loudness)
    momentum = scale = frames.new_zeros(())
    for step in range(steps):
        # The gradient shrinks many times over in the first steps. Unnormalised, Adam's memory
        # of those steps would stall the ones that follow.
        slope = gradient(frames, step)
        slope = slope / rms(slope)
        energy = slope.square()
        if neighbourhood > 1:
            energy = local_mean(energy.mean(1, keepdim=True), neighbourhood)
        momentum = momentum.lerp(slope, 1 - _MOMENTUM)
        scale = scale.lerp(energy, 1 - _SCALE_MEMORY)
        direction = (momentum / (1 - _MOMENTUM ** (step + 1))).lerp(slope, _LOOKAHEAD)
        direction /= (scale / (1 - _SCALE_MEMORY ** (step + 1))).sqrt() + 1e-12
        size = step_size * window.budget * (1 - (1 - _LAST_STEP) * step / max(1, steps - 1))
        frames = _constrain(window, frames - size * direction, loudness)
    return frames


def local_mean(frames: Tensor, side: int) -> Tensor:
    """The mean over a square of this side around each pixel."""
    return functional.avg_pool2d(frames, side, 1, side // 2, count_include_pad=False)


def even_out(gradient: Tensor, side: int) -> Tensor:
    """Give every patch of this side the same energy, since every patch has the same budget."""
    energy = local_mean(gradient.square().mean(1, keepdim=True), side)
    return gradient / energy.sqrt().clamp(min=1e-30)


def _constrain(window: Window, frames: Tensor, loudness: float) -> Tensor:
    perturbation = window.project(frames) - window.frames
    return window.frames + quieten(perturbation, loudness * window.budget)


def quieten(change: Tensor, loudest: float) -> Tensor:
    """Turn down each frame of a perturbation whose root mean square is above `loudest`."""
    return change * (loudest / rms(change)).clamp(max=1)


def rms(frames: Tensor) -> Tensor:
    """Each frame's root mean square, as (T, 1, 1, 1). It is never quite 0."""
    return frames.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-30)
