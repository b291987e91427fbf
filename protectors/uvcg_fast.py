"""UVCG's objective under a better optimiser."""

from typing import ClassVar

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from uvcg.harness.contracts import State, Window
from uvcg.protectors.base import TargetedProtector
from uvcg.protectors.descent import descend


class FastUVCG(TargetedProtector):
    """UVCG's objective, strength and visibility in a fraction of its steps."""

    window: ClassVar[int] = 1

    steps: PositiveInt = 20
    """Gradient steps for each frame. The first, which starts cold, takes twice as many."""
    step_size: PositiveFloat = 1
    """The first step, as a multiple of ε."""
    loudness: float = Field(0.84, gt=0, le=1)
    """A cap on the perturbation's root mean square, as a share of ε. The default is `uvcg`'s."""

    def planned_evaluations(self, frames: int) -> int:
        return (frames + 1) * self.steps

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        goal = self.goal(window)
        frames = descend(
            window,
            window.frames + (state["perturbation"] if state else window.noise()),
            lambda frames, _: self.encoder.gradient(frames, goal),
            steps=self.steps if state else 2 * self.steps,
            step_size=self.step_size,
            loudness=self.loudness,
        )
        return frames, {"perturbation": frames - window.frames}
