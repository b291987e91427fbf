"""The gradient steps that follow `uvcg-instant`'s pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, repeat

import torch
from torch import Tensor

from uvcg.harness.models.encoder import load_encoder
from uvcg.protectors.descent import even_out, rms
from uvcg.protectors.erasure import (
    LARGE_EVERY,
    LARGE_SCALE,
    SMALLEST_SCALE,
    Allowance,
    compress,
    rescale,
    upload,
)
from uvcg.protectors.readout import fit_readout

Gradient = Callable[[Tensor], Tensor]
"""Maps a window's protected frames to the gradient of the loss."""

_CRF = 23
_EVENING_SIDE = 5
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MOST_SHRINKING = 1.035 / SMALLEST_SCALE
"""A step also helps at the scales beside its own, so the smallest needs steps on both sides."""


@dataclass(frozen=True)
class Objective:
    """`Readout.shapes_left` for a window's frames, through each of several encoders."""

    models: list[str]
    clean: Tensor
    earlier: Tensor
    """The protected frames before the window, which codecs and video encoders look back at."""
    colour: bool

    def lossless(self) -> Iterator[Gradient]:
        """Each step's gradient, for frames that reach the editor as they are."""
        return repeat(partial(self._gradient, lambda frames: frames, self.clean))

    def uploaded(self, generator: torch.Generator) -> Iterator[Gradient]:
        """Each step's gradient, for frames that are resized by a new amount and compressed."""
        for scale in _scales(torch.rand((), generator=generator).item()):
            send = partial(upload, scale=scale, codec=partial(compress, crf=_CRF))
            yield partial(self._gradient, send, rescale(self.clean, min(scale, 1)))

    def _gradient(self, send: Callable[[Tensor], Tensor], clean: Tensor, frames: Tensor) -> Tensor:
        with torch.enable_grad():
            received = send(torch.cat([self.earlier, frames.requires_grad_()]))
            earlier, seen = received.tensor_split([len(self.earlier)])
        total = torch.zeros_like(seen)
        for model in self.models:
            slope = _slope(model, earlier, seen, clean)
            total += slope / rms(slope)
        gradient = torch.autograd.grad(seen, frames, total)[0]
        return gradient if self.colour else gradient.mean(1, keepdim=True)


def _slope(model: str, earlier: Tensor, seen: Tensor, clean: Tensor) -> Tensor:
    """The loss's gradient through one encoder, for the frames `seen` that follow `earlier`."""
    encoder, readout = load_encoder(model).after(earlier), fit_readout(model)
    # In a video encoder, a clip's first frame has a latent to itself, and the rest share theirs.
    stride = encoder.temporal_stride
    starts = list(range(stride if len(earlier) else 1, len(clean), stride))
    scenes = torch.stack([group.mean(0) for group in readout.scene(clean).tensor_split(starts)])
    return encoder.gradient_of(seen, lambda own, part: readout.shapes_left(own, scenes[part]).sum())


@dataclass(frozen=True)
class Descent:
    """Projected descent with momentum, in steps that shrink linearly."""

    head_start: float
    """The share of the network's perturbation that the steps begin from."""
    first: float
    """The first step's root mean square, as a share of ε."""
    last: float
    momentum: float
    sharing: float
    """The weight that a frame gives to the gradient of the frame on each side of it."""
    slack: float
    """The multiple of its limit that a pixel's sum of steps may reach.

    A pixel that many gradients have pushed one way then stays at its limit when one disagrees.
    """

    def run(
        self,
        clean: Tensor,
        change: Tensor,
        allowance: Allowance,
        gradients: Iterator[Gradient],
        steps: int,
    ) -> Tensor:
        """Improve the perturbation `change` of the frames `clean`."""
        heading, total = torch.zeros_like(change), change
        for size in torch.linspace(self.first, self.last, steps).tolist():
            slope = even_out(next(gradients)(clean + change), _EVENING_SIDE)
            padded = torch.cat([slope[:1], slope, slope[-1:]])
            heading = self.momentum * heading + slope + self.sharing * (padded[:-2] + padded[2:])
            total = total - size * allowance.budget * heading / rms(heading)
            total = total.clamp(self.slack * allowance.lowest, self.slack * allowance.highest)
            change = allowance.fit(total)
        return change


LOSSLESS = Descent(head_start=0.6, first=1.1, last=0.3, momentum=0.5, sharing=0, slack=1.3)
# Each of these steps sees another scale, so the slack lets all of them vote on every pixel.
UPLOADED = Descent(head_start=1, first=1, last=0.6, momentum=0, sharing=0.5, slack=4)


def _scales(offset: float) -> Iterator[float]:
    """Multiples of the golden ratio cover the scales below 1 evenly, however few are taken."""
    for number in count():
        if number and number % (LARGE_EVERY - 1) == 0:
            yield LARGE_SCALE
        yield 1 / (1 + (_MOST_SHRINKING - 1) * ((offset + number * _GOLDEN_RATIO) % 1))
