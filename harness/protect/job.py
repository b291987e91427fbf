"""Protecting one clip into one output, in constant memory and so that it can be resumed.

A protector works on a frame's *view*: the frame shrunk to the size at which an editor sees it.
"""

import math
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

from uvcg.harness.contracts import Protector
from uvcg.harness.media.clip import Clip, open_clip, read_clip
from uvcg.harness.media.source import fit, over_white
from uvcg.harness.media.write import (
    LOSSY_KINDS,
    MOVIE_KINDS,
    open_writer,
    output_kind,
    remove_partial,
    write_clip,
)
from uvcg.harness.models.device import device
from uvcg.harness.protect import DEFAULT_EDIT_SIZE, DEFAULT_SECONDS, DEFAULT_STRENGTH, Notes
from uvcg.harness.run.protection import Journal, ProtectorRun, protected_windows, protection_key
from uvcg.harness.store.cache import lock
from uvcg.harness.store.records import Cost
from uvcg.harness.suite.locations import bundled_footage
from uvcg.harness.suite.methods import ResolvedMethod
from uvcg.harness.suite.schema import DEFAULT_EPSILON, DEFAULTS, check_cut, check_epsilon
from uvcg.harness.suite.specs import MethodSpec
from uvcg.harness.util.errors import InputError, suggest
from uvcg.harness.util.files import digest, file_digest, folder_digest
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.terms import CONTROL_ROLES
from uvcg.harness.util.wording import describe_shape

Tell = Callable[[str | tuple[float, str] | Path], None]
"""Takes a line for the user, progress as (share done, activity), or a hidden file being written."""

METHODS = DEFAULTS["protect"]
TRIAL_FRAMES = 8
_MOST_GROWTH = 2.7
"""At a `strength`, a lossy file may be this many times as large. Sound comes on top."""
_TRIAL_SIDE, _STRIP = 160, 2048
_REACH = 3
"""The sharpening filter's taps on each side of its centre."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """The options of `uvcg protect`, which hold for all of its inputs."""

    protector: str | Protector | None = None
    """By default, one that takes as many steps as fit in `time`."""
    strength: str | None = None
    """How visible it may be: "low", "medium" or "high". A named protector has none by default."""
    epsilon: int | None = None
    """By default that of the `strength`, or else 15."""
    parameters: Mapping[str, Any] | None = None
    """The protector's. A value for `steps` is kept, whatever time it takes."""
    time: float = DEFAULT_SECONDS
    """The seconds that the whole command should fit in."""
    target: str | Path | None = None
    """The target video, for a protector that needs one. By default, one of the bundled clips."""
    frames: int | None = None
    """Keep only this many frames."""
    size: int | None = None
    """Centre-crop to a square of this side."""
    seed: int = 0
    edit_size: int = DEFAULT_EDIT_SIZE
    """The shorter side that editors shrink a larger clip to."""
    with_patterns: bool = True
    """Also measure what plain patterns would give, which takes half as long again."""
    overwrite: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        if self.strength not in (None, *(known := METHODS["strengths"])):
            raise InputError(f"there is no such strength: {suggest(str(self.strength), known)}")
        check_epsilon(self.budget)
        check_cut(self.frames, self.size)
        check_cut(None, self.edit_size)
        if not 0 < self.time < math.inf:
            raise InputError(f"time = {self.time} is out of range: give seconds, such as 300")

    @property
    def preset(self) -> dict[str, Any]:
        """What the strength sets: `epsilon`, and parameters of the default protector."""
        strength = self.strength or (None if self.protector else DEFAULT_STRENGTH)
        return dict(METHODS["strengths"].get(strength, {}))

    @property
    def budget(self) -> int:
        """The ε that holds."""
        return self.preset.get("epsilon", DEFAULT_EPSILON) if self.epsilon is None else self.epsilon

    @property
    def leaves_steps_open(self) -> bool:
        """Whether the steps are to be chosen by the time that they take."""
        return self.protector is None and "steps" not in (self.parameters or {})

    def choose_protector(self, kind: str, steps: int) -> ResolvedMethod[Protector]:
        """The protector for a kind of output. It takes `steps` if they are open."""
        spec = MethodSpec.parse("protector", self.protector or METHODS["protector"], Path.cwd())
        is_default = spec.name == METHODS["protector"]
        defaults = self.preset | {"robust": kind in LOSSY_KINDS} if is_default else {}
        for name in ("epsilon", *(spec.instance.model_fields_set if spec.instance else ())):
            defaults.pop(name, None)
        if self.leaves_steps_open:
            defaults["steps"] = steps
        spec = spec.with_parameters({**defaults, **(self.parameters or {})})
        protector = ResolvedMethod[Protector].resolve(spec)
        if protector.skip_reason:
            raise InputError(f"{protector}: {protector.skip_reason}")
        return protector


