"""A clip on disk, whatever it is stored as."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from uvcg.harness.media.limits import check_size
from uvcg.harness.media.timing import Timing
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.pixels import Pixels


@dataclass(frozen=True, kw_only=True)
class Clip(ABC):
    """Holds no pixels and no open file."""

    path: Path
    """Absolute."""
    width: int
    """As displayed: upright, in square pixels."""
    height: int
    count: int
    is_hdr: bool = False
    """The source is PQ or HLG. Its frames are tone-mapped as they are read."""
    has_sound: bool = False
    was_decoded: bool = False
    """Counting its frames took decoding them all, so none is damaged."""
    assumed_matrix: int | None = None
    """The colour matrix that a video is read with, if it declares none."""
    left_out: tuple[str, ...] = ()
    """What the source holds besides its frames and sound, in words, such as "subtitles"."""
    timing: Timing = field(default=Timing(), repr=False)

    @property
    def name(self) -> str:
        """The folder's name, or the file's without its extension."""
        return self.path.name if self.path.is_dir() else self.path.stem

    def shape(self, limit: int | None = None, size: int | None = None) -> tuple[int, int, int, int]:
        """The shape of `frames(limit, size)`, stacked."""
        for name, value in (("frames", limit), ("size", size)):
            if value is not None and value < 1:
                raise InputError(f"{name} = {value} leaves nothing of {self.path}: use 1 or more")
        width, height = size or self.width, size or self.height
        check_size(self.path, width, height)
        return min(limit or self.count, self.count), height, width, 3

    def frames(self, limit: int | None = None, size: int | None = None) -> Iterator[Pixels]:
        """Stream up to `limit` (H, W, 3) frames, centre-cropped and resized to `size` square."""
        self.shape(limit, size)
        with closing(self._decode(range(self.count))) as decoded:
            for pixels in islice(decoded, limit):
                yield fit(pixels, size, size) if size else np.ascontiguousarray(pixels)

    def pick(self, indices: Collection[int]) -> Iterator[Pixels]:
        """Stream only the frames with these indices, in the clip's order."""
        with closing(self._decode(indices)) as decoded:
            yield from islice(decoded, len(indices))

    @abstractmethod
    def _decode(self, wanted: Container[int]) -> Generator[Pixels, None, None]:
        """Those wanted of exactly `count` frames of `width` by `height`, or an `InputError`."""


def fit(pixels: Pixels, height: int, width: int) -> Pixels:
    """Centre-crop a frame, or each frame of a clip, to the shape given, and resize it."""
    if pixels.ndim == 4:
        return np.stack([fit(frame, height, width) for frame in pixels])
    image = Image.fromarray(pixels)
    return np.array(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))
