"""Protecting and scoring a user's own files.

The command line reads what is defined here without importing PyTorch.
"""

from pathlib import Path

from uvcg.harness.util.files import data_folder

DEFAULT_PROTECTOR = "uvcg-instant"
"""It must have the parameters `steps`, which may be 0, and `robust`."""
UPLOAD_PATTERN = {"shape": "camouflage-wide"}
"""The pattern control's setting that does best after an upload. Its default does in a file."""
DEFAULT_SECONDS = 300
DEFAULT_EDIT_SIZE = 512


def unfinished_folder() -> Path:
    """Where interrupted commands keep their work. Clearing the benchmark's cache leaves it."""
    return data_folder() / "unfinished"
