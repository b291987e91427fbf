"""Writing a clip whole or not at all: as Matroska or PNG, which are exact, or as H.264 or JPEG."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import av
import numpy as np
from PIL import Image

from uvcg.harness.media.images import CREDIT_TAGS
from uvcg.harness.media.movie import Movie
from uvcg.harness.media.source import Clip
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels

STILL_KINDS, MOVIE_KINDS, LOSSY_KINDS = ("png", "jpg"), ("mkv", "mp4", "mov"), ("jpg", "mp4", "mov")
_JPEG_SETTINGS = ((95, "4:4:4"), (90, "4:2:0"), (85, "4:2:0"), (75, "4:2:0"))
"""Qualities and colour resolutions. The first that fits a limit on the file's size is taken."""
_LONGEST_CREDIT = 8000  # A JPEG holds 64 kB of EXIF.
_FILE_MANAGERS_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def output_kind(output: str | Path) -> str:
    """The format that an output's name asks for. Pass it as typed: a `Path` drops a final slash."""
    path = Path(output).expanduser()
    if str(output).endswith("/") or not path.suffix or os.path.isdir(path):  # noqa: PTH112
        return "folder"
    if (kind := path.suffix[1:].lower().replace("jpeg", "jpg")) in STILL_KINDS + MOVIE_KINDS:
        return kind
    raise InputError(
        f"{output} has an extension that cannot be written: use .mp4, .mov or .jpg to share, "
        f"or .mkv, .png or a folder/ to lose nothing"
    )


def check_output(output: str | Path, source: Path | None, overwrite: bool, frames: int = 1) -> None:
    """Raise `InputError` if `frames` frames could not be written to `output`. Write nothing."""
    kind, path = output_kind(output), _real(output)
    if kind in STILL_KINDS and frames > 1:
        raise InputError(f"{output} holds one frame, not {frames}: write to .mkv or a folder/")
    with _reporting_failure(output):
        if source is not None:
            _check_apart(output, path, source)
        if path.exists():
            _check_replaceable(output, path, kind, overwrite)
        TemporaryFile(dir=next(above for above in path.parents if above.exists())).close()


def remove_partial(partial: Path) -> None:
    """Delete the hidden file or folder of a `Writer`, if it is still there."""
    if partial.suffix == ".partial":
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))


def _hidden_beside(path: Path, suffix: str) -> Path:
    # Shortened, so that a name near the file system's limit still fits.
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.{suffix}")


def _within(inner: Path, outer: Path) -> bool:
    """Whether `inner` is `outer` or lies in it, even by a hard link or in another letter case."""
    lineage = (inner, *inner.parents)
    return outer.exists() and any(path.exists() and path.samefile(outer) for path in lineage)


def _check_apart(output: str | Path, path: Path, source: Path) -> None:
    source = _real(source)
    linked = [_real(f) for f in source.iterdir() if f.is_symlink()] if source.is_dir() else []
    if _within(path, source) or any(_within(file, path) for file in (source, *linked)):
        raise InputError(f"{output} would overwrite or mix with the input: choose another output")


def _is_frame(file: Path) -> bool:
    return bool(re.fullmatch(r"\d+\.png", file.name)) and file.is_file()


def _check_replaceable(output: str | Path, path: Path, kind: str, overwrite: bool) -> None:
    if not (path.is_dir() if kind == "folder" else path.is_file()):
        wanted = "folder" if kind == "folder" else "regular file"
        raise InputError(f"{output} exists and is not a {wanted}: choose another output")
    if kind == "folder":
        held = sorted(file for file in path.iterdir() if file.name not in _FILE_MANAGERS_FILES)
        if other := next((file for file in held if not _is_frame(file)), None):
            raise InputError(
                f"{output} holds {other.name}, which is no frame: choose a new or empty folder"
            )
        if path.is_mount() or path.samefile(Path.cwd()):
            raise InputError(f"{output} is in use and cannot be replaced: name a folder inside it")
        if not held:
            return
    if not overwrite:
        raise InputError(f"{output} exists: pass --overwrite to replace it")
    if not os.access(path, os.W_OK):
        raise InputError(f"{output} is read-only: choose another output")


