"""Pairing a user's files and folders with the outputs that they go to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from uvcg.harness.media.clip import Clip, open_clip, read_clip
from uvcg.harness.media.images import (
    HEIF_SUFFIXES,
    JPEG_SUFFIXES,
    ImageClip,
    is_from_camera,
    is_still,
)
from uvcg.harness.media.write import output_kind
from uvcg.harness.suite.locations import bundled_footage
from uvcg.harness.util.errors import InputError

_PHOTO_SUFFIXES = JPEG_SUFFIXES | HEIF_SUFFIXES
_CAMERA_PREFIXES = ("DJI_", "DSC", "GOPR", "IMG-", "IMG_", "PXL_", "_DSC", "_MG_")
_THUMBNAIL = 32


@dataclass(frozen=True)
class Inputs:
    """The clips to protect, each with its output."""

    pairs: list[tuple[Clip, str | Path]]
    passed_over: list[Path] = field(default_factory=list)
    """The files in the folders that are not protected."""
    is_batch: bool = False
    """Whether the outputs lie in a folder, under their inputs' names."""


def one_input(source: str | Path, output: str | Path) -> Inputs:
    """A video, an image or a folder of frames, which goes to `output` itself."""
    clip = open_clip(source)
    return Inputs([(clip, output)], _unread_files(clip))


def gather_inputs(sources: Sequence[str | Path], output: str | Path) -> Inputs:
    """One clip for `output`, or else photos or several inputs for the folder `output`.

    A single photo whose `output` is a folder keeps its own name there too.
    """
    paths = [Path(source).expanduser().absolute() for source in sources]
    is_folder = output_kind(output) == "folder"
    if len(paths) == 1 and not (is_folder and (is_still(paths[0]) or _holds_photos(paths[0]))):
        return one_input(paths[0], output)
    return many_inputs(paths, output)


def many_inputs(sources: Sequence[str | Path], folder: str | Path) -> Inputs:
    """Photos, videos and folders of either kind, which go into `folder` under their own names."""
    if not sources:
        raise InputError("there is nothing to protect: name a video, a photo or a folder")
    if output_kind(folder) != "folder":
        raise InputError(f"several inputs cannot go to the file {folder}: name a folder/ for them")
    clips: list[Clip] = []
    passed_over: list[Path] = []
    for path in dict.fromkeys(Path(source).expanduser().absolute() for source in sources):
        if _holds_photos(path):
            photos = _images_in(path)
            clips += map(open_clip, photos)
            passed_over += sorted(set(path.iterdir()) - set(photos))
        else:
            clips.append(open_clip(path))
            passed_over += _unread_files(clips[-1])
    outputs = [Path(folder).expanduser() / name for name in _output_names(clips)]
    if clashes := {clip.path.resolve() for clip in clips} & {path.resolve() for path in outputs}:
        raise InputError(
            f"{folder} would overwrite the input {min(clashes)}: choose another folder"
        )
    # The slash keeps a folder of frames with a dot in its name from being taken for a file.
    pairs: list[tuple[Clip, str | Path]] = [
        (clip, f"{output}/" if clip.path.is_dir() else output)
        for clip, output in zip(clips, outputs, strict=True)
    ]
    return Inputs(pairs, passed_over, is_batch=True)


def pick_target(clip: Clip) -> Path:
    """The bundled clip least like this one. Each has one plain subject, as the paper advises."""
    own = next(iter(clip.frames(1, _THUMBNAIL))).astype(float)
    return max(
        bundled_footage(), key=lambda path: np.square(read_clip(path, 1, _THUMBNAIL) - own).mean()
    )


def _images_in(folder: Path) -> list[Path]:
    files = sorted(folder.iterdir())
    return [file for file in files if not file.name.startswith(".") and is_still(file)]


def _unread_files(clip: Clip) -> list[Path]:
    if isinstance(clip, ImageClip) and clip.path.is_dir():
        return sorted(set(clip.path.iterdir()) - set(clip.files))
    return []


def _holds_photos(path: Path) -> bool:
    """Whether it is a folder of images that are not, for the most part, the frames of one clip."""
    if not path.is_dir() or not (images := _images_in(path)):
        return False
    try:
        sequence = open_clip(path)
    except InputError:
        return True
    assert isinstance(sequence, ImageClip)
    first = sequence.files[0]
    # Cameras number their photos too.
    is_photo = first.name.startswith(_CAMERA_PREFIXES) or is_from_camera(first)
    return is_photo or 3 * sequence.count <= 2 * len(images)


def _output_names(clips: Sequence[Clip]) -> list[str]:
    """Where two would get one name, as a.heic and a.jpg would, one keeps its old extension too."""
    # Many file systems ignore case.
    wanted = Counter(f"{clip.name}{_suffix(clip)}".casefold() for clip in clips)
    owners: dict[str, Path] = {}
    names = []
    for clip in clips:
        name = f"{clip.name}{_suffix(clip)}"
        if wanted[name.casefold()] > 1 and name != clip.path.name:
            name = f"{clip.path.name}{_suffix(clip)}"
        if (owner := owners.setdefault(name.casefold(), clip.path)) != clip.path:
            raise InputError(
                f"{owner} and {clip.path} would both be written as {name}: rename one, or protect "
                "them into separate folders"
            )
        names.append(name)
    return names


def _suffix(clip: Clip) -> str:
    """The input's own extension if that can be written, and else the nearest that can."""
    own = clip.path.suffix
    if clip.path.is_dir():
        return ""
    if not isinstance(clip, ImageClip):
        return own if own.lower() in (".mov", ".mp4") else ".mp4"
    if own.lower() in (".jpeg", ".jpg", ".png"):
        return own
    return ".jpg" if own.lower() in _PHOTO_SUFFIXES else ".png"
