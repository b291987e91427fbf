"""The gradient steps that follow `uvcg-instant`'s pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, repeat

import torch
from torch import Tensor

from uvcg.harness.models.encoder import load_encoder
from uvcg.protectors.descent import local_mean, rms
from uvcg.protectors.erasure import SMALLEST_SCALE, Allowance, compress, content_left, resize

Gradient = Callable[[Tensor], Tensor]
"""Maps a window's protected frames to the gradient of the loss."""

_CRF = 23
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_EVENING_SIDE = 5
_MOST_SHRINKING = 1.035 / SMALLEST_SCALE
"""A step also helps at the scales beside its own, so the smallest needs steps on both sides."""


@dataclass(frozen=True)
class Objective:
    """`content_left` for a window's frames, through each of several encoders."""

    models: list[str]
    clean: Tensor
    earlier_clean: Tensor
    """The frames before the window, which codecs and video encoders look back at."""
    earlier_protected: Tensor

    def lossless(self) -> Iterator[Gradient]:
        """Each step's gradient, for frames that reach the editor as they are."""
        return repeat(self._gradient(lambda frames: frames, robust=False))

    def uploaded(self, generator: torch.Generator) -> Iterator[Gradient]:
        """Each step's gradient, for frames that are shrunk by a new amount and then compressed."""
        offset = torch.rand((), generator=generator).item()
        for step in count():
            # Multiples of the golden ratio cover the range evenly, however few are taken.
            shrinking = 1 + (_MOST_SHRINKING - 1) * ((offset + step * _GOLDEN_RATIO) % 1)
            yield self._gradient(partial(_upload, scale=1 / shrinking), robust=True)

    def _gradient(self, send: Callable[[Tensor], Tensor], robust: bool) -> Gradient:
        def received(earlier: Tensor, frames: Tensor) -> tuple[Tensor, ...]:
            return send(torch.cat([earlier, frames])).tensor_split([len(earlier)])

        encoders = [load_encoder(model) for model in self.models]
        earlier, clean = received(self.earlier_clean, self.clean)
        goals = [encoder.after(earlier).latents(clean) for encoder in encoders]

        def gradient(frames: Tensor) -> Tensor:
            with torch.enable_grad():
                earlier, seen = received(self.earlier_protected, frames.requires_grad_())
            total = torch.zeros_like(seen)
            for encoder, goal in zip(encoders, goals, strict=True):
                slope = encoder.after(earlier).gradient_of(seen, partial(_loss, goal, robust))
                total += slope / rms(slope)
            return torch.autograd.grad(seen, frames, total)[0]

        return gradient


@dataclass(frozen=True)
class Descent:
    """Projected descent with momentum, in steps that shrink linearly."""

    first: float
    """The first step's root mean square, as a share of ε."""
    last: float
    momentum: float
    sharing: float
    """The weight that a frame gives to the gradient of the frame on each side of it."""
    greying: float
    """The share of each gradient's colour that is dropped, which makes the steps less visible."""
    broadening: float
    """The weight of a blurred copy of each gradient. Broad strokes do more for their visibility."""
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
            slope = next(gradients)(clean + change)
            slope = slope.lerp(slope.mean(1, keepdim=True), self.greying)
            if self.broadening:
                slope = slope + self.broadening * local_mean(local_mean(slope, 5), 5)
            slope = _even_out(slope)
            padded = torch.cat([slope[:1], slope, slope[-1:]])
            heading = self.momentum * heading + slope + self.sharing * (padded[:-2] + padded[2:])
            total = total - size * allowance.budget * heading / rms(heading)
            total = total.clamp(self.slack * allowance.lowest, self.slack * allowance.highest)
            change = allowance.fit(total)
        return change


LOSSLESS = Descent(
    first=0.7, last=0.5, momentum=0.4, sharing=0, greying=0.25, broadening=3, slack=1.3
)
# Each of these steps sees another scale, so the slack lets all of them vote on every pixel.
UPLOADED = Descent(first=1.4, last=1.4, momentum=0, sharing=0.5, greying=0, broadening=0, slack=6)


def _loss(goal: Tensor, robust: bool, latents: Tensor, part: slice) -> Tensor:
    return content_left(latents, goal[part], robust)


def _upload(frames: Tensor, scale: float) -> Tensor:
    height, width = (max(1, round(side * scale)) for side in frames.shape[2:])
    return compress(resize(frames, (height, width)), _CRF)


def _even_out(gradient: Tensor) -> Tensor:
    """Give every patch the same energy, since every patch has the same budget."""
    energy = local_mean(gradient.square().mean(1, keepdim=True), _EVENING_SIDE)
    return gradient / energy.sqrt().clamp(min=1e-30)
