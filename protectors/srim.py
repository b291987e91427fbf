"""Scale-Robust Image Immunization (arXiv 2610.07464)."""

import math
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from uvcg.harness.contracts import State, Window
from uvcg.protectors.encoder_base import EncoderProtector

_ANCHOR_RATIO, _JITTER, _SIZE_MULTIPLE = 1.4, 0.1, 16
_TEMPERATURE, _NEWEST_WEIGHT = 0.1, 0.3
_FIRST_STEP, _LEAST_STEP = 0.25, 1e-4
_KERNELS = ("bicubic", "bilinear", "area")


class SRIM(EncoderProtector):
    """Pushes each frame's latent away from its own, at whichever scale is least protected.

    The authors take the range of scales from a photograph's size. That rule leaves frames of 512²
    or less almost no range, so here the range is a parameter.
    """

    version = 1
    optimises = frozenset({"latent-shift"})
    window: ClassVar[int] = 1

    smallest_scale: float = Field(0.6, ge=0.01, le=1)
    """The most that an editor or an upload is expected to shrink each side to."""

    def anchors(self) -> list[float]:
        """Scales from 1 down to the smallest, evenly spaced in ratio and at most 1.4× apart."""
        gaps = math.ceil(-math.log(self.smallest_scale, _ANCHOR_RATIO))
        return [self.smallest_scale ** (index / max(1, gaps)) for index in range(gaps + 1)]

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        anchors, generator = self.anchors(), window.generator
        shifts = torch.zeros(len(anchors))
        clean: dict[tuple[tuple[int, ...], str], Tensor] = {}
        frames = window.project(window.frames + window.noise())
        for step in range(self.steps):
            first_visit = step < len(anchors)
            weakness = (-shifts / _TEMPERATURE).softmax(0)
            anchor = step if first_visit else int(weakness.multinomial(1, generator=generator))
            view = _draw_view(window, anchors[anchor])
            if view not in clean:
                clean[view] = self.encoder.latents(_shrink(window.frames, *view))
            shift, gradient = self._shift(frames, view, clean[view])
            shifts[anchor] = shift if first_visit else shifts[anchor].lerp(shift, _NEWEST_WEIGHT)
            cooling = (1 + math.cos(math.pi * step / self.steps)) / 2
            size = _FIRST_STEP * window.budget * cooling + _LEAST_STEP
            frames = window.project(frames + size * gradient.sign())
        return frames, {}

    def _shift(
        self, frames: Tensor, view: tuple[tuple[int, ...], str], clean: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The latent's distance from the clean one, relative to that one's length; its gradient."""
        measured = []

        def relative_shift(latents: Tensor, _: slice) -> Tensor:
            shift: Tensor = (latents - clean).norm() / clean.norm()
            measured.append(shift.detach().cpu())
            return shift

        with torch.enable_grad():
            small = _shrink(leaf := frames.detach().requires_grad_(), *view)
        gradient = self.encoder.gradient_of(small, relative_shift)
        return measured[0], torch.autograd.grad(small, leaf, gradient)[0]


def _draw_view(window: Window, anchor: float) -> tuple[tuple[int, ...], str]:
    """A size near the anchor's, rounded as editors round theirs, and a resampling kernel."""
    jitter = _JITTER * (2 * torch.rand((), generator=window.generator).item() - 1)
    kernel = _KERNELS[int(torch.randint(len(_KERNELS), (), generator=window.generator))]
    sides = tuple(window.frames.shape[2:])
    if (scale := anchor * math.exp(jitter)) >= 1 or anchor == 1:
        return sides, _KERNELS[0]
    rounded = (_SIZE_MULTIPLE * max(1, round(side * scale / _SIZE_MULTIPLE)) for side in sides)
    return tuple(map(min, sides, rounded)), kernel


def _shrink(frames: Tensor, size: tuple[int, ...], kernel: str) -> Tensor:
    # On the CPU, where antialiasing has a repeatable gradient.
    small = frames.cpu()
    if kernel == "area":
        box = min(side // wanted for side, wanted in zip(frames.shape[2:], size, strict=True))
        small, kernel = functional.avg_pool2d(small, box), "bilinear"
    small = functional.interpolate(small, size, mode=kernel, antialias=True)
    return small.to(frames.device)
