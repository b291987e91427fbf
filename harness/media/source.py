"""A clip on disk, whatever it is stored as: its size, the limits on that, and its timing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate, islice
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageOps

from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels

MAX_SIDE = 16_384
MAX_PIXELS = 202_000_000
"""A phone's "200 megapixels" are up to 16,384 by 12,288."""
MAX_FRAMES = 1_000_000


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


DEFAULT_RATE = 24
_SOUND_JITTER = Fraction(1, 20)

Span = tuple[int | None, int]
"""A frame's timestamp, if it has one, and its duration, in its track's ticks."""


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

    @classmethod
    def from_stamps(
        cls, stamps: Sequence[int], last_duration: int, tick: Fraction, rate: Fraction
    ) -> Self:
        """The timing of sorted timestamps. `rate`, which the file claims, is used if it fits."""
        start, period = stamps[0] * tick, 1 / (rate * tick)
        offsets = [stamp - stamps[0] for stamp in stamps]
        offsets.append(offsets[-1] + (last_duration or round(period)))
        # Matroska rounds times to milliseconds, so even a constant rate is out by up to a tick.
        step = float(period)
        slack = min(1.5, step / 4)
        if all(abs(offset - index * step) <= slack for index, offset in enumerate(offsets)):
            return cls(1 / rate, start)
        # Muxers refuse two frames at one time.
        return cls(tick, start, tuple(accumulate(offsets, lambda last, new: max(new, last + 1))))

    @property
    def is_variable(self) -> bool:
        """Whether the frames last for unequal times."""
        return bool(self.edges)

    @property
    def rate(self) -> Fraction:
        """Mean frames a second."""
        frames_per_tick = Fraction(len(self.edges) - 1, self.edges[-1]) if self.edges else 1
        return (frames_per_tick / self.tick).limit_denominator(100_000)

    def seconds(self, index: int) -> Fraction:
        """The seconds from `start` to a frame. The index after the last gives the clip's end."""
        return (self.edges[index] if self.edges else index) * self.tick


def mend_clock(
    spans: Sequence[Span], period: int, is_break: Callable[[int, int], bool]
) -> tuple[list[int], list[int]]:
    """Make each recording in a file start where the one before it ends.

    Args:
        spans: Each frame's span, in the order of decoding. At least one has a timestamp.
        period: The duration of a frame that states none.
        is_break: Says whether a new recording starts, given the expected and actual timestamps.

    Returns:
        Every frame's timestamp, and the ticks that were added in each recording.
    """
    due = next(stamp - n * period for n, (stamp, _) in enumerate(spans) if stamp is not None)
    stamps, shifts = [], [0]
    for stamp, duration in spans:
        if stamp is not None and is_break(due - shifts[-1], stamp):
            shifts.append(due - stamp)
        stamps.append(due if stamp is None else stamp + shifts[-1])
        due = max(due, stamps[-1] + (duration or period))
    return stamps, shifts


class SoundClock:
    """Moves one sound track's packets by the shifts that mended the video's clock."""

    def __init__(self, shifts: Sequence[Fraction]) -> None:
        self._shifts = shifts
        self._due: Fraction | None = None

    def place(self, time: Fraction, duration: Fraction) -> Fraction:
        """The next packet's time on the mended clock, in seconds."""
        lateness = Fraction(0) if self._due is None else time + self._shifts[0] - self._due
        if abs(lateness) > _SOUND_JITTER and len(self._shifts) > 1:
            # A jump forwards may be a mere silence. A jump back is always a new recording.
            errors = [abs(lateness + shift - self._shifts[0]) for shift in self._shifts]
            recording = min(range(lateness < 0, len(errors)), key=errors.__getitem__)
            self._shifts = self._shifts[recording:]
        self._due = time + self._shifts[0] + duration
        return time + self._shifts[0]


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
