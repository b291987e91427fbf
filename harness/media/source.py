"""A clip on disk, whatever it is stored as: its size, the limits on that, and its timing."""

from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels

MAX_SIDE, MAX_PIXELS, MAX_FRAMES = 16_384, 202_000_000, 1_000_000
DEFAULT_RATE = 24
_MOST_REORDERED_FRAMES = 16
# Longer pauses in a stream are breaks in its clock, unless its sound goes on through them.
_PAUSE_SECONDS, _MUTE_PAUSE_SECONDS = 1, 10

Span = tuple[int | None, int]
"""A frame's timestamp, if it has one, and its duration, in its track's ticks."""
Size = int | str
"""The side of a square, or a width and a height as in "832x480"."""


def sides(size: Size) -> tuple[int, int]:
    """The height and the width."""
    width, _, height = str(size).partition("x")
    return int(height or width), int(width)


def check_size(path: Path, width: int, height: int) -> None:
    """Refuse frames that are too large."""
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise InputError(
            f"frames of {width}×{height} for {path} are over the limit of {MAX_SIDE} pixels a side "
            f"and {MAX_PIXELS // 10**6} megapixels: use smaller frames"
        )


def check_count(path: Path, count: int) -> None:
    """Refuse a clip that is too long."""
    if count > MAX_FRAMES:
        raise InputError(f"{path} is over the limit of {MAX_FRAMES:,} frames: cut it into parts")


@dataclass(frozen=True)
class Timing:
    """The times of a clip's frames, on one unbroken clock."""

    tick: Fraction = Fraction(1, DEFAULT_RATE)
    """The clock's unit, in seconds. At a constant rate it is one frame's duration."""
    start: Fraction = Fraction(0)
    """The first frame's time on its file's clock, in seconds, which the sound shares."""
    edges: tuple[int, ...] = ()
    """For a variable rate: the ticks from `start` to each frame, and to the end of the last."""
    shifts: tuple[Fraction, ...] = (Fraction(0),)
    """The seconds added to the file's clock in each of the recordings that it joins."""

    @property
    def rate(self) -> Fraction:
        """Mean frames a second."""
        frames_per_tick = Fraction(len(self.edges) - 1, self.edges[-1]) if self.edges else 1
        return (frames_per_tick / self.tick).limit_denominator(100_000)

    def seconds(self, index: int) -> Fraction:
        """The seconds from `start` to a frame. The index after the last gives the clip's end."""
        return (self.edges[index] if self.edges else index) * self.tick


def time_frames(
    spans: Sequence[Span], tick: Fraction, rate: Fraction, heard: Sequence[float] | None
) -> Timing:
    """Time frames so that each recording in a file starts where the one before it ends.

    Args:
        rate: The rate that the file claims, which is used if it fits.
        heard: For a format that can be joined end to end, the sorted times of its sound.
    """
    period = max(1, round(1 / (rate * tick)))

    def is_break(due: int, stamp: int) -> bool:
        if heard is None:  # AVI stamps its frames in decoding order.
            return due - stamp > (_MOST_REORDERED_FRAMES + 1) * period
        pause = float((stamp - due) * tick)
        if pause > (_PAUSE_SECONDS if heard else _MUTE_PAUSE_SECONDS):
            middle = float(stamp * tick) - pause / 2
            return bisect(heard, middle - pause / 10) == bisect(heard, middle + pause / 10)
        return due - stamp > 2 * period

    due = next(stamp - n * period for n, (stamp, _) in enumerate(spans) if stamp is not None)
    stamps, shifts = [], [0]
    for stamp, duration in spans:
        if stamp is not None and is_break(due - shifts[-1], stamp):
            shifts.append(due - stamp)
        stamps.append(due if stamp is None else stamp + shifts[-1])
        due = max(due, stamps[-1] + (duration or period))
    stamps.sort()
    offsets = [stamp - stamps[0] for stamp in (*stamps, stamps[-1] + (spans[-1][1] or period))]
    start, jumps, step = stamps[0] * tick, tuple(tick * s for s in shifts), float(1 / (rate * tick))
    # Matroska rounds times to milliseconds, so even a constant rate is out by up to a tick.
    if all(abs(offset - n * step) <= min(1.5, step / 4) for n, offset in enumerate(offsets)):
        return Timing(1 / rate, start, (), jumps)
    # Muxers refuse two frames at one time.
    return Timing(tick, start, tuple(accumulate(offsets, lambda a, b: max(b, a + 1))), jumps)


@dataclass(frozen=True, kw_only=True)
class Clip(ABC):
    """A video, image or folder of frames that has been checked. It holds no pixels or open file."""

    path: Path
    """The absolute path of the file or folder."""
    width: int
    """The width as displayed: upright, in square pixels."""
    height: int
    count: int
    is_hdr: bool = False
    """The source is PQ or HLG. Its frames are tone-mapped as they are read."""
    has_alpha: bool = False
    has_sound: bool = False
    assumed_matrix: int | None = None
    """The colour matrix that a video is read with, if it declares none."""
    left_out: tuple[str, ...] = ()
    """What the source holds besides its frames and sound, in words, such as "subtitles"."""
    credits: Mapping[str, str] = field(default_factory=dict)
    """The "artist" and the "copyright", which are all the metadata that a copy keeps."""
    dpi: tuple[float, float] | None = None
    timing: Timing = field(default=Timing(), repr=False)

    @property
    def name(self) -> str:
        """The folder's name, or the file's without its extension."""
        return self.path.name if self.path.is_dir() else self.path.stem

    def shape(
        self, limit: int | None = None, size: Size | None = None
    ) -> tuple[int, int, int, int]:
        """The shape of `frames(limit, size)`, stacked."""
        for name, value in (("frames", limit), ("size", size)):
            if isinstance(value, int) and value < 1:
                raise InputError(f"{name} = {value} leaves nothing of {self.path}: use 1 or more")
        height, width = sides(size) if size else (self.height, self.width)
        check_size(self.path, width, height)
        return min(limit or self.count, self.count), height, width, 3

    def frames(
        self,
        limit: int | None = None,
        size: Size | None = None,
        start: int = 0,
        alpha: bool = False,
    ) -> Iterator[Pixels]:
        """Stream up to `limit` (H, W, 3) frames, centre-cropped and resized to `size`.

        What is transparent lies over white, unless `alpha` asks for it as a fourth channel.
        """
        self.shape(limit, size)
        with closing(self._decode(start)) as decoded:
            for stored in islice(decoded, limit):
                pixels = stored if alpha else over_white(stored)
                yield fit(pixels, *sides(size)) if size else np.ascontiguousarray(pixels)

    @abstractmethod
    def _decode(self, start: int) -> Generator[Pixels, None, None]:
        """Yield the frames from `start`, as RGB or RGBA. Raise `InputError` if any is damaged."""


def over_white(frame: Pixels) -> Pixels:
    """An RGB or RGBA frame as it looks on a white page."""
    if frame.shape[2] == 3:
        return frame
    image = Image.fromarray(frame)
    return np.asarray(Image.composite(image, Image.new("RGB", image.size, "white"), image))


def fit(pixels: Pixels, height: int, width: int) -> Pixels:
    """Centre-crop a frame, or each frame of a clip, to the shape given, and resize it."""
    if pixels.ndim == 4:
        return np.stack([fit(frame, height, width) for frame in pixels])
    image = Image.fromarray(pixels)
    return np.array(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))
