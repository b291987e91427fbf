"""PhotoGuard's encoder attack (arXiv 2302.06588)."""

from typing import ClassVar

import torch
from pydantic import PositiveFloat
from torch import Tensor

from uvcg.harness.contracts import State, Window
from uvcg.protectors.encoder_base import EncoderProtector


class PhotoGuardEncoder(EncoderProtector):
    """PhotoGuard's encoder attack: each frame on its own, towards a grey image's latent."""

    version = 1
    video_encoders: ClassVar[bool] = True

    step_size: PositiveFloat = 2
    """In levels of 255."""

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        # PhotoGuard's distance is not squared, which leaves every gradient's sign the same.
        start = window.frames + window.noise()
        frames = self.sign_descent(window, start, self._grey(window, state), self.step_size, state)
        return frames, self.lead_in(window, frames, state)

    def _grey(self, window: Window, state: State) -> Tensor:
        """The latents that the window would have in a clip that is all grey."""
        grey = torch.full_like(window.frames[:1], 0.5)
        count, earlier = len(window.frames), len(state.get("earlier_frames", ()))
        if self.encoder.temporal_stride == 1:
            return self.encoder.latents(grey).expand(count, -1, -1, -1)
        encoder = self.encoder.after(grey.expand(earlier, -1, -1, -1))
        return encoder.latents(grey.expand(count, -1, -1, -1))