def _replace_folder(path: Path, partial: Path) -> None:
    """Swap whole folders, so that no moment shows a mixture of old frames and new."""
    old = path.rename(_hidden_beside(path, "replaced"))
    try:
        partial.rename(path)
    except BaseException:
        old.rename(path)
        raise
    for file in list(old.iterdir()):
        if _is_frame(file):
            file.unlink()
        else:
            file.rename(path / file.name)
    shutil.copymode(old, path)
    old.rmdir()


class Writer:
    """An output that takes frames one at a time: RGB (H, W, 3), or RGBA if it is lossless."""

    def __init__(self, output: str | Path, like: Clip | None, most_bytes: int | None) -> None:
        self._output, self._kind = output, output_kind(output)
        self._like, self._most_bytes = like, most_bytes
        self._size: tuple[int, ...] = ()
        self.partial = _hidden_beside(_real(output), "partial")
        self.movie: Movie | None = None
        self.count = 0

    def write(self, frame: Pixels) -> None:
        """Add the next frame. The first sets the size."""
        self._size = self._size or frame.shape[:2]
        if frame.dtype != np.uint8 or frame.shape[:-1] != self._size:
            raise ValueError(f"frames must be uint8 {self._size}, not {frame.dtype} {frame.shape}")
        if self._like and self.count == self._like.count:
            raise ValueError(f"{self._like.path} has timing for only {self.count} frames")
        if self._kind in STILL_KINDS and self.count:
            raise InputError(f"{self._output} holds one frame: write to .mkv or a folder/")
        with _reporting_failure(self._output):
            if self._kind in MOVIE_KINDS:
                settings = self._kind, frame, self._like, self._most_bytes
                self.movie = self.movie or Movie(self.partial, *settings)
                self.movie.write(frame)
            else:
                self._save(Image.fromarray(frame))
        self.count += 1

    def close(self) -> None:
        """Delete whatever was not put in place."""
        if self.movie:
            self.movie.close()
        remove_partial(self.partial)

    def _save(self, image: Image.Image) -> None:
        path, exif = self.partial, Image.Exif()
        if self._kind == "folder":
            path.mkdir(exist_ok=True)
            path /= f"{self.count:05}.png"
        for name, text in self._like.credits.items() if self._like else ():
            exif[CREDIT_TAGS[name][0]] = text[:_LONGEST_CREDIT].encode()
        given = {"exif": exif, "dpi": self._like and self._like.dpi}
        metadata: dict[str, Any] = {key: value for key, value in given.items() if value}
        if self._kind != "jpg":
            image.save(path, "PNG", compress_level=1, **metadata)
            return
        for quality, subsampling in _JPEG_SETTINGS:
            image.save(path, "JPEG", quality=quality, subsampling=subsampling, **metadata)
            if not self._most_bytes or path.stat().st_size <= self._most_bytes:
                return


@contextmanager
def open_writer(
    output: str | Path,
    like: Clip | None = None,
    overwrite: bool = False,
    most_bytes: int | None = None,
) -> Iterator[Writer]:
    """Stream frames to `output`, which appears only if the block ends without an error.

    Args:
        output: `.mkv`, `.png` or a folder, which are exact; or `.mp4`, `.mov` or `.jpg`.
        like: The clip whose timing, sound and credits it takes. It is never overwritten.
        most_bytes: The size that a lossy output gives up some quality to stay within.
    """
    source, path = like.path if like else None, _real(output)
    check_output(output, source, overwrite)
    with _reporting_failure(output):
        path.parent.mkdir(parents=True, exist_ok=True)
    with closing(Writer(output, like, most_bytes)) as writer:
        yield writer
        if not writer.count:
            raise ValueError(f"no frame was written to {output}")
        with _reporting_failure(output):
            if writer.movie:
                writer.movie.finish()
            partial = writer.partial
            for file in partial.iterdir() if partial.is_dir() else [partial]:
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
            # Hours may have passed since the first check.
            check_output(output, source, overwrite)
            if path.is_dir():
                _replace_folder(path, partial)
            else:
                partial.replace(path)


def write_clip(
    output: str | Path, pixels: Iterable[Pixels], like: Clip | None = None, overwrite: bool = False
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
        raise InputError(
            f"{output} cannot be written ({error.strerror}): choose another place"
        ) from error
    except av.FFmpegError as error:
        raise InputError(f"{output} cannot be encoded ({error}): write to a folder/") from error
