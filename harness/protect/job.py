"""Protecting one clip into one output, in constant memory and so that it can be resumed.

A protector works on a frame's *view*: the frame shrunk to the size at which an editor sees it.
"""

import json
import math
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, cast

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

from uvcg.harness.contracts import Protector
from uvcg.harness.media.clip import Clip, open_clip
from uvcg.harness.media.source import fit
from uvcg.harness.media.write import (
    H264_KINDS,
    MOVIE_KINDS,
    check_output,
    open_writer,
    output_kind,
    remove_partial,
    write_trial,
)
from uvcg.harness.models.vae import DEFAULT_VAE
from uvcg.harness.protect import (
    DEFAULT_EDIT_SIZE,
    DEFAULT_PROTECTOR,
    DEFAULT_SECONDS,
    unfinished_folder,
)
from uvcg.harness.protect.inputs import pick_target
from uvcg.harness.run.protection import (
    Journal,
    ProtectorRun,
    protected_windows,
    protection_key,
)
from uvcg.harness.store.records import Cost
from uvcg.harness.suite.methods import MethodSpec, ResolvedMethod
from uvcg.harness.suite.schema import DEFAULT_EPSILON, check_cut, check_epsilon
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import digest, file_digest, folder_digest, write_atomically
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.terms import CONTROL_ROLES
from uvcg.harness.util.wording import describe_shape

Tell = Callable[[str | tuple[float, str] | Path], None]
"""Takes a line for the user, progress as (share done, activity), or a hidden file being written."""

