"""What `uvcg-instant`'s training and steps share: the loss, the limits and the upload."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn import functional

from uvcg.harness.media.codec import transcode
from uvcg.harness.util.frames import centred, to_frames, to_pixels
from uvcg.harness.util.shapes import LUMA
from uvcg.protectors.descent import local_mean, quieten, rms
from uvcg.protectors.eraser import busyness

SMALLEST_SCALE = 0.6
"""The most that an upload is expected to shrink each side to."""

_LOUDNESS = 0.87
"""About the root mean square of `uvcg`'s perturbation, as a share of ε."""
_MASKING = 0.3
"""The share of ε that is left unused, by default, where the picture is smooth."""
_LIKENESS_WEIGHT, _SHIFT_WEIGHT = 0.5, 0.25


@dataclass(frozen=True)
class Allowance:
    """The perturbations that some frames may be given."""

    lowest: Tensor
    highest: Tensor
    budget: float
    loudest: float
    """The greatest root mean square of a frame's perturbation."""

    @classmethod
    def of(cls, frames: Tensor, budget: float, robust: bool, masking: float | None = None) -> Self:
        """Within ε and the range of pixels, less the share `masking` of ε in smooth places.

        An upload removes so much that a `robust` perturbation is by default not held back at all.
        """
        if masking is None:
            masking = 0 if robust else _MASKING
        reach = frames.new_tensor(budget)
        if masking:
            height, width = frames.shape[2:]
            around = functional.pad(busyness(frames), [1] * 4, "replicate")
            share = 1 - masking * (1 - functional.avg_pool2d(around, 3, 1))
            reach = functional.interpolate(budget * share, scale_factor=8, mode="bilinear")
            reach = reach[..., :height, :width]
        loudest = budget if robust else _LOUDNESS * budget
        return cls(-frames.minimum(reach), (1 - frames).minimum(reach), budget, loudest)

    def fit(self, change: Tensor) -> Tensor:
        """Clip a perturbation (T, 3, H, W), and turn it down if it is too loud."""
        return quieten(change.clamp(self.lowest, self.highest), self.loudest)

    def fill(self, scores: Tensor) -> Tensor:
        """The perturbation for the network's scores. Large ones take all that is allowed."""
        shares = scores.tanh()
        return quieten(shares * self.highest.where(shares > 0, -self.lowest), self.loudest)


def content_left(latents: Tensor, clean: Tensor, robust: bool) -> Tensor:
    """The loss of latents (L, C, h, w) against the clean frames' own, summed over frames.

    Its main term is one less `content-erased`. That alone would be content with a faint copy of
    the picture, so it also punishes any likeness to the clean latent and rewards distance from it.
    A `robust` perturbation has no strength to spare for those two terms.
    """
    ours, theirs = centred(latents).flatten(1), centred(clean).flatten(1)
    left = ((ours * theirs).sum(1) / theirs.square().sum(1).clamp(min=1e-6)).abs()
    if robust:
        return left.sum()
    likeness = functional.cosine_similarity(ours, theirs)
    shift: Tensor = (latents - clean).flatten(1).norm(dim=1) / clean.flatten(1).norm(dim=1)
    return (left + _LIKENESS_WEIGHT * likeness.abs() - _SHIFT_WEIGHT * shift).sum()


def temper(gradient: Tensor) -> Tensor:
    """Scale each frame's gradient to unit size, and halve its local peaks on a log scale.

    Most of a raw gradient's energy lies in a few spots, where the budget cannot follow it.
    """
    energy = local_mean(gradient.square().mean(1, keepdim=True), 7)
    gradient = gradient / energy.clamp(min=1e-30) ** 0.25
    return gradient / rms(gradient)


def resize(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """Bicubic with antialiasing, as the `resize` countermeasure is, and differentiable."""
    resized: Tensor = functional.interpolate(frames.cpu(), size, mode="bicubic", antialias=True)
    return resized.clamp(0, 1).to(frames.device)


def compress(frames: Tensor, crf: int) -> Tensor:
    """The frames after a real H.264 codec.

    Gradients pass through a blur in its place. Like the codec, that loses a little of the finest
    brightness and all fine colour, so no budget is spent on them.
    """
    decoded = to_frames(transcode(to_pixels(frames), "h264", crf)).to(frames.device)
    luma = (frames * frames.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    blurred = luma.lerp(local_mean(luma, 3), 0.5) + local_mean(local_mean(frames - luma, 5), 7)
    return decoded + (blurred - blurred.detach())
