"""A trained first guess at a perturbation, and a few gradient steps from it."""

import math
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from uvcg.harness.contracts import State, Window
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.util.parameters import LocalPath, ModelName
from uvcg.harness.util.progress import GRADIENT_EVALUATIONS, tally
from uvcg.protectors.encoder_base import EncoderProtector
from uvcg.protectors.eraser import (
    SHIPPED_WEIGHTS,
    draw_layout,
    load_eraser,
    scramble,
    training_models,
    turn_layout,
)
from uvcg.protectors.erasure import Allowance
from uvcg.protectors.instant_steps import LOSSLESS, UPLOADED, Objective

_TURN = math.pi / 8
"""How far the texture's layout turns from one frame to the next."""
_CARRIED = 0.7
"""The share of what the steps added to one window that the next window starts with."""
_ROBUST_GAIN = 2
"""Training keeps scores small, for the sake of their gradients. Larger ones use more of ε."""
_CODEC_WINDOW, _CODEC_CONTEXT = 8, 2


class InstantUVCG(EncoderProtector):
    """One pass of a small trained network, then a few gradient steps. It needs no target video.

    Both aim to erase the picture from its latent. The network is `eraser.Eraser`.
    """

    version = 3
    libraries = ("av", "diffusers")
    optimises = frozenset({"content-erased"})
    video_encoders: ClassVar[bool] = True
    window: ClassVar[int] = 1

    steps: NonNegativeInt = 0
    """Gradient steps for each frame after the network's pass. With none, no encoder is loaded."""
    robust: bool = False
    """Aim at what is left after an upload: shrinking to between 0.6 and 1, and then H.264."""
    other_models: list[ModelName] = Field(default=[])
    """Further surrogates. Every step takes a gradient through each of them, besides `model`."""
    masking: float | None = Field(default=None, ge=0, lt=1)
    """The share of ε left unused where the picture is smooth: by default 0.3, or 0 if `robust`."""
    weights: LocalPath | None = None
    """A network that you trained, in place of the one that ships."""

    def encoders(self) -> list[str]:
        return list(dict.fromkeys([self.model, *self.other_models]))

    def trained_against(self) -> list[str]:
        return training_models(self._weights)

    def checkpoints(self) -> list[Checkpoint]:
        network = Checkpoint.file("eraser", self._weights)
        return [network, *(super().checkpoints() if self.steps else [])]

    def check(self) -> None:
        load_eraser(self._weights)

    def load(self) -> None:
        self.check()
        if self.steps:
            super().load()

    def window_length(self, start: int = 0) -> int:
        if not self.steps:
            return 1
        length = super().window_length(start)
        return _CODEC_WINDOW if self.robust and length == 1 else length

    def planned_evaluations(self, frames: int) -> int:
        return frames * self.steps * len(self.encoders())

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        height, width = window.frames.shape[2:]
        layout = state["layout"] if state else draw_layout(height, width, window.generator)
        allowance = Allowance.of(window.frames, window.budget, self.robust, self.masking)
        guess = allowance.fill(self._scores(window, layout))
        if not self.steps:
            tally(GRADIENT_EVALUATIONS, 0)
            return window.frames + guess, {"layout": layout}

        start = allowance.fit(guess + _CARRIED * state["correction"]) if state else guess
        change = self._refine(window, state, start, allowance)
        frames = window.frames + change
        # The lead-in keeps a second clip beside the protected one. Here that is the clean clip.
        context = self.lead_in(replace(window, targets=window.frames), frames, state) or {
            "earlier_frames": (255 * frames[-_CODEC_CONTEXT:]).round().byte(),
            "earlier_targets": (255 * window.frames[-_CODEC_CONTEXT:]).round().byte(),
        }
        return frames, {"layout": layout, "correction": (change - guess)[-1:], **context}

    def _scores(self, window: Window, layout: Tensor) -> Tensor:
        network, layout = load_eraser(self._weights), layout.to(window.frames.device)
        scores = []
        for index, frame in enumerate(window.frames.split(1), window.start):
            given = frame, turn_layout(layout, _TURN * index)
            # The plain scores still count wherever an upload leaves the editor's grid in place.
            drawn = _ROBUST_GAIN * network.both(*given) if self.robust else network(*given, False)
            scores.append(scramble(drawn, *given, self.robust))
        return torch.cat(scores)

    def _refine(self, window: Window, state: State, start: Tensor, allowance: Allowance) -> Tensor:
        objective = Objective(
            self.encoders(),
            window.frames,
            earlier_clean=state.get("earlier_targets", window.frames[:0]) / 255,
            earlier_protected=state.get("earlier_frames", window.frames[:0]) / 255,
        )
        if self.robust:
            descent, gradients = UPLOADED, objective.uploaded(window.generator)
        else:
            descent, gradients = LOSSLESS, objective.lossless()
        return descent.run(window.frames, start, allowance, gradients, self.steps)

    @property
    def _weights(self) -> Path:
        return self.weights or SHIPPED_WEIGHTS
