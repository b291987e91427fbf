"""Writing clips: losslessly as Matroska or PNG, or as H.264 or JPEG that opens anywhere."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from PIL import Image

from uvcg.harness.media.movie import Movie
from uvcg.harness.media.output import (
    MOVIE_KINDS,
    STILL_KINDS,
    check_output,
    is_lossless,
    output_kind,
    staged,
    unwritable,
)
from uvcg.harness.media.source import Clip
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.pixels import Pixels

__all__ = ["Writer", "check_output", "is_lossless", "open_writer", "write_clip"]

DEFAULT_CRF = 18
JPEG_QUALITY, JPEG_SUBSAMPLING = 95, "4:4:4"


class Writer:
    """Takes (H, W, 3) frames one at a time. The first sets the size."""

    def __init__(
        self, output: str | Path, partial: Path, like: Clip | None, crf: int, files: ExitStack
    ) -> None:
        self._output, self._kind, self.partial = output, output_kind(output), partial
        self._like, self._crf, self._files = like, crf, files
        self._movie: Movie | None = None
        self._size: tuple[int, ...] = ()
        self.count = 0

    def write(self, frame: Pixels) -> None:
        """Add the next frame."""
        self._size = self._size or frame.shape[:2]
        if frame.dtype != np.uint8 or frame.shape != (*self._size, 3):
            raise ValueError(
                f"frames must be uint8 {(*self._size, 3)}, not {frame.dtype} {frame.shape}"
            )
        if self._like and self.count == self._like.count:
            raise ValueError(f"{self._like.path} has timing for only {self.count} frames")
        if self._kind in STILL_KINDS and self.count:
            raise InputError(f"{self._output} holds one frame: write to .mkv or a folder/")
        with _reporting_failure(self._output):
            self._store(frame)
        self.count += 1

    def _store(self, frame: Pixels) -> None:
        if self._kind == "png":
            Image.fromarray(frame).save(self.partial, "PNG", compress_level=1)
        elif self._kind == "jpg":
            image = Image.fromarray(frame)
            image.save(self.partial, "JPEG", quality=JPEG_QUALITY, subsampling=JPEG_SUBSAMPLING)
        elif self._kind == "folder":
            self.partial.mkdir(exist_ok=True)
            Image.fromarray(frame).save(self.partial / f"{self.count:05}.png", compress_level=1)
        else:
            self._movie = self._movie or Movie(
                self.partial, self._kind, frame, self._like, self._crf, self._files
            )
            self._movie.write(frame)

    def _finish(self) -> None:
        if not self.count:
            raise ValueError(f"no frame was written to {self._output}")
        if self._movie:
            self._movie.finish()


@contextmanager
def open_writer(
    output: str | Path, like: Clip | None = None, overwrite: bool = False, crf: int = DEFAULT_CRF
) -> Iterator[Writer]:
    """Stream frames to `output`, which appears only if the block ends without an error.

    Args:
        output: `.mkv`, `.png` or a folder, which are exact; or `.mp4`, `.mov` or `.jpg`.
        like: The clip whose timing and sound a video takes. It is never overwritten.
        overwrite: Whether an existing output may be replaced.
        crf: The quality of H.264, from 1 (best) to 51.
    """
    # At 0, x264 switches to a profile that few players decode.
    if not 1 <= crf <= 51:
        raise InputError(f"crf = {crf} is out of range: use 1 to 51")
    source = like.path if like else None
    check_output(output, source, overwrite)
    with ExitStack() as files:
        with _reporting_failure(output):
            partial = files.enter_context(staged(output, source, overwrite))
        writer = Writer(output, partial, like, crf, files)
        yield writer
        with _reporting_failure(output):
            writer._finish()
            files.close()


@contextmanager
def trial_writer(output: str | Path, like: Clip) -> Iterator[Writer]:
    """A writer that fails as the one for `output` would, and keeps nothing."""
    with TemporaryDirectory() as folder, ExitStack() as files:
        writer = Writer(output, Path(folder, "trial"), like, DEFAULT_CRF, files)
        yield writer
        with _reporting_failure(output):
            writer._finish()


def check_timing_and_sound(output: str | Path, like: Clip, frames: int) -> None:
    """Refuse now a clock or a sound that the output cannot hold, by trying tiny frames."""
    if output_kind(output) in MOVIE_KINDS:
        with trial_writer(output, like) as writer:
            for _ in range(frames):
                writer.write(np.zeros((16, 16, 3), np.uint8))


def write_clip(
    output: str | Path, pixels: Pixels, like: Clip | None = None, overwrite: bool = False
) -> None:
    """Write (T, H, W, 3) pixels through `open_writer`."""
    with open_writer(output, like, overwrite) as writer:
        for frame in pixels:
            writer.write(frame)


@contextmanager
def _reporting_failure(output: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(output, error) from error
    except av.FFmpegError as error:
        raise InputError(f"{output} cannot be encoded ({error}): write to a folder/") from error
