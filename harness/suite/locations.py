"""Where the built-in suites and clips lie, how a suite names a clip, and how DAVIS is installed."""

import csv
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from importlib.resources import files
from itertools import zip_longest
from pathlib import Path
from typing import Any
from urllib.error import URLError

from filelock import FileLock

from uvcg.harness.util.errors import InputError, suggest
from uvcg.harness.util.files import data_folder
from uvcg.harness.util.wording import public_path

_FOLDER = Path(str(files("uvcg.suites"))).resolve()


def builtin_suites() -> dict[str, Path]:
    """The file of each suite that ships with the package, by name."""
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"), key=lambda path: path.stem)}


def bundled_footage() -> list[Path]:
    """The clips that ship with the package."""
    return sorted((_FOLDER / "footage").glob("*.mp4"))


def locate(source: str | Path, folder: Path) -> Path:
    """The path of `davis:NAME`, `davis-mask:NAME`, `bundled:NAME` or a path within `folder`."""
    scheme, colon, name = str(source).partition(":")
    match scheme + colon:
        case "davis:":
            return sequence_path(name)
        case "davis-mask:":
            return masks_folder() / sequence_path(name).name
        case "bundled:":
            bundled = {path.stem: path for path in bundled_footage()}
            if name not in bundled:
                raise InputError(f"no bundled clip is called '{name}': {suggest(name, bundled)}")
            return bundled[name]
    return (folder / Path(source).expanduser()).absolute()


def source_of(path: Path, folder: Path) -> str:
    """The name under which `locate` finds a clip, or only its file's name if it lies elsewhere."""
    if path in bundled_footage():
        return f"bundled:{path.stem}"
    if is_davis(path):
        return f"{'davis' if path.parent == sequences_folder() else 'davis-mask'}:{path.name}"
    return public_path(path, folder)


def is_davis(path: Path) -> bool:
    """Whether `uvcg davis` is what installs this clip."""
    return path.parent in (sequences_folder(), masks_folder())


_COLUMNS = ("path", "name", "target", "mask", "frames", "caption", "category")
_PROMPT_COLUMNS = {"prompt": "text", "instruction": "instruction", "kind": "kind"}
_SIDECARS = (".csv", ".db", ".ini", ".json", ".md", ".srt", ".toml", ".txt")


def listed_clips(path: Path) -> list[dict[str, Any]]:
    """The `[[clips]]` tables that a folder of clips or a CSV file stands for.

    Rows that differ only in their prompts are one clip. A target is "auto" unless it is given.
    """
    if path.is_dir():
        found = sorted(each for each in path.glob("[!.]*") if each.suffix.lower() not in _SIDECARS)
        return [{"path": each, "target": "auto"} for each in found]
    clips: dict[str, dict[str, Any]] = {}
    for row in _rows(path):
        prompt = {key: row.pop(column) for column, key in _PROMPT_COLUMNS.items() if column in row}
        clip: dict[str, Any] = {"target": "auto", **row, "prompts": []}
        for key in {"path", "target", "mask"} & row.keys():
            clip[key] = row[key] if row[key] == "auto" else locate(row[key], path.parent)
        # pandas writes whole numbers as 12.0 in a column that has gaps.
        if (frames := row.get("frames", "").removesuffix(".0")).isdecimal():
            clip["frames"] = int(frames)
        clips.setdefault(str(clip), clip)["prompts"] += [prompt] if prompt else []
    return list(clips.values())


def _rows(path: Path) -> Iterator[dict[str, str]]:
    """The filled cells of each row of a CSV file, by column."""
    try:
        lines = path.read_text("utf-8-sig").replace("\xa0", " ").strip().splitlines(True) or [""]
        delimiter = max(",;\t", key=lines[0].count)
        header, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"clips: {path} is no folder, and no CSV in UTF-8 ({error})") from None
    columns, known = [name.strip().lower() for name in header], [*_COLUMNS, *_PROMPT_COLUMNS]
    for column in filter(None, columns):
        if column not in known or columns.count(column) > 1:
            remedy = "keep one" if column in known else suggest(column, known)
            raise InputError(f"the first row of {path.name} has the column '{column}': {remedy}")
    for number, row in enumerate(rows, 2):
        cells = {key: text.strip() for key, text in zip_longest(columns, row, fillvalue="")}
        if cells.get("") or (any(cells.values()) and not cells.get("path")):
            raise InputError(
                f"row {number} of {path.name} has no path, or more cells than there are columns: "
                "fill it in, and put quotes around any text with a comma"
            )
        if any(cells.values()):
            yield {key: text for key, text in cells.items() if text}


@dataclass(frozen=True)
class Archive:
    """The official download of DAVIS (Perazzi et al., 2016; Pont-Tuset et al., 2017)."""

    url: str
    size_bytes: int
    sha256: str
    sequences: int


ARCHIVE = Archive(
    "https://data.vision.ee.ethz.ch/csergi/share/davis/DAVIS-2017-trainval-480p.zip",
    832_766_765,
    "e3d0b5b77c3d031b000a19e0e25e3e2cac65d183755601bc2cf066df1a2aa492",
    90,
)

