"""Estimating a perturbation that repeats in space or stands still in time, from the clip alone."""

from itertools import pairwise, product

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy import ndimage, sparse
from scipy.sparse.linalg import cg
from torch import Tensor

from uvcg.harness.contracts import Countermeasure

Image = NDArray[np.floating]
"""One frame, shaped (H, W, 3), on a scale of 0 to 1."""

_LEAST_CORRELATION = 0.1
"""Fine detail that repeats less than this is taken for the picture's own."""
_MOST_FRAMES = 16
"""A static pattern is fitted to this many frames at most, which bounds its time."""
_PLAUSIBLE_CHANGE = 0.15
"""A point whose colour changes by much more than this was hidden, or was wrongly matched."""
_RIDGE = 0.3
"""Holds a static pattern at zero wherever the picture's motion says nothing about it."""


class SubtractPattern(Countermeasure):
    """Estimates a repeating or static perturbation from the clip alone, and subtracts it.

    A tile is what the copies of one period have in common. A static pattern is what stays in
    place while the picture moves, as in the correction of a sensor's fixed-pattern noise.

    The motion is followed by optical flow over the first 16 frames. Where nothing moves, a static
    pattern cannot be told from the scene, and is left alone. This does little against a
    perturbation that differs in every frame or moves with the picture. It also removes anything
    else that stays in place, such as a faint watermark.
    """

    version = 1
    libraries = ("opencv-python-headless", "scipy")

    longest_period: int = Field(64, ge=2, le=512)
    """The largest square tile that is looked for, in pixels. It must fit the frame twice."""
    limit: int = Field(16, ge=1, le=255)
    """The attacker's guess at ε: no pixel is changed by more levels than this."""

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        images, limit = frames.permute(0, 2, 3, 1).numpy(force=True), self.limit / 255
        still = images.mean(0)
        period = _find_period(still, self.longest_period)
        tiling = _tiling(still, period).clip(-limit, limit) if period else 0
        pattern = (tiling + _static_pattern(images[:_MOST_FRAMES] - tiling)).clip(-limit, limit)
        return (frames.cpu() - torch.from_numpy(pattern).float().permute(2, 0, 1)).clamp(0, 1)


def _find_period(image: Image, longest: int) -> int | None:
    """The shift at which an image's fine detail repeats downwards, across and diagonally."""
    height, width, _ = image.shape
    # Squashed, so that the picture's strong edges count for no more than a faint pattern.
    detail = np.tanh(8 * ndimage.laplace(image, axes=(0, 1)))
    energy = np.square(detail).mean() + 1e-12

    def correlation(down: int, across: int) -> float:
        overlap = detail[down:, across:] * detail[: height - down, : width - across]
        return float(overlap.mean() / energy)

    scores = {
        shift: min(correlation(shift, 0), correlation(0, shift), correlation(shift, shift))
        for shift in range(2, min(longest, height // 2, width // 2) + 1)
    }
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best] < _LEAST_CORRELATION:
        return None
    # A period's multiples score as it does, and the period itself has the most copies.
    return next(p for p, score in scores.items() if best % p == 0 and score > 0.9 * scores[best])


def _tiling(image: Image, period: int) -> Image:
    """The mean of an image's tiles, weakened at the frequencies where they disagree, repeated."""
    height, width, _ = image.shape
    rows, columns = height // period, width // period
    tiles = image[: rows * period, : columns * period].reshape(rows, period, columns, period, 3)
    spectra = np.fft.fft2(tiles, axes=(1, 3))
    common = spectra.mean((0, 2))
    by_chance = spectra.var((0, 2), ddof=1) / (rows * columns)
    gain = (1 - 2 * by_chance / (np.abs(common) ** 2 + 1e-12)).clip(min=0)
    gain[0, 0] = 0
    tile = np.fft.ifft2(gain * common, axes=(0, 1)).real
    return np.tile(tile, (rows + 1, columns + 1, 1))[:height, :width]


def _static_pattern(images: Image) -> Image:
    """The pattern that best explains why the points of a clip change colour as they move.

    A point that moves from p to q changes by pattern(p) − pattern(q). This solves all those
    equations together, by weighted least squares.
    """
    _, height, width, _ = images.shape
    identity = sparse.eye_array(height * width)
    normal, evidence = _RIDGE * identity, np.zeros((height * width, 3))
    for before, after in pairwise(images):
        warp = _warp_back(before, after)
        change = before.reshape(-1, 3) - warp @ after.reshape(-1, 3)
        trust = np.exp(-np.square(change / _PLAUSIBLE_CHANGE).mean(1, keepdims=True))
        difference = identity - warp
        normal += difference.T @ (difference * trust)
        evidence += difference.T @ (change * trust)
    channels = [cg(normal, channel, rtol=1e-3)[0] for channel in evidence.T]
    return np.stack(channels, 1).reshape(height, width, 3)


def _warp_back(before: Image, after: Image) -> sparse.csr_array:
    """The matrix that takes the pixels of `after` to where they were in `before`, bilinearly."""
    shape = before.shape[:2]
    # Unblurred, a static pattern would make everything seem to stand still.
    first, second = (ndimage.gaussian_filter(255 * image.mean(2), 1) for image in (before, after))
    flow = cv2.FarnebackOpticalFlow.create(winSize=11, numIters=3).calc(first, second, None)  # type: ignore[call-overload]
    y, x = (np.indices(shape) + flow.transpose(2, 0, 1)[::-1]).reshape(2, -1)
    pixels = np.arange(len(y))
    warp = sparse.csr_array((len(y), len(y)))
    for down, across in product((0, 1), repeat=2):
        row, column = np.floor(y).astype(int) + down, np.floor(x).astype(int) + across
        weight = (1 - abs(y - row)) * (1 - abs(x - column))
        source = np.ravel_multi_index((row, column), shape, "clip")
        warp += sparse.csr_array((weight, (pixels, source)), warp.shape)
    return warp
