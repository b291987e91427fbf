"""The DAVIS sequences (Perazzi et al., 2016; Pont-Tuset et al., 2017): where they lie, and how
they get there. A sequence's folder appears only once it holds all of its frames or masks.
"""

import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError

from filelock import FileLock

from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import data_folder


@dataclass(frozen=True)
class Archive:
    """The official download."""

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

Advance = Callable[[int], object]
"""A callback that is told of each picture that is copied."""

_FRAMES, _MASKS = "JPEGImages", "Annotations"
_NAME = r"\w[\w-]*"
# Only the groups reach the file system, and none can hold a separator or "..".
_PICTURE = re.compile(rf"(?:.*/)?({_FRAMES}|{_MASKS})/480p/({_NAME})/(\d+\.(?:jpg|png))")


@dataclass(frozen=True)
class Installation:
    """What became of the sequences that a copy of DAVIS held."""

    added: list[str]
    kept: list[str]
    """Sequences that were there already, and were left alone."""


def sequences_folder() -> Path:
    """The folder that holds a folder of frames for each sequence."""
    return _installed(_FRAMES)


def masks_folder() -> Path:
    """The folder that holds each sequence's masks, with each object in a colour of its own."""
    return _installed(_MASKS)


def sequence_path(name: str) -> Path:
    """Where a sequence's frames are, or will be once installed."""
    if name in ("", "..") or Path(name).name != name:
        raise InputError(f"'{name}' is not a DAVIS sequence: write its name, as in davis:camel")
    return sequences_folder() / name


def installed_sequences() -> list[str]:
    """The names of the sequences that have both their frames and their masks."""
    names = [folder.name for folder in _sequences_in(sequences_folder())]
    return [name for name in names if (masks_folder() / name).is_dir()]


def download(replace: bool = False, show_progress: bool = False) -> Installation:
    """Install the official archive."""
    from torch.hub import download_url_to_file

    remedy = "try again, or give your own copy with --from"
    with _workspace() as workspace:
        archive = workspace / "archive.zip"
        try:
            download_url_to_file(ARCHIVE.url, str(archive), ARCHIVE.sha256, show_progress)
        except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
            raise InputError(f"{ARCHIVE.url} cannot be downloaded ({error}): {remedy}") from error
        except RuntimeError as error:
            raise InputError(f"the download fails its checksum: {remedy}") from error
        _unpack(archive, workspace, lambda _: None)
        return _publish(workspace, replace)


def install_copy(source: Path, advance: Advance, replace: bool = False) -> Installation:
    """Install the user's zip or folder of any DAVIS release."""
    if not source.exists():
        raise InputError(f"{source} does not exist: name a DAVIS zip or its unpacked folder")
    with _workspace() as workspace:
        (_copy if source.is_dir() else _unpack)(source, workspace, advance)
        if not _sequences_in(workspace / _FRAMES):
            raise InputError(
                f"{source} holds no JPEGImages/480p/<sequence>/00000.jpg: name a copy of DAVIS "
                "at 480p"
            )
        return _publish(workspace, replace)


def _installed(part: str) -> Path:
    return data_folder() / "DAVIS" / part / "480p"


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


def _unpack(archive: Path, workspace: Path, advance: Advance) -> None:
    try:
        with zipfile.ZipFile(archive) as members:
            for name in members.namelist():
                if match := _PICTURE.fullmatch(name):
                    picture = workspace.joinpath(*match.groups())
                    picture.parent.mkdir(parents=True, exist_ok=True)
                    picture.write_bytes(members.read(name))
                    advance(1)
    # RuntimeError is how zipfile reports a password or an unknown compression.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{archive} is not a readable zip ({error}): fetch it again") from error


def _copy(source: Path, workspace: Path, advance: Advance) -> None:
    # The user may name any level, from the folder above DAVIS down to 480p itself.
    layout = ("DAVIS", _FRAMES, "480p")
    levels = (source.joinpath(*layout[depth:]) for depth in range(len(layout) + 1))
    frames = next(level for level in levels if level.is_dir())
    for part, folder in {_FRAMES: frames, _MASKS: frames / ".." / ".." / _MASKS / "480p"}.items():
        for sequence in _sequences_in(folder):
            (staged := workspace / part / sequence.name).mkdir(parents=True)
            for picture in sequence.glob("[0-9]*.[jp][pn]g"):
                shutil.copyfile(picture, staged / picture.name)
                advance(1)


def _sequences_in(folder: Path) -> list[Path]:
    firsts = sorted(folder.glob("*/00000.[jp][pn]g"))
    return [first.parent for first in firsts if re.fullmatch(_NAME, first.parent.name)]


def _publish(workspace: Path, replace: bool) -> Installation:
    def move(part: str, name: str) -> bool:
        final = _installed(part) / name
        if final.exists() and not replace:
            return False
        if final.exists():
            final.rename(workspace / f".old-{part}-{name}")
        final.parent.mkdir(parents=True, exist_ok=True)
        (workspace / part / name).rename(final)
        return True

    outcome = Installation(added=[], kept=[])
    for frames in _sequences_in(workspace / _FRAMES):
        # The test sets annotate only a first frame, which would pass for a mask that never moves.
        masks = workspace / _MASKS / frames.name
        if len(list(masks.glob("*"))) == len(list(frames.iterdir())):
            move(_MASKS, frames.name)
        (outcome.added if move(_FRAMES, frames.name) else outcome.kept).append(frames.name)
    return outcome
