"""Similarity of pixel values, frame by frame, through torchmetrics on the frames' own device.

torchmetrics takes seconds to import, so it is imported only when a clip is scored.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from statistics import fmean
from typing import ClassVar

import torch
from torch import Tensor

from uvcg.harness.contracts import Sample, StreamingMetric
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.terms import Direction

_BAND_ROWS = 48
"""A frame is scored in bands that stay in a CPU's cache, which is faster and takes less memory."""
_SSIM_RADIUS = 5


def _frame_pairs(parts: Iterable[Sample]) -> Iterator[tuple[Tensor, Tensor]]:
    for part in parts:
        yield from zip(part.reference.split(1), part.other.split(1), strict=True)


def _bands(pair: tuple[Tensor, Tensor], overlap: int = 0) -> Iterator[list[Tensor]]:
    for top in range(0, pair[0].shape[2] - overlap, _BAND_ROWS):
        yield [frame[:, :, top : top + _BAND_ROWS + overlap] for frame in pair]


class Psnr(StreamingMetric):
    """Peak signal-to-noise ratio over RGB, in decibels.

    One untouched frame would make the mean over frames infinite, so a clip that has any is scored
    on its pooled error. Only identical clips score infinity.
    """

    version = 1
    role = "fidelity"
    libraries = ("torchmetrics",)
    stronger: ClassVar[Direction] = "lower"

    def score_parts(self, parts: Iterable[Sample]) -> float:
        from torchmetrics.image import PeakSignalNoiseRatio

        decibels = []
        for pair in _frame_pairs(parts):
            ratio = PeakSignalNoiseRatio(data_range=1.0).to(pair[0].device)
            for band in _bands(pair):
                ratio.update(*band)
            decibels.append(ratio.compute().item())
        if math.isfinite(mean := fmean(decibels)):
            return mean
        pooled_error = fmean(10 ** (-value / 10) for value in decibels)
        return -10 * math.log10(pooled_error) if pooled_error else math.inf


class Ssim(StreamingMetric):
    """Structural similarity with the 11×11 Gaussian window of Wang et al. (2004).

    As in that paper, the five border pixels are ignored. scikit-image's default window and
    torchmetrics' padding each give other values.
    """

    version = 1
    libraries = ("torchmetrics",)
    stronger: ClassVar[Direction] = "lower"
    min_side: ClassVar[int] = 2 * _SSIM_RADIUS + 1

    def score_parts(self, parts: Iterable[Sample]) -> float:
        from torchmetrics.functional.image import structural_similarity_index_measure

        # Wang et al. score only where the window lies inside the frame, and torchmetrics pads.
        inside = slice(_SSIM_RADIUS, -_SSIM_RADIUS)

        def similarity(band: list[Tensor]) -> Tensor:
            padded: Tensor
            _, padded = structural_similarity_index_measure(
                *band, data_range=1.0, return_full_image=True
            )
            return padded[..., inside, inside]

        # cuDNN may convolve in TF32, which is too coarse for variances taken as E[x²] − E[x]².
        with torch.backends.cudnn.flags(enabled=False):
            return fmean(
                torch.cat(list(map(similarity, _bands(pair, 2 * _SSIM_RADIUS))), 2).mean().item()
                for pair in _frame_pairs(parts)
            )


class Flicker(StreamingMetric):
    """How much the difference between two clips changes from one frame to the next, in levels.

    It is the mean absolute change, so a perturbation that stands still scores 0.
    """

    version = 1
    stronger: ClassVar[Direction] = "higher"
    needs = frozenset({"motion"})

    def score_parts(self, parts: Iterable[Sample]) -> float:
        differences = (other - reference for reference, other in _frame_pairs(parts))
        changes = [(after - before).abs().mean().item() for before, after in pairwise(differences)]
        if not changes:
            raise InputError("flicker is measured between frames: give a clip of two or more")
        return 255 * fmean(changes)
