"""From a video's stored frames to what a player shows: cropped, in square pixels, and upright."""

import struct
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from av import VideoFrame
from PIL import Image, ImageOps

from uvcg.harness.media.aperture import Rectangle
from uvcg.harness.util.pixels import Pixels


@dataclass(frozen=True)
class View:
    """How frames of one stored size are shown."""

    stored: tuple[int, int]
    """Width and height."""
    aperture: Rectangle
    pixel_aspect: Fraction
    transposed: bool
    step_across: int
    """-1 to mirror, after any transposition."""
    step_down: int

    @classmethod
    def of(cls, frame: VideoFrame, aperture: Rectangle, pixel_aspect: Fraction) -> "View":
        """The view of this frame, turned and mirrored as it asks."""
        # `frame.rotation` cannot tell a mirror image from a half turn.
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        transposed = abs(b) > abs(a)
        across, down = (-1 if entry < 0 else 1 for entry in ((c, b) if transposed else (a, d)))
        return cls((frame.width, frame.height), aperture, pixel_aspect, transposed, across, down)

    @property
    def size(self) -> tuple[int, int]:
        """The displayed width and height."""
        width, height = self._square_size
        return (height, width) if self.transposed else (width, height)

    @property
    def _square_size(self) -> tuple[int, int]:
        return max(1, round(self.aperture.width * self.pixel_aspect)), self.aperture.height

    def show(self, pixels: Pixels, size: tuple[int, int]) -> Pixels:
        """The frame as displayed. In a window of another `size`, it lies between black bars."""
        left, top, width, height = self.aperture
        pixels = pixels[top : top + height, left : left + width]
        if self._square_size != (width, height):
            image = Image.fromarray(pixels).resize(self._square_size, Image.Resampling.BICUBIC)
            pixels = np.array(image)
        if self.transposed:
            pixels = pixels.transpose(1, 0, 2)
        pixels = pixels[:: self.step_down, :: self.step_across]
        if size != self.size:
            pixels = np.array(ImageOps.pad(Image.fromarray(pixels), size))
        return pixels
