"""Where a clip may be written, and how it gets there whole or not at all."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from uvcg.harness.util.errors import InputError

Kind = Literal["folder", "png", "jpg", "mkv", "mp4", "mov"]
_KINDS: dict[str, Kind] = {
    ".png": "png",
    ".jpg": "jpg",
    ".jpeg": "jpg",
    ".mkv": "mkv",
    ".mp4": "mp4",
    ".mov": "mov",
}
STILL_KINDS, H264_KINDS = ("png", "jpg"), ("mp4", "mov")
MOVIE_KINDS = ("mkv", *H264_KINDS)
_FILE_MANAGERS_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def output_kind(output: str | Path) -> Kind:
    """A `Path` has lost its trailing slash, so pass what the user typed."""
    path = Path(output).expanduser()
    if str(output).endswith(("/", os.sep)) or not path.suffix or os.path.isdir(path):  # noqa: PTH112
        return "folder"
    if kind := _KINDS.get(path.suffix.lower()):
        return kind
    raise InputError(
        f"{output} has an extension that cannot be written: use .mp4, .mov or .jpg to share, "
        f"or .mkv, .png or a folder/ to lose nothing"
    )


def is_lossless(output: str | Path) -> bool:
    """Whether the output's format keeps every pixel exactly."""
    return output_kind(output) not in ("jpg", "mp4", "mov")


def check_output(output: str | Path, source: Path | None, overwrite: bool, frames: int = 1) -> None:
    """Refuse now whatever would stop `frames` frames from being written. It changes nothing."""
    kind, path = output_kind(output), _real(output)
    if kind in STILL_KINDS and frames > 1:
        raise InputError(f"{output} holds one frame, not {frames}: write to .mkv or a folder/")
    try:
        if source is not None:
            _check_apart(output, path, source)
        if path.exists():
            _check_replaceable(output, path, kind, overwrite)
        with tempfile.TemporaryFile(dir=next(above for above in path.parents if above.exists())):
            pass
    except OSError as error:
        raise unwritable(output, error) from error


def unwritable(output: str | Path, error: OSError) -> InputError:
    """The error for an output that the system refused."""
    return InputError(f"{output} cannot be written ({error.strerror}): choose another place")


@contextmanager
def staged(output: str | Path, source: Path | None, overwrite: bool) -> Iterator[Path]:
    """A hidden path beside the output, which takes its place if the block ends well."""
    path = _real(output)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _hidden_beside(path, "partial")
    try:
        yield partial
        for file in partial.iterdir() if partial.is_dir() else [partial]:
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        # Hours may have passed since the first check.
        check_output(output, source, overwrite)
        if path.is_dir():
            _replace_folder(path, partial)
        else:
            partial.replace(path)
    finally:
        remove_partial(partial)


def remove_partial(partial: Path) -> None:
    """Delete the hidden file or folder that `staged` gave, if it is still there."""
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
    """By identity, which sees through hard links and case-blind file systems."""
    lineage = (inner, *inner.parents)
    return outer.exists() and any(path.exists() and path.samefile(outer) for path in lineage)


def _check_apart(output: str | Path, path: Path, source: Path) -> None:
    source = _real(source)
    linked = [_real(f) for f in source.iterdir() if f.is_symlink()] if source.is_dir() else []
    if _within(path, source) or any(_within(file, path) for file in (source, *linked)):
        raise InputError(f"{output} would overwrite or mix with the input: choose another output")


def _is_frame(file: Path) -> bool:
    return bool(re.fullmatch(r"\d+\.png", file.name)) and file.is_file()


def _check_replaceable(output: str | Path, path: Path, kind: Kind, overwrite: bool) -> None:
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