_REACH = 3
"""The sharpening filter's taps on each side of its centre."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """The options of `uvcg protect`, which hold for all of its inputs."""

    protector: str | Protector | None = None
    """By default, `DEFAULT_PROTECTOR` takes as many steps as fit in `time`."""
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
    epsilon: int = DEFAULT_EPSILON
    seed: int = 0
    edit_size: int = DEFAULT_EDIT_SIZE
    """The shorter side that editors shrink a larger clip to."""
    overwrite: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "epsilon", check_epsilon(self.epsilon))
        check_cut(self.frames, self.size)
        check_cut(None, self.edit_size)
        if not 0 < self.time < math.inf:
            raise InputError(f"time = {self.time} is out of range: give seconds, such as 300")

    @property
    def leaves_steps_open(self) -> bool:
        """Whether the steps are to be chosen by the time that they take."""
        return self.protector is None and "steps" not in (self.parameters or {})

    def choose_protector(self, lossless: bool, steps: int) -> ResolvedMethod[Protector]:
        """The protector for a lossless or a lossy output. It takes `steps` if they are open."""
        spec = MethodSpec.parse("protector", self.protector or DEFAULT_PROTECTOR, Path.cwd())
        defaults: dict[str, Any] = {"steps": steps} if self.leaves_steps_open else {}
        already_set = spec.instance.model_fields_set if spec.instance else set()
        if spec.name == DEFAULT_PROTECTOR and "robust" not in already_set:
            defaults["robust"] = not lossless
        spec = spec.with_parameters({**defaults, **(self.parameters or {})})
        protector = ResolvedMethod[Protector].resolve(spec)
        if protector.skip_reason:
            raise InputError(f"{protector}: {protector.skip_reason}")
        return protector


class Notes:
    """What is known of one output until its command ends, in a folder that only its user reads.

    The `values` are the `steps` chosen and the hidden `partial` file. Once the output is whole,
    they include the `digest` of its content, its `protector` and its `cost`.
    """

    def __init__(self, key: str) -> None:
        self.folder = unfinished_folder() / key[:16]
        self.values: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self.values = json.loads((self.folder / "notes.json").read_bytes())

    def write(self, **values: Any) -> None:
        """Add values. A data folder that is read-only costs only the power to resume."""
        self.values |= values
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self.folder / "notes.json", json.dumps(self.values))

    @property
    def hold_work(self) -> bool:
        """Whether the output, or any of its frames, was finished."""
        return bool(self.values) and ("digest" in self.values or any(self.folder.glob("*/*")))


class Job:
    """One clip or photo, with the protector and the output that it gets."""

    def __init__(
        self, request: Request, clip: Clip, output: str | Path, protector: ResolvedMethod[Protector]
    ) -> None:
        self.request, self.clip, self.protector = request, clip, protector
        self.output = output
        """As it was typed, since a trailing slash means a folder."""
        self.target = None
        if protector.method.needs_target:
            self.target = open_clip(request.target or pick_target(clip))
        self.shape = clip.shape(request.frames, request.size)[:3]
        """The frame count, height and width of the output."""
        is_aimed = protector.encoder or protector.method.encoder_only
        self.edit_size = request.edit_size if is_aimed else None
        """The views' shorter side. None for a protector with no encoder: it gets whole frames."""
        self.view_size = view_shape(*self.shape[1:], self.edit_size)
        """The height and width of the frames that the protector gets."""
        is_control = protector.info.role in CONTROL_ROLES
        self.judge = None if is_control else (self.edit_size and protector.model) or DEFAULT_VAE
        """The model whose encoder measures the result. A control has none."""

        contents = [each and _content_digest(each.path) for each in (clip, self.target)]
        inputs = clip.name, contents, protector.method.external_inputs(clip.name)
        cut = request.frames, request.size, request.edit_size
        settings = protector.identity, request.leaves_steps_open, request.epsilon, request.seed
        self.notes = Notes(digest(inputs, cut, settings, Path(output).expanduser().absolute()))
        """They include any that were left for the same input, settings and output."""

    @property
    def is_single_pass(self) -> bool:
        """Whether the protector takes no steps, so that starting again costs little."""
        return self.judge is None or getattr(self.protector.method, "steps", None) == 0

    @property
    def is_finished(self) -> bool:
        """Whether the output still holds exactly what these settings wrote."""
        written, path = self.notes.values.get("digest"), Path(self.output).expanduser()
        return bool(written) and path.exists() and _content_digest(path) == written

    @property
    def journal(self) -> Journal:
        """The protected views that are kept until the output is whole."""
        return Journal(protection_key(self.protector.identity), self.notes.folder)

    @property
    def frames_done(self) -> int:
        """How many frames an interrupted command has protected."""
        return self.journal.frames_done() if os.access(self.notes.folder, os.R_OK) else 0

    def frames(self) -> Iterator[Pixels]:
        """Decode the clip, as it is cut."""
        return self.clip.frames(self.request.frames, self.request.size)

    def check(self) -> None:
        """Raise `InputError` now if the output could not be written at the end."""
        count = self.shape[0]
        for kept in filter(None, (self.clip.path, self.request.target)):
            check_output(self.output, Path(kept), self.request.overwrite, count)
        if output_kind(self.output) in MOVIE_KINDS:
            # Tiny frames show whether it can hold the clip's timing and sound.
            write_trial(self.output, repeat(np.zeros((16, 16, 3), np.uint8), count), self.clip)

    def in_words(self) -> list[str]:
        """What will be done, and whatever the output will not keep."""
        clip, (_, height, width) = self.clip, self.shape
        line = f"{clip.name}: {describe_shape(self.shape)}, with {self.protector}"
        if self.target:
            line += f" towards {self.target.name}"
        if self.view_size != (height, width):
            line += ", for editors that see {1}×{0}".format(*self.view_size)
        kind = output_kind(self.output)
        is_mute = clip.has_sound and kind not in MOVIE_KINDS
        left_out = ("sound", *clip.left_out) if is_mute else clip.left_out
        done = self.frames_done
        remarks = {
            f"Resuming after frame {done}. To start afresh, delete {self.notes.folder}": done,
            "It is read as one clip. To protect its images as photos, name them one by one.": (
                clip.path.is_dir() and kind == "folder"
            ),
            "It is HDR, and is tone-mapped to SDR.": clip.is_hdr,
            f"Left out of the output: {', '.join(left_out)}.": left_out,
            f"H.264 needs even sides, so the edge is repeated to {width + width % 2}×"
            f"{height + height % 2}.": kind in H264_KINDS and (width % 2 or height % 2),
            "This protector does not use --target.": self.request.target and not self.target,
        }
        return [line, *(f"  {remark}" for remark, applies in remarks.items() if applies)]

    def write(self, tell: Tell) -> None:
        """Protect the frames, write each as soon as it is done, and note the finished output."""
        request, notes, count = self.request, self.notes, self.shape[0]
        method, name = self.protector.method, self.clip.name
        if count > 1 and not self.is_single_pass:
            tell(f"Checking {name} for damage.")  # Better now than hours from now.
            for done, _ in enumerate(self.frames(), 1):
                tell((done / count, "checking"))
        tell(f"Protecting and writing {self.output}.")
        if left_by_a_kill := notes.values.get("partial"):
            remove_partial(Path(left_by_a_kill))
        with (
            TemporaryFile() as spool,
            open_writer(self.output, self.clip, request.overwrite) as writer,
        ):
            tell(writer.partial)
            steps = dict(method)["steps"] if request.leaves_steps_open else None
            notes.write(partial=str(writer.partial), steps=steps)
            journal = None if self.is_single_pass else self._journal_if_room(tell)
            target = None
            if self.target:
                target = _Spool(self.target.frames(count, request.size), self.view_size, spool)
            run = ProtectorRun(
                method, name, count, self.frames, target, request.epsilon, request.seed
            )
            frames = protect_views(
                run,
                self.edit_size,
                journal,
                on_progress=lambda share: tell((share, "protecting")),
                check_inputs=self.protector.require_unchanged,
            )
            for frame, cost in frames:  # noqa: B007 (the last cost is the whole clip's)
                writer.write(frame)
        written = _content_digest(Path(self.output).expanduser())
        notes.write(digest=written, protector=str(self.protector), cost=cost.model_dump())
        if journal:
            journal.discard()

    def _journal_if_room(self, tell: Tell) -> Journal | None:
        folder = self.notes.folder
        if os.access(folder, os.W_OK):
            size = 3 * (self.shape[0] - self.frames_done) * math.prod(self.view_size)
            if 2 * size <= shutil.disk_usage(folder).free:  # The output needs room too.
                return self.journal
        tell(f"There is no room to keep frames in {folder}: this run cannot resume.")
        return None


