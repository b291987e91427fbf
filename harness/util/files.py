"""Where files are kept, how they are written safely, and the digests that make cache keys."""

import hashlib
import json
import os
import secrets
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path, user_data_path


def cache_folder() -> Path:
    """The folder for results that can be computed again: `UVCG_CACHE`, or the user's cache."""
    return Path(os.environ.get("UVCG_CACHE") or user_cache_path("uvcg")).expanduser().absolute()


def data_folder() -> Path:
    """The folder for downloaded data sets: `UVCG_DATA`, or the user's. Pruning leaves it alone."""
    return Path(os.environ.get("UVCG_DATA") or user_data_path("uvcg")).expanduser().absolute()


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write all of `content` to `path`. A failure leaves the file as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


_MOST_BYTES_READ = 2 * 10**9


def digest(*values: object) -> str:
    """The SHA-256 of JSON-like values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """A file's SHA-256, remembered for as long as the file is unchanged."""
    status = path.stat()
    return _file_digest(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def folder_digest(folder: Path) -> str:
    """A digest of the names and contents of the files under a folder, except hidden ones.

    A data set would take too long to read, so above 2 GB sizes and times stand in for contents.
    """
    found = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    files = {
        name.as_posix(): path
        for name, path in found.items()
        if not any(part.startswith((".", "__pycache__")) for part in name.parts)
    }
    stamps = {name: (path.stat().st_size, path.stat().st_mtime_ns) for name, path in files.items()}
    if sum(size for size, _ in stamps.values()) > _MOST_BYTES_READ:
        return digest(stamps)
    return digest({name: file_digest(path) for name, path in files.items()})


@cache
def _file_digest(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
