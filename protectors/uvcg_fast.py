"""UVCG's objective under a better optimiser."""

from typing import ClassVar

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from uvcg.harness.contracts import State, Window
from uvcg.protectors.descent import descend, even_out
from uvcg.protectors.encoder_base import TargetedProtector

_EVENING_SIDE = 7


class FastUVCG(TargetedProtector):
    """UVCG's objective, strength and visibility in a fraction of its steps."""

    version = 1
    video_encoders: ClassVar[bool] = True

    # A batch keeps the device busier, which buys more than starting from the very last frame.
    window: ClassVar[int] = 4

    steps: PositiveInt = 22
    """Gradient steps for each frame."""
    step_size: PositiveFloat = 1
    """The first step, as a multiple of ε."""
    loudness: float = Field(default=0.84, gt=0, le=1)
    """A cap on the perturbation's root mean square, as a share of ε. The default is `uvcg`'s."""

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        encoder, goal = self.encoder_after(state), self.goal(window, state)
        frames = descend(
            window,
            window.frames + (state["perturbation"] if state else window.noise()[:1]),
            lambda frames, _: even_out(encoder.gradient(frames, goal), _EVENING_SIDE),
            steps=self.steps,
            step_size=self.step_size,
            loudness=self.loudness,
        )
        lead_in = self.lead_in(window, frames, state)
        return frames, {"perturbation": (frames - window.frames)[-1:], **lead_in}