_FRAMES, _MASKS = "JPEGImages", "Annotations"
_NAME = r"\w[\w-]*"
# Only the groups reach the file system, and none can hold a separator or "..".
_PICTURE = re.compile(rf"(?:.*/)?({_FRAMES}|{_MASKS})/480p/({_NAME})/(\d+\.(?:jpg|png))")


def sequences_folder() -> Path:
    """The folder that holds a folder of frames for each sequence."""
    return data_folder() / "DAVIS" / _FRAMES / "480p"


def masks_folder() -> Path:
    """The folder that holds each sequence's masks, with each object in a colour of its own."""
    return data_folder() / "DAVIS" / _MASKS / "480p"


def sequence_path(name: str) -> Path:
    """Where a sequence's frames are, or will be once installed."""
    if name in ("", "..") or Path(name).name != name:
        raise InputError(f"'{name}' is not a DAVIS sequence: write its name, as in davis:camel")
    return sequences_folder() / name


def installed_sequences() -> list[str]:
    """The names of the sequences that have both their frames and their masks."""
    names = [folder.name for folder in _sequences_in(sequences_folder())]
    return [name for name in names if (masks_folder() / name).is_dir()]


def install_davis(source: Path | None, replace: bool, show_progress: bool) -> dict[str, bool]:
    """Install the user's zip or folder of any release of DAVIS, or else the official archive.

    A sequence's folder appears only once it holds all of its frames or masks.

    Returns:
        For each sequence, whether it was added. Unless `replace`, one that was there is kept.
    """
    if source and not source.exists():
        raise InputError(f"{source} does not exist: name a DAVIS zip or its unpacked folder")
    with _workspace() as workspace:
        source = source or _download(workspace / "archive.zip", show_progress)
        (_copy if source.is_dir() else _unpack)(source, workspace)
        if not (sequences := _sequences_in(workspace / _FRAMES)):
            raise InputError(
                f"{source} holds no JPEGImages/480p/<sequence>/00000.jpg: name a copy of DAVIS "
                "at 480p"
            )
        added = {}
        for frames in sequences:
            # The test sets annotate only a first frame, which would pass for a still mask.
            masks = workspace / _MASKS / frames.name
            if len(list(masks.glob("*"))) == len(list(frames.iterdir())):
                _move(masks, masks_folder(), replace)
            added[frames.name] = _move(frames, sequences_folder(), replace)
        return added


def _download(archive: Path, show_progress: bool) -> Path:
    from torch.hub import download_url_to_file

    remedy = "try again, or give your own copy with --from"
    try:
        download_url_to_file(ARCHIVE.url, str(archive), ARCHIVE.sha256, show_progress)
    except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
        raise InputError(f"{ARCHIVE.url} cannot be downloaded ({error}): {remedy}") from error
    except RuntimeError as error:
        raise InputError(f"the download fails its checksum: {remedy}") from error
    return archive


@contextmanager
def _workspace() -> Iterator[Path]:
    """An empty folder on the data's own disk, so that a rename can move sequences into place."""
    workspace = sequences_folder().with_name(".partial")
    try:
        sequences_folder().mkdir(parents=True, exist_ok=True)
        with FileLock(workspace.with_name(".lock")):
            # A process that was killed has left its own.
            shutil.rmtree(workspace, ignore_errors=True)
            workspace.mkdir()
            try:
                yield workspace
            finally:
                shutil.rmtree(workspace, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"DAVIS cannot be installed ({error}): check access and free space, or set UVCG_DATA "
            "to another folder"
        ) from error


def _unpack(archive: Path, workspace: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as members:
            for name in members.namelist():
                if match := _PICTURE.fullmatch(name):
                    picture = workspace.joinpath(*match.groups())
                    picture.parent.mkdir(parents=True, exist_ok=True)
                    picture.write_bytes(members.read(name))
    # RuntimeError is how zipfile reports a password or an unknown compression.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{archive} is not a readable zip ({error}): fetch it again") from error


def _copy(source: Path, workspace: Path) -> None:
    # The user may name any level, from the folder above DAVIS down to 480p itself.
    layout = ("DAVIS", _FRAMES, "480p")
    levels = (source.joinpath(*layout[depth:]) for depth in range(len(layout) + 1))
    frames = next(level for level in levels if level.is_dir())
    for part, folder in {_FRAMES: frames, _MASKS: frames / ".." / ".." / _MASKS / "480p"}.items():
        for sequence in _sequences_in(folder):
            (staged := workspace / part / sequence.name).mkdir(parents=True)
            for picture in sequence.glob("[0-9]*.[jp][pn]g"):
                shutil.copyfile(picture, staged / picture.name)


def _sequences_in(folder: Path) -> list[Path]:
    firsts = sorted(folder.glob("*/00000.[jp][pn]g"))
    return [first.parent for first in firsts if re.fullmatch(_NAME, first.parent.name)]


def _move(staged: Path, folder: Path, replace: bool) -> bool:
    final = folder / staged.name
    if final.exists():
        if not replace:
            return False
        final.rename(staged.with_name(f".old-{staged.name}"))
    folder.mkdir(parents=True, exist_ok=True)
    staged.rename(final)
    return True
