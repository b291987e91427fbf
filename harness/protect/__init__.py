"""Protecting and scoring a user's own files. The command line imports this without PyTorch."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from uvcg.harness.util.files import data_folder, write_atomically

DEFAULT_STRENGTH, DEFAULT_SECONDS, DEFAULT_EDIT_SIZE = "medium", 300, 512


def previews_folder() -> Path:
    """Where the pictures of results go. They show the original, so not beside the output."""
    return data_folder() / "previews"


class Notes:
    """What is known of one output until its command ends, in a folder that only its user reads.

    The `values` are a digest of its `settings`, the `steps` chosen and the hidden `partial` file.
    Once it is whole, they include the `digest` of its content, its `protector` and its `cost`.
    """

    def __init__(self, name: str) -> None:
        self.folder = data_folder() / "unfinished" / name
        self.values: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self.values = json.loads((self.folder / "notes.json").read_bytes())

    def write(self, **values: Any) -> None:
        """Add values. A data folder that is read-only costs only the power to resume."""
        self.values |= values
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self.folder / "notes.json", json.dumps(self.values))

    def discard(self) -> None:
        """Delete the notes, with every frame that an unfinished command kept or wrote."""
        from uvcg.harness.media.write import remove_partial

        remove_partial(Path(self.values.get("partial", "")))
        shutil.rmtree(self.folder, ignore_errors=True)
        self.values = {}


def remove_private_frames() -> None:
    """Delete the previews, and the work of every command that is no longer running."""
    from uvcg.harness.store.cache import lock

    shutil.rmtree(previews_folder(), ignore_errors=True)
    for folder in data_folder().glob("unfinished/*"):
        with suppress(TimeoutError), lock(folder.name).acquire(blocking=False):
            Notes(folder.name).discard()