def _content_digest(path: Path) -> str:
    return folder_digest(path) if path.is_dir() else file_digest(path)


class _Spool(Sequence[Pixels]):
    """A target's frames in a file, so that a long one takes no memory and can still be shuffled."""

    def __init__(self, frames: Iterator[Pixels], size: tuple[int, int], file: IO[bytes]) -> None:
        file.writelines(fit(frame, *size).tobytes() for frame in frames)
        self._file, self._size, self._frame_bytes = file, size, 3 * math.prod(size)
        self._count = file.tell() // self._frame_bytes

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        self._file.seek(range(self._count)[index] * self._frame_bytes)
        return np.frombuffer(self._file.read(self._frame_bytes), np.uint8).reshape(*self._size, 3)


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


def resize(frame: Pixels, height: int, width: int) -> Pixels:
    """Pillow's bicubic resizing to within a level, in a fifth of its time."""
    if frame.shape[:2] == (height, width):
        return frame
    batch = torch.from_numpy(np.array(frame[None], order="C")).permute(0, 3, 1, 2)
    resized = functional.interpolate(batch, (height, width), mode="bicubic", antialias=True)
    return np.ascontiguousarray(resized[0].permute(1, 2, 0).numpy())


def view_shape(height: int, width: int, edit_size: int | None) -> tuple[int, int]:
    """The size with the shorter side shrunk to `edit_size`. Nothing is enlarged."""
    scale = min(1, edit_size / min(height, width)) if edit_size else 1
    return round(height * scale), round(width * scale)


def shrink(frame: Pixels, edit_size: int | None) -> Pixels:
    """Shrink a frame to its view."""
    return resize(frame, *view_shape(frame.shape[0], frame.shape[1], edit_size))


def enlarge_protection(frame: Pixels, view: Pixels, protected_view: Pixels, epsilon: int) -> Pixels:
    """A frame within ε of `frame` that shrinks to as nearly `protected_view` as it can.

    Enlarging a perturbation and shrinking it again blurs it, so it is first sharpened as much.
    """
    if frame.shape == view.shape:
        return protected_view
    down, across = map(_sharpening, frame.shape[:2], view.shape[:2])
    wanted = protected_view.astype(np.float32) - view
    change = cv2.sepFilter2D(wanted, -1, across, down, borderType=cv2.BORDER_REFLECT)
    change = cv2.resize(change, (frame.shape[1], frame.shape[0]), interpolation=cv2.INTER_AREA)
    np.clip(change, -epsilon, epsilon, out=change)
    return cast(Pixels, cv2.add(frame, change, dtype=cv2.CV_8U))


@cache
def _sharpening(large: int, small: int) -> NDArray[np.float64]:
    """The filter that undoes, along one side, the mean blur of enlarging and shrinking."""
    impulses = cv2.resize(np.eye(small, dtype="f"), (large, small), interpolation=cv2.INTER_AREA)
    blurred = np.asarray(Image.fromarray(impulses).resize((small, small), Image.Resampling.BICUBIC))
    offsets = range(-_REACH, _REACH + 1)
    blur = [[blurred.trace(row - column) / small for column in offsets] for row in offsets]
    return np.linalg.solve(blur, np.eye(len(offsets))[_REACH])