class Job:
    """One clip or photo, with the protector and the output that it gets."""

    def __init__(
        self, request: Request, clip: Clip, output: str | Path, protector: ResolvedMethod[Protector]
    ) -> None:
        self.request, self.clip, self.protector = request, clip, protector
        # The output stays as it was typed, since a trailing slash means a folder.
        self.output, self.kind, self.path = output, output_kind(output), Path(output).expanduser()
        self.target = None
        if protector.method.needs_target:
            self.target = open_clip(request.target or _least_like(clip))
        self.count, *self.size = clip.shape(request.frames, request.size)[:3]
        is_aimed = protector.encoder or protector.method.encoder_only
        self.edit_size = request.edit_size if is_aimed else None
        """The views' shorter side. None for a protector with no encoder: it gets whole frames."""
        self.view_size = view_shape(self.size, self.edit_size)
        self.is_control = protector.info.role in CONTROL_ROLES

        contents = [each and _content_digest(each.path) for each in (clip, self.target)]
        inputs = clip.name, contents, protector.method.external_inputs(clip.name)
        cut = request.frames, request.size, request.edit_size, request.leaves_steps_open
        self.settings = digest(inputs, cut, protector.identity, request.budget, request.seed)
        self.notes = Notes(digest(self.path.absolute())[:16])
        self.earlier = (
            self.notes.values if self.notes.values.get("settings") == self.settings else {}
        )
        """The notes that were left for the same input, settings and output."""
        written = self.earlier.get("digest")
        self.is_finished = written and self.path.exists() and _content_digest(self.path) == written
        self.is_begun = self.is_finished or (self.earlier and any(self.notes.folder.glob("*/*")))

    @property
    def is_single_pass(self) -> bool:
        """Whether the protector takes no steps, so that starting again costs little."""
        return self.is_control or getattr(self.protector.method, "steps", None) == 0

    @property
    def journal(self) -> Journal:
        """The protected views that are kept until the output is whole."""
        return Journal(protection_key(self.settings), self.notes.folder)

    @property
    def frames_left(self) -> int:
        """How many frames an interrupted command has not protected yet."""
        return self.count - (self.journal.frames_done() if self.earlier else 0)

    @cached_property
    def trial_view(self) -> Pixels:
        """What the machine is timed on: a view, or on a CPU only its corner.

        It is the last of the trial's frames, so that damage in any of them shows here first.
        """
        (frame,) = deque(islice(self.frames(), TRIAL_FRAMES), maxlen=1)
        view = shrink(frame, self.request.edit_size)
        return view[:_TRIAL_SIDE, :_TRIAL_SIDE] if device().type == "cpu" else view

    def frames(self, alpha: bool = False) -> Iterator[Pixels]:
        """Decode the clip, as it is cut."""
        return self.clip.frames(self.request.frames, self.request.size, alpha=alpha)

    def run(self, frames: Callable[[], Iterable[Pixels]], count: int) -> ProtectorRun:
        """The protector, with all that it needs for these frames."""
        request, target = self.request, None
        if self.target:
            with TemporaryFile() as file:  # A long target would not fit in memory.
                for frame in self.target.frames(count, request.size):
                    file.write(fit(frame, *self.view_size).tobytes())
                target = np.memmap(file, np.uint8, "r").reshape(-1, *self.view_size, 3)
        method, name = self.protector.method, self.clip.name
        return ProtectorRun(method, name, count, frames, target, request.budget, request.seed)

    def write_trial(self, frames: Iterable[Pixels], tell: Tell) -> None:
        """Encode frames as the output would hold them, in a private folder, and keep nothing."""
        with TemporaryDirectory(".partial") as folder:
            tell(Path(folder))
            name = "frames" if self.kind == "folder" else self.path.name
            write_clip(Path(folder, name), frames, self.clip)

    def in_words(self) -> list[str]:
        """What will be done, and whatever the output will not keep."""
        clip, (height, width), done = self.clip, self.size, self.count - self.frames_left
        line = f"{clip.name}: {describe_shape((self.count, *self.size))}, with {self.protector}"
        is_mute = clip.has_sound and self.kind not in MOVIE_KINDS
        left_out = ("sound", *clip.left_out) if is_mute else clip.left_out
        remarks = {
            f"Resuming after frame {done}. To start afresh, delete {self.notes.folder}": done,
            f"Its target is {self.target and self.target.name}.": self.target,
            "This protector does not use --target.": self.request.target and not self.target,
            "It is read as one clip, whose frames become PNG files.": (
                clip.path.is_dir() and self.kind == "folder"
            ),
            "It is HDR, and is tone-mapped to SDR.": clip.is_hdr,
            "Whatever is transparent becomes white.": clip.has_alpha and self.kind in LOSSY_KINDS,
            f"Left out of the output: {', '.join(left_out)}.": left_out,
            "H.264 needs even sides, so the last row or column is repeated.": (
                self.kind in ("mp4", "mov") and (width % 2 or height % 2)
            ),
        }
        return [line, *(f"  {remark}" for remark, applies in remarks.items() if applies)]

    def write(self, tell: Tell) -> None:
        """Protect the frames, write each as soon as it is done, and note the finished output."""
        request, notes = self.request, self.notes
        if self.count > 1 and not self.is_single_pass:
            tell(f"Checking {self.clip.name} for damage.")  # Better now than hours from now.
            deque(self.frames(), maxlen=0)
        tell(f"Protecting and writing {self.output}.")
        most_bytes = round(_MOST_GROWTH * bytes_in(self.clip.path)) if request.preset else None
        # A repeat of the command waits, or it would delete the hidden file that this one writes.
        with (
            lock(notes.folder.name),
            open_writer(self.output, self.clip, request.overwrite, most_bytes) as writer,
        ):
            remove_partial(Path(notes.values.get("partial", "")))  # A killed command leaves it.
            steps = dict(self.protector.method)["steps"] if request.leaves_steps_open else None
            if not self.earlier or self.earlier["steps"] != steps:
                notes.discard()
            tell(writer.partial)
            notes.write(settings=self.settings, partial=str(writer.partial), steps=steps)
            journal = None if self.is_single_pass else self._journal_if_room(tell)
            frames = protect_views(
                self.run(self.frames, self.count),
                self.edit_size,
                journal,
                on_progress=lambda share: tell((share, "protecting")),
                check_inputs=self.protector.require_unchanged,
            )
            keeps_alpha = self.clip.has_alpha and self.kind not in LOSSY_KINDS
            originals = self.frames(alpha=True)
            for frame, cost in frames:  # noqa: B007 (the last cost is the whole clip's)
                writer.write(_with_alpha(frame, next(originals)) if keeps_alpha else frame)
        written = _content_digest(self.path)
        notes.write(digest=written, protector=str(self.protector), cost=cost.model_dump())
        if journal:
            journal.discard()

    def _journal_if_room(self, tell: Tell) -> Journal | None:
        folder, size = self.notes.folder, 3 * self.frames_left * math.prod(self.view_size)
        # The output needs room too.
        if os.access(folder, os.W_OK) and 2 * size <= shutil.disk_usage(folder).free:
            return self.journal
        tell(f"There is no room to keep frames in {folder}: this run cannot resume.")
        return None


