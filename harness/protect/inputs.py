"""Pairing a user's files and folders with the outputs that they go to."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uvcg.harness.media.clip import Clip, open_clip
from uvcg.harness.media.images import PHOTO_SUFFIXES, ImageClip, is_still
from uvcg.harness.media.write import output_kind
from uvcg.harness.util.errors import InputError

_VIDEO_SUFFIX = r"\.(3gp|asf|avi|dv|flv|gif|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|mxf|ogv|ts|vob|webm|wmv)"


@dataclass(frozen=True)
class Inputs:
    """The clips to protect, each with its output."""

    pairs: list[tuple[Clip, str | Path]] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    """What the folders hold that is neither a picture nor a video."""
    failed: dict[Path, str] = field(default_factory=dict)
    """The files of a batch that cannot be read, each with the reason."""
    is_batch: bool = False
    """Whether the outputs lie in a folder, under their inputs' names."""

    def attempt(self, clip: Clip, action: Callable[..., Any], *arguments: object) -> Any:
        """What an action returns, or None for a bad clip of a batch, whose others go on."""
        try:
            return None if clip.path in self.failed else action(*arguments)
        except InputError as error:
            if not self.is_batch:
                raise
            self.failed[clip.path] = str(error)


def one_input(source: str | Path, output: str | Path) -> Inputs:
    """A video, an image or a folder of frames, which goes to `output` itself."""
    clip, unread = open_clip(source), []
    if isinstance(clip, ImageClip) and clip.path.is_dir():
        unread = sorted(set(_visible(clip.path)) - set(clip.files))
    return Inputs([(clip, output)], unread)


def gather_inputs(sources: Sequence[str | Path], output: str | Path) -> Inputs:
    """One clip for `output`, or else photos, folders or several inputs for the folder `output`."""
    if len(sources) > 1:
        return many_inputs(sources, output)
    path = Path(sources[0]).expanduser()
    is_album = is_still(path) or (path.is_dir() and not _holds_frames(path))
    if is_album and output_kind(output) == "folder":
        return many_inputs(sources, output)
    return one_input(path, output)


def many_inputs(sources: Sequence[str | Path], folder: str | Path) -> Inputs:
    """Photos, videos and all that folders hold, which go into `folder` under their own names."""
    if output_kind(folder) != "folder":
        raise InputError(f"several inputs cannot go to the file {folder}: name a folder/ for them")
    inputs, folder = Inputs(is_batch=True), Path(folder).expanduser()
    places: dict[Path, Path] = {}
    for source in (Path(each).expanduser().absolute() for each in sources):
        if not source.exists():
            raise InputError(f"{source} does not exist: name a video, a photo or a folder")
        for path in _search(source, folder, inputs) if source.is_dir() else [source]:
            places[path] = folder if path == source else folder / path.parent.relative_to(source)
    if not places and not inputs.failed:
        raise InputError("there is nothing to protect: name a video, a photo or a folder of them")
    wanted = []
    for path, place in places.items():
        try:
            wanted.append((clip := open_clip(path), place / f"{clip.name}{_suffix(clip)}"))
        except InputError as error:
            inputs.failed[path] = str(error)

    # Many file systems ignore case.
    rivals = Counter(str(output).casefold() for _, output in wanted)
    owners, originals = dict[str, Path](), {path.resolve() for path in places}
    for clip, output in wanted:
        if rivals[str(output).casefold()] > 1 and output.name != clip.path.name:
            output = output.with_stem(clip.path.name)  # a.heic beside a.jpg becomes a.heic.jpg.
        if (owner := owners.setdefault(str(output).casefold(), clip.path)) != clip.path:
            raise InputError(f"{owner} and {clip.path} would both be written as {output.name}")
        if output.resolve() in originals:
            raise InputError(f"{folder} would overwrite the input {output}: choose another folder")
        # The slash keeps a folder of frames with a dot in its name from being taken for a file.
        inputs.pairs.append((clip, f"{output}/" if clip.path.is_dir() else output))
    return inputs


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _search(folder: Path, output: Path, inputs: Inputs) -> Iterator[Path]:
    """The pictures and videos under a folder, without following links or entering the output."""
    try:
        if _holds_frames(folder):
            yield folder
            return
        for path in _visible(folder):
            if path.is_dir() and not path.is_symlink() and path.resolve() != output.resolve():
                yield from _search(path, output, inputs)
            elif is_still(path) or re.fullmatch(_VIDEO_SUFFIX, path.suffix.lower()):
                yield path
            else:
                inputs.passed_over.append(path)
    except OSError as error:
        inputs.failed[folder] = f"{folder} cannot be read ({error.strerror})"


def _holds_frames(folder: Path) -> bool:
    """Whether it holds only 00000.png, 00001.png and so on, which no one calls their photos."""
    files = _visible(folder)
    return len(files) > 1 and all(re.fullmatch(r"0\d{4,}", f.stem) and is_still(f) for f in files)


def _suffix(clip: Clip) -> str:
    """The input's own extension if that can be written, and else the nearest that can."""
    own = clip.path.suffix
    if clip.path.is_dir():
        return ""
    if not isinstance(clip, ImageClip):
        return own if own.lower() in (".mov", ".mp4") else ".mp4"
    if own.lower() in (".jpeg", ".jpg", ".png"):
        return own
    return ".jpg" if own.lower() in PHOTO_SUFFIXES and not clip.has_alpha else ".png"
