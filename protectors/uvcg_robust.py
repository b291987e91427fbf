"""UVCG's objective, measured on what comes out of a video codec."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from uvcg.harness.contracts import State, Window
from uvcg.harness.media.codec import transcode_frames
from uvcg.harness.models.encoder import Encoder
from uvcg.harness.util.frames import to_frames, to_pixels
from uvcg.protectors.descent import descend, local_mean
from uvcg.protectors.encoder_base import TargetedProtector

_LUMA = (0.2126, 0.7152, 0.0722)
# A faint perturbation does not survive encoding, so the first steps build one up without it.
_PLAIN_SHARE = 0.1
_CONTEXT_FRAMES = 2


class RobustUVCG(TargetedProtector):
    """UVCG with H.264 in the loop, for clips that will be re-encoded.

    Each gradient is taken at the really encoded and decoded frames, and applied to the frames
    that went in, leaning towards the changes that codecs keep.
    """

    version = 1
    libraries = ("av", "diffusers")
    video_encoders: ClassVar[bool] = True

    steps: PositiveInt = 60
    """Gradient steps for each frame."""
    step_size: PositiveFloat = 0.67
    """The first step, as a multiple of ε."""
    loudness: float = Field(0.84, gt=0, le=1)
    """A cap on the perturbation's root mean square, as a share of ε. The default is `uvcg`'s."""
    crfs: list[Annotated[int, Field(ge=0, le=51)]] = Field([21, 23, 25], min_length=1)
    """The H.264 qualities that the steps take in turn."""

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        encoder, goal = self.encoder_after(state), self.goal(window, state)
        # Encoded alone, a window would open on a keyframe, which the whole clip will not have.
        context = state.get("context", window.frames[:0])

        def gradient(frames: Tensor, step: int) -> Tensor:
            if step < _PLAIN_SHARE * self.steps:
                slope = encoder.gradient(frames, goal)
            else:
                crf = self.crfs[step % len(self.crfs)]
                slope = _gradient_after_h264(encoder, frames, goal, context, crf)
            return _favour_what_codecs_keep(slope)

        frames = descend(
            window,
            window.frames + state.get("perturbation", 0),
            gradient,
            steps=self.steps,
            step_size=self.step_size,
            loudness=self.loudness,
            neighbourhood=5,
        )
        return frames, {
            "context": frames[-_CONTEXT_FRAMES:],
            "perturbation": (frames - window.frames)[-1:],
            **self.lead_in(window, frames, state),
        }


def _gradient_after_h264(
    encoder: Encoder, frames: Tensor, goal: Tensor, context: Tensor, crf: int
) -> Tensor:
    """The gradient at the decoded frames, taken on each batch while the codec makes the next."""
    pixels = to_pixels(torch.cat([context, frames]))
    decoded = islice(transcode_frames(pixels, "h264", crf), len(context), None)
    size = encoder.batch_size(frames)
    goals = goal.split(size)
    with ThreadPoolExecutor(1) as codec:
        pending = [codec.submit(list, islice(decoded, size)) for _ in goals]
        batches = (to_frames(np.stack(batch.result())).to(frames.device) for batch in pending)
        return torch.cat(list(map(encoder.gradient, batches, goals)))


def _favour_what_codecs_keep(gradient: Tensor) -> Tensor:
    """Halve the finest detail, and halve the colour, of which 4:2:0 keeps one sample in four."""
    luma = gradient.sum(1, keepdim=True) * gradient.new_tensor(_LUMA).view(1, 3, 1, 1)
    colour = functional.avg_pool2d(gradient - luma, 2, ceil_mode=True)
    colour = functional.interpolate(colour, scale_factor=2)[..., : luma.shape[2], : luma.shape[3]]
    gradient = luma + colour / 2
    return gradient.lerp(local_mean(gradient, 3), 0.5)