def bytes_in(path: Path) -> int:
    """The size of a file, or of a folder of frames."""
    files = path.iterdir() if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def _content_digest(path: Path) -> str:
    return folder_digest(path) if path.is_dir() else file_digest(path)


def _least_like(clip: Clip) -> Path:
    """The bundled clip least like this one. Each has one plain subject, as the paper advises."""
    own = next(clip.frames(1, 32)).astype(float)
    return max(bundled_footage(), key=lambda path: np.square(read_clip(path, 1, 32) - own).mean())


def _with_alpha(protected: Pixels, original: Pixels) -> Pixels:
    """The original with the change that was made to it over white, and with no hidden colour."""
    if original.shape[2] == 3:
        return protected
    colours = (protected.astype(np.int16) - over_white(original) + original[..., :3]).clip(0, 255)
    colours[original[..., 3] == 0] = 255
    return np.dstack([colours.astype(np.uint8), original[..., 3]])


def protect_views(
    run: ProtectorRun, edit_size: int | None, journal: Journal | None = None, **hooks: Any
) -> Iterator[tuple[Pixels, Cost]]:
    """Run `protected_windows` on the views, and yield full-size frames with the cost so far."""
    waiting: deque[tuple[Pixels, Pixels]] = deque()

    def views() -> Iterator[Pixels]:
        for frame in run.frames():
            waiting.append((frame, shrink(frame, edit_size)))
            yield waiting[-1][1]

    for window, cost in protected_windows(replace(run, frames=views), journal, **hooks):
        for protected in window:
            yield enlarge_protection(*waiting.popleft(), protected, run.epsilon), cost


