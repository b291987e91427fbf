"""Text for users: shared phrases and units, and paths cut down so that they name no person."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

GIGABYTE = 10**9
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]+")
# Inline markup, and what would turn an address into a link.
_MARKUP = re.compile(r"[\\`*_|~$<>&\[\]@]|:(?=//)|(?<=www)\.")


def plain(text: str) -> str:
    """The text on one line, without characters that steer a terminal or reverse reading order."""
    return text if text.isprintable() else _UNPRINTABLE.sub(" ", text)


def escape_markdown(text: str) -> str:
    """Escape text so that Markdown shows it as it is, within a line or a table's cell."""
    return _MARKUP.sub(r"\\\g<0>", plain(text))


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 frame" or "1,044 frames"."""
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def describe_shape(shape: Sequence[int]) -> str:
    """A clip's shape (T, H, W, ...) in words, such as "8 frames of 640×480"."""
    count, height, width = shape[:3]
    return f"{counted(count, 'frame')} of {width}×{height}"


def describe_bytes(size: int) -> str:
    """A size in words, such as "335 MB" or "4.3 GB"."""
    return f"{size / GIGABYTE:,.1f} GB" if size >= GIGABYTE else f"{max(1, size / 10**6):.0f} MB"


_ROOT = r"(?:file://|(?<![\w.:/\\~}]))(?:~?/+|[A-Za-z]:[\\/]+|\\{2,}(?=\w[\w.-]+\\))"
# A folder's name may hold spaces, so it runs to the next separator. The path has ended sooner if
# a space comes just before that, or if a quotation or a clause closes on the way.
_FOLDER = r"""(?!\s)(?:[^/\\\n'":]|['":](?=\w))+(?<!\s)(?<![\s(\[][A-Za-z]:)[/\\]+"""
_FOLDERS = re.compile(f"{_ROOT}(?:{_FOLDER})+")


def without_folders(text: str) -> str:
    """Cut each absolute path in a message down to its last part."""
    if (home := Path.home()).name:
        text = re.sub(rf"(?<![\w/]){re.escape(str(home))}(?![\w-])", "/home/~", text)
    return _FOLDERS.sub("", text)


def public_path(path: Path, folder: Path | None) -> str:
    """A path that is safe to publish: relative to `folder` if it lies there, or else its name."""
    if not path.is_absolute():
        return path.as_posix()
    if folder and (root := folder.absolute()).name and path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    return "~" if path == Path.home() else path.name


def public_value(value: Any, folder: Path | None = None) -> Any:
    """A JSON value with `public_path` in place of each path, and no folder left in its text."""
    if isinstance(value, list):
        return [public_value(item, folder) for item in value]
    if isinstance(value, dict):
        return {public_value(k, folder): public_value(v, folder) for k, v in value.items()}
    if not isinstance(value, str):
        return value
    if Path(value).is_absolute():
        value = public_path(Path(value), folder)
    return without_folders(value)
