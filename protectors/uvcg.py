"""Universal Video Consistency Guard (arXiv 2411.17746)."""

from typing import ClassVar

from pydantic import PositiveFloat
from torch import Tensor

from uvcg.harness.contracts import State, Window
from uvcg.protectors.encoder_base import TargetedProtector


class UVCG(TargetedProtector):
    """The paper's Algorithm 1: sign descent towards a target video's latents.

    The listing adds the gradient's sign, but its Equation 2 minimises, so this descends.
    """

    version = 1
    role = "reference"
    window: ClassVar[int] = 1
    video_encoders: ClassVar[bool] = True

    step_size: PositiveFloat = 2
    """In levels of 255."""
    warm_start: bool = True
    """Begin each frame from the last one's perturbation, rather than from noise."""

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        warm = state and self.warm_start
        start = state["perturbation"][-len(window.frames) :] if warm else window.noise()
        goal = self.goal(window, state)
        frames = self.sign_descent(window, window.frames + start, goal, self.step_size, state)
        lead_in = self.lead_in(window, frames, state)
        return frames, {"perturbation": frames - window.frames, **lead_in}
