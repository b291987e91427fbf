"""What an interrupted `uvcg protect` leaves, so that repeating the command takes it up again."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uvcg.harness.util.files import data_folder, write_atomically


def unfinished_folder() -> Path:
    """It lies outside the benchmark's cache, so that clearing one leaves the other."""
    return data_folder() / "unfinished"


# Not a pydantic model, which would refuse a file name that is not Unicode.
@dataclass
class Notes:
    """What one command has decided and done so far."""

    steps: int
    time: float
    """The limit in seconds that the steps were chosen for."""
    delivered: dict[str, Any]
    """Each finished output's delivery, by its absolute path."""
    partial: str | None = None
    """The hidden file being written, which a killed process leaves behind."""


class Unfinished:
    """One command's notes and finished frames, in a folder that only its user can read."""

    def __init__(self, key: str) -> None:
        self.key, self.folder = key, unfinished_folder() / key[:16]

    def read(self) -> Notes | None:
        """The notes, unless there are none or they are damaged."""
        try:
            return Notes(**json.loads((self.folder / "notes.json").read_bytes()))
        except (OSError, TypeError, ValueError):
            return None

    def write(self, notes: Notes) -> None:
        """Replace the notes. A data folder that is read-only costs only the power to resume."""
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self.folder / "notes.json", json.dumps(vars(notes), default=str))

    def holds_frames(self) -> bool:
        """Whether any protected frames are stored."""
        return any(self.folder.glob("*/*"))

    def is_writable(self) -> bool:
        """Whether `write` has made a folder that frames can go into."""
        return os.access(self.folder, os.W_OK)

    def has_room(self, size: int) -> bool:
        """Whether that many bytes would leave half of the disk's free space, for the output."""
        return 2 * size <= shutil.disk_usage(self.folder).free

    def discard(self) -> None:
        """Delete it all."""
        shutil.rmtree(self.folder, ignore_errors=True)
