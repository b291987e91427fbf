"""The gradient steps that follow `uvcg-instant`'s pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, repeat

import torch
from torch import Tensor

from uvcg.harness.models.encoder import load_encoder
from uvcg.protectors.descent import local_mean
from uvcg.protectors.erasure import SMALLEST_SCALE, Allowance, compress, content_left, resize, rms

Gradient = Callable[[Tensor], Tensor]
"""Maps a window's protected frames to the gradient of the loss."""

_CRF = 23
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_EVENING_SIDE = 5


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
        return repeat(self._gradient(lambda frames: frames))

    def uploaded(self, generator: torch.Generator) -> Iterator[Gradient]:
        """Each step's gradient, for frames that are shrunk by a new amount and then compressed."""
        offset = torch.rand((), generator=generator).item()
        for step in count():
            # Multiples of the golden ratio cover the range evenly, however few are taken.
            scale = 1 - (1 - SMALLEST_SCALE) * ((offset + step * _GOLDEN_RATIO) % 1)
            yield self._gradient(partial(_upload, scale=scale))

    def _gradient(self, send: Callable[[Tensor], Tensor]) -> Gradient:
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
                slope = encoder.after(earlier).gradient_of(seen, partial(_loss, goal))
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

    def run(
        self,
        clean: Tensor,
        change: Tensor,
        allowance: Allowance,
        gradients: Iterator[Gradient],
        steps: int,
    ) -> Tensor:
        """Improve the perturbation `change` of the frames `clean`."""
        heading = torch.zeros_like(change)
        for size in torch.linspace(self.first, self.last, steps).tolist():
            slope = next(gradients)(clean + change)
            slope = _even_out(slope.lerp(slope.mean(1, keepdim=True), self.greying))
            padded = torch.cat([slope[:1], slope, slope[-1:]])
            heading = self.momentum * heading + slope + self.sharing * (padded[:-2] + padded[2:])
            change = allowance.fit(change - size * allowance.budget * heading / rms(heading))
        return change


LOSSLESS = Descent(first=0.7, last=0.5, momentum=0.4, sharing=0, greying=0.25)
# Each of these steps sees another scale, and large ones would undo what the last had gained.
UPLOADED = Descent(first=0.4, last=0.2, momentum=0.3, sharing=0.5, greying=0)


def _loss(goal: Tensor, latents: Tensor, part: slice) -> Tensor:
    return content_left(latents, goal[part])


def _upload(frames: Tensor, scale: float) -> Tensor:
    height, width = (max(1, round(side * scale)) for side in frames.shape[2:])
    return compress(resize(frames, (height, width)), _CRF)


def _even_out(gradient: Tensor) -> Tensor:
    """Give every patch the same energy, since every patch has the same budget."""
    energy = local_mean(gradient.square().mean(1, keepdim=True), _EVENING_SIDE)
    return gradient / energy.sqrt().clamp(min=1e-30)
