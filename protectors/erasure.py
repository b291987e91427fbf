"""What `uvcg-instant`'s training and steps share: the perturbation's limits, and the upload."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from uvcg.harness.media.codec import transcode
from uvcg.harness.util.frames import pad_to_multiple, to_frames, to_pixels
from uvcg.harness.util.shapes import brightness, gaussian_blur
from uvcg.protectors.descent import local_mean, quieten

SMALLEST_SCALE = 0.6
"""The most that an upload is expected to shrink each side to."""
LARGE_SCALE, LARGE_EVERY = 2, 3
"""A site serves a phone's picture at about twice an editor's size. One upload in three is such."""

_LOUDNESS = 0.84
"""About the root mean square of `uvcg`'s perturbation, as a share of ε."""
_CELL, _FULL_CONTRAST = 4, 0.22


@dataclass(frozen=True)
class Allowance:
    """The perturbations that some frames may be given."""

    reach: Tensor
    """The most that each pixel may change, shaped (T, 1, H, W)."""
    lowest: Tensor
    highest: Tensor
    budget: float

    @classmethod
    def of(cls, frames: Tensor, budget: float, masking: float) -> Self:
        """Within ε and the range of pixels, less the share `masking` of ε where it is flat."""
        count, _, height, width = frames.shape
        reach = frames.new_tensor(budget).expand(count, 1, height, width)
        if masking:
            cells = budget * (1 - masking * (1 - _hiding(frames)))
            reach = functional.interpolate(cells, scale_factor=_CELL, mode="bilinear")
            reach = reach[..., :height, :width]
        return cls(reach, -frames.minimum(reach), (1 - frames).minimum(reach), budget)

    def fit(self, change: Tensor) -> Tensor:
        """Clip a perturbation (T, 3, H, W), and turn it down if it is too loud."""
        return quieten(change.clamp(self.lowest, self.highest), _LOUDNESS * self.budget)

    def fill(self, scores: Tensor, colour: bool) -> Tensor:
        """The perturbation for the network's scores. Large ones take all that is allowed."""
        return self.fit((scores if colour else scores.mean(1, keepdim=True)).tanh() * self.reach)


def _hiding(frames: Tensor) -> Tensor:
    """How well each cell hides a perturbation, from 0 to 1: the more contrast, the better.

    Strong outlines also carry the subject, so that is where a change of a given size takes most.
    """
    cells = brightness(pad_to_multiple(frames, _CELL), _CELL)
    contrast = gaussian_blur((cells - gaussian_blur(cells, 4)).square(), 1).sqrt()
    return (contrast / _FULL_CONTRAST).clamp(max=1)


def upload(frames: Tensor, scale: float, codec: Callable[[Tensor], Tensor]) -> Tensor:
    """What an editor sees of frames that a site serves at this scale. It shrinks larger ones."""
    served = codec(rescale(frames, scale))
    return _resize(served, frames.shape[2:]) if scale > 1 else served


def rescale(frames: Tensor, scale: float) -> Tensor:
    """Bicubic with antialiasing, as the `resize` countermeasure is."""
    return _resize(frames, [max(1, round(side * scale)) for side in frames.shape[2:]])


def _resize(frames: Tensor, size: Sequence[int]) -> Tensor:
    """As two matrices, it has a gradient that every device computes, and that repeats exactly."""
    rows, columns = (
        functional.interpolate(
            torch.eye(side)[None, None], (side, wanted), mode="bicubic", antialias=True
        )[0, 0].to(frames.device)
        for side, wanted in zip(frames.shape[2:], size, strict=True)
    )
    resized: Tensor = rows.T @ frames @ columns
    return resized.clamp(0, 1)


def compress(frames: Tensor, crf: int) -> Tensor:
    """The frames after a real H.264 codec.

    Gradients pass through a blur in its place. Like the codec, that loses a little of the finest
    brightness and all fine colour, so no budget is spent on them.
    """
    decoded = to_frames(transcode(to_pixels(frames), "h264", crf)).to(frames.device)
    luma = brightness(frames, 1)
    blurred = luma.lerp(local_mean(luma, 3), 0.5) + local_mean(local_mean(frames - luma, 5), 7)
    return decoded + (blurred - blurred.detach())
