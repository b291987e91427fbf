"""Each stage's output, stored under a digest of its inputs.

An item's file holds a checksum, a line of JSON and then the bytes of each tensor. PyTorch is
imported only to read or write one, so that `uvcg cache` starts at once.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from uvcg.harness.util.files import cache_folder, write_atomically
from uvcg.harness.util.frames import Pixels

if TYPE_CHECKING:
    from torch import Tensor

_CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class Item:
    """What is stored under one key."""

    tensors: Mapping[str, "Tensor"] = field(default_factory=dict)
    note: Any = None
    """Anything that JSON can hold."""

    @classmethod
    def of(cls, pixels: Pixels, note: Any = None) -> "Item":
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


def contains(key: str) -> bool:
    """Whether there is an item, sound or not."""
    return _path(key).exists()


def read(key: str, folder: Path | None = None) -> Item | None:
    """The item, unless it is missing or damaged. Its tensors are the only copy in memory."""
    import torch

    try:
        file = _path(key, folder).open("rb")
    except FileNotFoundError:
        return None
    with file:
        if file.read(_CHECKSUM_BYTES) != hashlib.file_digest(file, "sha256").digest():
            return None
        file.seek(_CHECKSUM_BYTES)
        note, layout = json.loads(file.readline())
        tensors = {}
        for name, (dtype, shape) in layout.items():
            tensors[name] = torch.empty(shape, dtype=getattr(torch, dtype))
            file.readinto(_bytes_of(tensors[name]))
    with suppress(FileNotFoundError):
        os.utime(_path(key, folder))  # Pruning drops what was used longest ago.
    return Item(tensors, note)


def write(key: str, item: Item, folder: Path | None = None) -> None:
    """Store an item whole, or not at all."""
    layout = {
        name: (str(tensor.dtype).removeprefix("torch."), tensor.shape)
        for name, tensor in item.tensors.items()
    }
    head = json.dumps([item.note, layout]).encode() + b"\n"
    parts = [_bytes_of(tensor.detach().cpu().contiguous()) for tensor in item.tensors.values()]
    checksum = hashlib.sha256(head)
    for part in parts:
        checksum.update(part)
    # Items hold people's footage, on machines that they may share.
    (folder or stages_folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(_path(key, folder), checksum.digest(), head, *parts)


def remove(key: str, folder: Path | None = None) -> None:
    """Drop an item, if it is there."""
    _path(key, folder).unlink(missing_ok=True)


def lock(key: str) -> FileLock:
    """Held while an item is computed, so that a second process waits instead of repeating it."""
    return FileLock(cache_folder() / "locks" / key)


def fetch(key: str, compute: Callable[[], Item]) -> Item:
    """The item, computed and stored first if need be."""
    if item := read(key):
        return item
    with lock(key):
        if not (item := read(key)):
            write(key, item := compute())
        return item


def files() -> dict[Path, os.stat_result]:
    """The cache's own files, with those that a killed process left half-written."""
    found = {}
    for path in stages_folder().glob("??/*"):
        if re.match(r"\.?[0-9a-f]{64}", path.name):
            with suppress(FileNotFoundError):  # A run may be using the cache meanwhile.
                found[path] = path.stat()
    return found


def prune(keep_bytes: int) -> int:
    """Remove the items used longest ago until the rest fit. Returns how many went."""
    kept = removed = 0
    for path, status in sorted(files().items(), key=lambda file: -file[1].st_mtime):
        kept += status.st_size
        if kept > keep_bytes or not keep_bytes:
            path.unlink(missing_ok=True)
            removed += 1
    return removed


def _bytes_of(tensor: "Tensor") -> memoryview:
    """A contiguous tensor's own memory. NumPy lacks some of its types, such as bfloat16."""
    import torch

    flat = tensor.as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8).numpy().data
