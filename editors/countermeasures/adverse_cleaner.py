"""Adverse Cleaner, by Lvmin Zhang."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy import ndimage
from torch import Tensor

from uvcg.harness.contracts import Countermeasure

Levels = NDArray[np.floating]
"""One frame, shaped (H, W, 3), from 0 to 255."""


class AdverseCleaner(Countermeasure):
    """Smooths with bilateral filters, then restores edges with guided filters.

    The defaults are those of `clean.py` in toyxyz/AdverseCleaner, a copy of Lvmin Zhang's tool. The
    guided filter is our own, because OpenCV has one only in its contrib wheel, which conflicts with
    the plain one. The result is rounded to 8 bits, where the original truncates.
    """

    version = 1
    libraries = ("opencv-python-headless", "scipy")

    bilateral_passes: int = Field(64, ge=0)
    diameter: int = Field(5, ge=3)
    """Of the bilateral filter, in pixels."""
    sigma_colour: float = Field(8.0, gt=0)
    """In levels of 255."""
    sigma_space: float = Field(8.0, gt=0)
    """In pixels."""
    guided_passes: int = Field(4, ge=0)
    """Each is guided by the input, so it can bring some of the perturbation back."""
    radius: int = Field(4, ge=1)
    """Of the guided filter, in pixels."""
    regulariser: float = Field(16.0, gt=0)
    """The variance, in squared levels, below which the guide's detail is smoothed away."""

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        levels = (255 * frames).permute(0, 2, 3, 1).contiguous().numpy(force=True)
        cleaned = torch.from_numpy(np.stack([self._clean(frame) for frame in levels]))
        return (cleaned.permute(0, 3, 1, 2) / 255).clamp(0, 1)

    def _clean(self, frame: Levels) -> Levels:
        smooth = frame
        for _ in range(self.bilateral_passes):
            filtered = cv2.bilateralFilter(
                smooth, self.diameter, self.sigma_colour, self.sigma_space
            )
            smooth = np.asarray(filtered, np.float32)
        return guided_filter(frame, smooth, self.radius, self.regulariser, self.guided_passes)


def guided_filter(
    guide: Levels, image: Levels, radius: int, regulariser: float, passes: int = 1
) -> Levels:
    """He, Sun and Tang's filter with a colour guide, which OpenCV has only in its contrib build.

    Around each pixel, it fits the image as an affine function of the guide's three channels.
    """

    def mean(values: Levels) -> Levels:
        local: Levels = ndimage.uniform_filter(values, 2 * radius + 1, axes=(0, 1))
        return local

    # Colours are rows, so that matrix products do the algebra for every pixel at once.
    guide, image = (array.astype(np.float64)[:, :, None] for array in (guide, image))
    guide_mean = mean(guide)
    inverse = np.linalg.inv(
        mean(guide.mT * guide) - guide_mean.mT * guide_mean + regulariser * np.eye(3)
    )
    for _ in range(passes):
        image_mean = mean(image)
        slope = inverse @ (mean(guide.mT * image) - guide_mean.mT * image_mean)
        image = guide @ mean(slope) + mean(image_mean - guide_mean @ slope)
    return image[:, :, 0].astype(np.float32)
