"""A trained first guess at a perturbation, and a few gradient steps from it."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field, NonNegativeInt
from torch import Tensor

from uvcg.harness.contracts import State, Window
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.util.parameters import LocalPath, ModelName
from uvcg.harness.util.progress import GRADIENT_EVALUATIONS, tally
from uvcg.protectors.encoder_base import EncoderProtector
from uvcg.protectors.eraser import load_eraser, read_eraser, shipped_weights, training_models
from uvcg.protectors.erasure import Allowance
from uvcg.protectors.instant_steps import LOSSLESS, UPLOADED, Objective
from uvcg.protectors.readout import fit_readout

_CARRIED = 0.9
"""The share of what the steps added to one window that the next window starts with."""
_MASKING = 0.1
_CODEC_WINDOW, _CODEC_CONTEXT = 8, 2


class InstantUVCG(EncoderProtector):
    """One pass of a small trained network, then a few gradient steps. It needs no target video.

    Both hide the scene's shapes from an encoder, as `readout.Readout` measures them.
    """

    version = 5
    libraries = ("av", "diffusers")
    video_encoders: ClassVar[bool] = True
    window: ClassVar[int] = 1

    steps: NonNegativeInt = 0
    """Gradient steps for each frame after the network's pass. With none, no encoder is loaded."""
    robust: bool = False
    """Aim at what is left after an upload: H.264, at 0.6 to 1 or at twice the editor's size."""
    other_models: list[ModelName] = Field(default=[])
    """Further surrogates. Every step takes a gradient through each of them, besides `model`."""
    masking: float | None = Field(default=None, ge=0, lt=1)
    """The share of ε left unused where the picture is smooth: by default 0.1, or 0 if `robust`.

    The more contrast a place has, the more of that share it gets back.
    """
    colour: bool = True
    """Change colours as well as brightness, which is stronger and easier to see."""
    weights: LocalPath | None = None
    """A network that you trained, in place of the one that ships for this value of `robust`."""

    def encoders(self) -> list[str]:
        return list(dict.fromkeys([self.model, *self.other_models]))

    def trained_against(self) -> list[str]:
        return training_models(self._weights)

    def checkpoints(self) -> list[Checkpoint]:
        network = Checkpoint.file("eraser", self._weights)
        return [network, *(super().checkpoints() if self.steps else [])]

    def check(self) -> None:
        # Planning must not open a GPU, which may admit only one process at a time.
        read_eraser(self._weights)

    def load(self) -> None:
        load_eraser(self._weights)
        for model in self.encoders() if self.steps else []:
            fit_readout(model)

    def window_length(self, start: int = 0) -> int:
        if not self.steps:
            return 1
        length = super().window_length(start)
        return _CODEC_WINDOW if self.robust and length == 1 else length

    def planned_evaluations(self, frames: int) -> int:
        return frames * self.steps * len(self.encoders())

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        usual = 0 if self.robust else _MASKING
        masking = usual if self.masking is None else self.masking
        allowance = Allowance.of(window.frames, window.budget, masking)
        scores = load_eraser(self._weights)(window.frames, allowance.reach)
        guess = allowance.fill(scores, self.colour)
        if not self.steps:
            tally(GRADIENT_EVALUATIONS, 0)
            return window.frames + guess, {}

        descent = UPLOADED if self.robust else LOSSLESS
        guess = descent.head_start * guess
        start = allowance.fit(guess + _CARRIED * state["correction"]) if state else guess
        earlier = state.get("earlier_frames", window.frames[:0]) / 255
        objective = Objective(self.encoders(), window.frames, earlier, self.colour)
        gradients = objective.uploaded(window.generator) if self.robust else objective.lossless()
        change = descent.run(window.frames, start, allowance, gradients, self.steps)
        frames = window.frames + change
        context = self.lead_in(window, frames, state) or {
            "earlier_frames": (255 * frames[-_CODEC_CONTEXT:]).round().byte()
        }
        return frames, {"correction": (change - guess)[-1:], **context}

    @property
    def _weights(self) -> Path:
        return self.weights or shipped_weights(self.robust)
