"""The target video that a user's clip is pulled towards, by the protectors that need one."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from uvcg.harness.media.clip import Clip, read_clip
from uvcg.harness.media.source import fit
from uvcg.harness.suite.locations import bundled_footage
from uvcg.harness.util.frames import Pixels

_THUMBNAIL = 32


def pick_target(clip: Clip) -> Path:
    """The bundled clip least like this one. Each has one plain subject, as the paper advises."""
    own = next(iter(clip.frames(1, _THUMBNAIL))).astype(float)
    return max(
        bundled_footage(), key=lambda path: np.square(read_clip(path, 1, _THUMBNAIL) - own).mean()
    )


class _Spool(Sequence[Pixels]):
    """Frames in a file, so that a long target takes no memory and can still be shuffled."""

    def __init__(self, file: IO[bytes], shape: tuple[int, int, int], count: int) -> None:
        self._file, self._shape, self._count = file, shape, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        length = math.prod(self._shape)
        self._file.seek(range(self._count)[index] * length)
        return np.frombuffer(self._file.read(length), np.uint8).reshape(self._shape)


@contextmanager
def spooled(
    target: Clip, limit: int, size: int | None, height: int, width: int
) -> Iterator[Sequence[Pixels]]:
    """Up to `limit` of the target's frames, cropped and resized to the shape given."""
    with TemporaryFile() as file:
        for frame in target.frames(limit, size):
            file.write(fit(frame, height, width).tobytes())
        yield _Spool(file, (height, width, 3), min(limit, target.count))
