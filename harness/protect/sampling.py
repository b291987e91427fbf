"""Which frames of a clip are measured, and how much of each, where all would take too long."""

import math
from dataclasses import dataclass

import numpy as np

from uvcg.harness.util.frames import Pixels

EXCERPT_FRAMES = 4
"""A frame is uploaded among its neighbours, since a codec treats a lone frame far better."""
SMALLEST_SIDE = 96
# The originals of the sample wait in memory while the output is written.
_MOST_BYTES = 200 << 20
_FEWEST_EXCERPTS = 3
_PATCH_SIDE = 96
"""Seams count as content that is not erased, so smaller patches would understate the figure."""
_GRID = 8


@dataclass(frozen=True)
class Sampling:
    """The part of a clip that is measured."""

    excerpts: tuple[range, ...]
    """Stretches of consecutive frames, in order."""
    side: int
    """Each frame's view is cut down to a `mosaic` of this side."""
    is_whole: bool = False
    """Whether one excerpt holds the clip, and all its frames are scored."""

    @property
    def indices(self) -> set[int]:
        """The frames of all the excerpts."""
        return {index for excerpt in self.excerpts for index in excerpt}

    def scored(self, number: int) -> range:
        """The positions that are scored in that excerpt. Not the first, which is a keyframe."""
        length = len(self.excerpts[number])
        if self.is_whole:
            return range(length)
        position = length - 1 - number % max(1, length - 1)
        return range(position, position + 1)


def choose_sample(
    shape: tuple[int, int, int], view_size: tuple[int, int], pixels: float, most_excerpts: int
) -> Sampling:
    """As much of a clip as about `pixels` of its views allow, and never nothing."""
    count, frame_bytes, view_pixels = shape[0], 3 * math.prod(shape[1:]), math.prod(view_size)
    length = min(EXCERPT_FRAMES, count)
    is_affordable = count * view_pixels <= max(pixels, SMALLEST_SIDE**2)
    if is_affordable and (count == 1 or count * frame_bytes <= _MOST_BYTES):
        return Sampling((range(count),), max(view_size), is_whole=True)
    number = max(min(_FEWEST_EXCERPTS, pixels // SMALLEST_SIDE**2), pixels // view_pixels)
    number = min(number, most_excerpts, count // length, _MOST_BYTES // (length * frame_bytes))
    number = max(1, int(number))
    side = max(SMALLEST_SIDE, math.isqrt(int(pixels / number)))
    side -= side % (_GRID * _band_count(side))
    starts = (int((n + 0.5) * count / number - length / 2) for n in range(number))
    excerpts = tuple(range(start, start + length) for start in starts)
    return Sampling(excerpts, max(view_size) if pixels / number >= view_pixels else side)


def mosaic(frame: Pixels, side: int, seed: int) -> Pixels:
    """Patches from all over a frame, joined unscaled into one of at most `side` pixels a side.

    A single crop would lack the contrast between the frame's regions, which is the hardest
    content to erase, and so could score twice what the frame does.
    """
    places = np.random.default_rng(seed).random(2)
    rows, columns = (_bands(frame.shape[axis], side, places[axis]) for axis in (0, 1))
    return frame[np.ix_(rows, columns)]


def _bands(length: int, side: int, place: float) -> list[int]:
    """`side` of `length` positions, in evenly spaced bands that start on the encoder's grid."""
    if length <= side:
        return list(range(length))
    number = _band_count(side)
    width, stride = side // number, length // number
    starts = (int(n * stride + place * (stride - width)) // _GRID * _GRID for n in range(number))
    return [start + offset for start in starts for offset in range(width)]


def _band_count(side: int) -> int:
    return max(2, side // _PATCH_SIDE)
