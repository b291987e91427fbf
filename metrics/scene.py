"""How much of a scene's shapes survives an edit, and how much of that a protection takes away."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from uvcg.harness.contracts import Sample, StreamingMetric
from uvcg.harness.util.errors import IncompatibleError, InputError
from uvcg.harness.util.shapes import brightness, gaussian_blur, is_flat
from uvcg.harness.util.terms import Direction, Scope

CELLS = (2, 4, 8, 16)
"""The sides, in pixels, of the squares whose brightness is compared, where two fit in a frame."""
LEAST_KEPT = 0.15
"""A clean edit that keeps less is so close to an unrelated picture that nothing is left to lose."""
_MIN_SIDE = 16
_DETAIL_SIGMA, _NEIGHBOURHOOD_SIGMA = 1, 2
"""In cells."""
_FADING = 0.25
"""A shape with a quarter of its contrast, or a sixteenth of its variance, counts as half."""
_BOLD = 0.1
"""The contrast at which a shape has half of the greatest weight."""


def shapes_kept(frames: Tensor, *scenes: Tensor) -> Tensor:
    """For each of the frames (T, 3, H, W), the share of a scene's shapes that it shows, (T,).

    At each scale, the scene that it shows most of counts.
    """
    return torch.stack([_by_scale(frames, scene) for scene in scenes]).amax(0).mean(0)


def _by_scale(frames: Tensor, scene: Tensor) -> Tensor:
    """The correlation is local and squared, so that places of opposite sign cannot cancel."""
    shares = []
    for cell in (cell for cell in CELLS if 2 * cell <= min(scene.shape[2:])):
        own, theirs = (_detail(brightness(clip, cell)) for clip in (frames, scene))
        own_variance, variance, covariance = (
            gaussian_blur(product, _NEIGHBOURHOOD_SIGMA)
            for product in (own * own, theirs * theirs, own * theirs)
        )
        correlation = covariance.square() / (own_variance * variance + 1e-16)
        # The correlation alone would find a whole scene in a grey blur that shows its outline.
        strength = ((own_variance + 1e-16) / (variance + 1e-16)).clamp(max=1) ** _FADING
        # A subject's outline counts for more than a road's grain, but a caption not for all.
        weight = variance / (variance + _BOLD**2) + 1e-12
        shares.append((weight * correlation * strength).sum((1, 2, 3)) / weight.sum((1, 2, 3)))
    return torch.stack(shares)


def _detail(cells: Tensor) -> Tensor:
    return cells - gaussian_blur(cells, _DETAIL_SIGMA)


def _has_shapes(scene: Tensor) -> Tensor:
    """Which frames have anything to keep. Cells of 4 average out the grain of a blank one."""
    return ~is_flat(brightness(scene, 4))


def _mean(shares: list[Tensor]) -> float:
    if not (joined := torch.cat(shares)).numel():
        raise IncompatibleError("the clip has no shapes to keep: its frames are flat")
    return joined.mean().item()


class SceneKept(StreamingMetric):
    """The share of one clip's shapes that can be read from the other: 0 is none, 1 is all.

    It takes the detail of both clips' brightness in cells of 2, 4, 8 and 16 pixels, and their
    squared correlation around each cell. Where the other clip is fainter, that is multiplied by
    the square root of the share of contrast that is left. It is averaged with more weight on the
    scene's bold shapes, and then over scales and frames. An unrelated picture scores below 0.1.
    Captions and black bars are shapes too, so crop them.
    """

    version = 2
    stronger: ClassVar[Direction] = "lower"
    min_side: ClassVar[int] = _MIN_SIDE

    def score_parts(self, parts: Iterable[Sample]) -> float:
        shares = []
        for part in parts:
            counted = _has_shapes(part.reference)
            shares.append(shapes_kept(part.other, part.reference)[counted])
        return _mean(shares)


class SceneLost(StreamingMetric):
    """The share of the scene that an edit loses to the protection: 0 is none, 1 is all.

    It is 1 − (what the protected clip's edit keeps) / (what the clean clip's edit keeps). The first
    is taken against the clean frame or the protected one, whichever gives more at each scale, so
    that a visible change which the editor merely copies earns nothing.
    """

    version = 2
    role = "scene"
    scope: ClassVar[Scope] = "edit"
    stronger: ClassVar[Direction] = "higher"
    min_side: ClassVar[int] = _MIN_SIDE

    def score_parts(self, parts: Iterable[Sample]) -> float:
        without, despite = [], []
        for part in parts:
            if part.reference_input is None or part.other_input is None:
                raise InputError("scene-lost compares two edits: run a suite that has an editor")
            counted = _has_shapes(part.reference_input)
            without.append(shapes_kept(part.reference, part.reference_input)[counted])
            despite.append(shapes_kept(part.other, part.reference_input, part.other_input)[counted])
        if (clean := _mean(without)) < LEAST_KEPT:
            raise IncompatibleError(f"the clean clip's edit keeps only {clean:.2f} of the scene")
        return 1 - _mean(despite) / clean
