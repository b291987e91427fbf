"""What `uvcg-instant`'s training and steps share: the perturbation's limits, and the upload."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from uvcg.harness.media.codec import transcode
from uvcg.harness.util.frames import pad_to_multiple, to_frames, to_pixels
from uvcg.harness.util.shapes import brightness
from uvcg.protectors.descent import local_mean, quieten

SMALLEST_SCALE = 0.6
"""The most that an upload is expected to shrink each side to."""

_LOUDNESS = 0.85
"""About the root mean square of `uvcg`'s perturbation, as a share of ε."""
_SMOOTH, _BUSY = 1 / 255, 3 / 255
"""The mean size of fine detail up to which a cell hides nothing, and from which it hides all."""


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
        """Within ε and the range of pixels, less the share `masking` of ε in smooth places."""
        count, _, height, width = frames.shape
        reach = frames.new_tensor(budget).expand(count, 1, height, width)
        if masking:
            share = 1 - masking * (1 - local_mean(_busyness(frames), 3))
            reach = _enlarge(budget * share, 8)[..., :height, :width]
        return cls(reach, -frames.minimum(reach), (1 - frames).minimum(reach), budget)

    def fit(self, change: Tensor) -> Tensor:
        """Clip a perturbation (T, 3, H, W), and turn it down if it is too loud."""
        return quieten(change.clamp(self.lowest, self.highest), _LOUDNESS * self.budget)

    def fill(self, scores: Tensor, colour: bool) -> Tensor:
        """The perturbation for the network's scores. Large ones take all that is allowed."""
        return self.fit((scores if colour else scores.mean(1, keepdim=True)).tanh() * self.reach)


def _busyness(frames: Tensor) -> Tensor:
    """How well each cell of 8×8 pixels hides a perturbation, from 0 to 1, as (T, 1, H/8, W/8)."""
    grey = pad_to_multiple(frames.mean(1, keepdim=True), 8)
    detail = (grey - _enlarge(functional.avg_pool2d(grey, 4), 4)).abs()
    return ((functional.avg_pool2d(detail, 8) - _SMOOTH) / (_BUSY - _SMOOTH)).clamp(0, 1)


def _enlarge(cells: Tensor, factor: int) -> Tensor:
    enlarged: Tensor = functional.interpolate(cells, scale_factor=factor, mode="bilinear")
    return enlarged


def shrink(frames: Tensor, scale: float) -> Tensor:
    """Bicubic with antialiasing, as the `resize` countermeasure is.

    As two matrices, it has a gradient that every device computes, and that repeats exactly.
    """
    rows, columns = (
        functional.interpolate(
            torch.eye(side)[None, None],
            (side, max(1, round(side * scale))),
            mode="bicubic",
            antialias=True,
        )[0, 0].to(frames.device)
        for side in frames.shape[2:]
    )
    shrunk: Tensor = rows.T @ frames @ columns
    return shrunk.clamp(0, 1)


def compress(frames: Tensor, crf: int) -> Tensor:
    """The frames after a real H.264 codec.

    Gradients pass through a blur in its place. Like the codec, that loses a little of the finest
    brightness and all fine colour, so no budget is spent on them.
    """
    decoded = to_frames(transcode(to_pixels(frames), "h264", crf)).to(frames.device)
    luma = brightness(frames, 1)
    blurred = luma.lerp(local_mean(luma, 3), 0.5) + local_mean(local_mean(frames - luma, 5), 7)
    return decoded + (blurred - blurred.detach())