def view_shape(size: Sequence[int], side: float | None) -> tuple[int, int]:
    """The height and width with the shorter shrunk to `side`. Nothing is enlarged."""
    scale = min(1, side / min(size)) if side else 1
    return round(size[0] * scale), round(size[1] * scale)


def shrink(frame: Pixels, side: float | None) -> Pixels:
    """Shrink the shorter side to `side`, as Pillow's bicubic filter does in five times the time."""
    if (size := view_shape(frame.shape[:2], side)) == frame.shape[:2]:
        return frame
    batch = torch.from_numpy(np.require(frame[None], requirements=["C", "W"])).permute(0, 3, 1, 2)
    resized = functional.interpolate(batch, size, mode="bicubic", antialias=True)
    return np.ascontiguousarray(resized[0].permute(1, 2, 0).numpy())


def enlarge_protection(frame: Pixels, view: Pixels, protected_view: Pixels, epsilon: int) -> Pixels:
    """A frame within ε of `frame` that shrinks to as nearly `protected_view` as it can.

    Enlarging a perturbation and shrinking it again blurs it, so it is first sharpened as much.
    """
    if frame.shape == view.shape:
        return protected_view
    # Flat blocks carry more of a loud perturbation, but would show in a faint one.
    how = cv2.INTER_CUBIC if epsilon < DEFAULT_EPSILON else cv2.INTER_AREA
    down, across = (_sharpening(frame.shape[axis], view.shape[axis], how) for axis in (0, 1))
    wanted = protected_view.astype(np.float32) - view
    change = cv2.sepFilter2D(wanted, -1, across, down, borderType=cv2.BORDER_REFLECT)
    (height, width), protected = frame.shape[:2], np.empty_like(frame)
    wide = cv2.resize(change, (width, len(view)), interpolation=how)
    for left in range(0, width, _STRIP):  # All at once would take 2.4 GB for 200 megapixels.
        part = np.s_[:, left : left + _STRIP]
        tall = cv2.resize(wide[part], (wide[part].shape[1], height), interpolation=how)
        protected[part] = cv2.add(frame[part], tall.clip(-epsilon, epsilon), dtype=cv2.CV_8U)
    return protected


@cache
def _sharpening(large: int, small: int, how: int) -> NDArray[np.float64]:
    """The filter that undoes, along one side, the mean blur of enlarging and shrinking."""
    impulses = cv2.resize(np.eye(small, dtype="f"), (large, small), interpolation=how)
    blurred = np.asarray(Image.fromarray(impulses).resize((small, small), Image.Resampling.BICUBIC))
    offsets = range(-_REACH, _REACH + 1)
    blur = [[blurred.trace(row - column) / small for column in offsets] for row in offsets]
    return np.linalg.solve(blur, np.eye(len(offsets))[_REACH])
