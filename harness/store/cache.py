"""Each stage's output, stored under a digest of its inputs.

An item is a safetensors file, with its note and a checksum in the metadata. PyTorch is imported
only to read or write one, so that `uvcg cache` starts at once.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from safetensors import SafetensorError, safe_open

from uvcg.harness.util.files import cache_folder, write_atomically
from uvcg.harness.util.frames import Pixels

if TYPE_CHECKING:
    from torch import Tensor

PROTECTION = "-protection"
"""What follows the digest in a protection's key."""
SMALL_EDIT_BYTES = 10**6
"""A protected clip's edit that is larger than this leaves the cache once it is scored."""


@dataclass(frozen=True)
class CacheItem:
    """The tensors and the note that are stored under one key."""

    tensors: Mapping[str, "Tensor"] = field(default_factory=dict)
    note: Any = None
    """Anything that JSON can hold."""
    key: str = ""
    """Set by `fetch`."""

    @classmethod
    def of(cls, pixels: Pixels, note: Any = None) -> "CacheItem":
        """An item that holds a clip."""
        import torch

        return cls({"pixels": torch.from_numpy(pixels)}, note)

    @property
    def pixels(self) -> Pixels:
        """The clip that `of` was given."""
        return self.tensors["pixels"].numpy()


def stages_folder() -> Path:
    """Where items go, unless a caller names another folder."""
    return cache_folder() / "stages"


def _path(key: str, folder: Path | None = None) -> Path:
    return (folder or stages_folder()) / key[:2] / key


def read(key: str, folder: Path | None = None) -> CacheItem | None:
    """The item under a key, unless it is missing or damaged."""
    try:
        with safe_open(_path(key, folder), "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            # Copies, so that they outlive a file that is pruned.
            tensors = {name: file.get_tensor(name).clone() for name in names}
        os.utime(_path(key, folder))  # Pruning drops what was used longest ago.
    except (FileNotFoundError, SafetensorError):
        return None
    note = metadata.get("note", "")
    is_sound = metadata.get("checksum") == _checksum(tensors, note)
    return CacheItem(tensors, json.loads(note)) if is_sound else None


def write(key: str, item: CacheItem, folder: Path | None = None) -> None:
    """Store an item whole, or not at all."""
    import torch
    from safetensors.torch import save

    # Copies, since safetensors refuses tensors that share memory.
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in item.tensors.items()
    }
    note = json.dumps(item.note)
    content = save(tensors, {"note": note, "checksum": _checksum(tensors, note)})
    # Items hold people's footage, on machines that they may share.
    (folder or stages_folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(_path(key, folder), content)


def remove(key: str, folder: Path | None = None) -> None:
    """Drop an item, if it is there."""
    _path(key, folder).unlink(missing_ok=True)


def lock(key: str) -> FileLock:
    """The lock to hold while computing an item, so that a second process waits for the result."""
    return FileLock(cache_folder() / "locks" / key)


def fetch(key: str, compute: Callable[[], CacheItem], needs_note: bool = False) -> CacheItem:
    """The item under a key. It is computed and stored if it is absent, or lacks a needed note."""

    def stored() -> CacheItem | None:
        item = read(key)
        return item if item and (item.note or not needs_note) else None

    if not (item := stored()):
        with lock(key):
            if not (item := stored()):
                write(key, item := compute())
    return replace(item, key=key)


def files() -> dict[Path, os.stat_result]:
    """The cache's own files, with those that a killed process left half-written."""
    found = {}
    for path in stages_folder().glob("??/*"):
        if re.match(r"\.?[0-9a-f]{64}", path.name):
            with suppress(FileNotFoundError):  # A run may be using the cache meanwhile.
                found[path] = path.stat()
    return found


def prune(keep_bytes: int) -> int:
    """Remove the items used longest ago, and protections last, until the rest fit.

    Returns:
        How many went.
    """
    kept = removed = 0
    by_worth = sorted(files().items(), key=lambda f: (PROTECTION not in f[0].name, -f[1].st_mtime))
    for path, status in by_worth:
        kept += status.st_size
        if kept > keep_bytes or not keep_bytes:
            path.unlink(missing_ok=True)
            removed += 1
    return removed


def _checksum(tensors: Mapping[str, "Tensor"], note: str) -> str:
    from safetensors.torch import save

    return hashlib.sha256(save(dict(tensors), {"note": note})).hexdigest()
