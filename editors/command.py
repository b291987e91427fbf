"""An editor that lives in an environment of its own."""

import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import numpy as np
from PIL import Image
from pydantic import Field, PositiveFloat, PositiveInt, PrivateAttr, field_validator
from torch import Tensor

from uvcg.harness.contracts import Editor
from uvcg.harness.media.clip import open_clip
from uvcg.harness.media.write import write_clip
from uvcg.harness.util.errors import ContractError, InputError, suggest
from uvcg.harness.util.files import file_digest
from uvcg.harness.util.frames import Pixels, to_frames, to_pixels
from uvcg.harness.util.terms import Prompt
from uvcg.harness.util.wording import counted

_MASKS = ("mask", "mask_video")
_NAMES = ("input", "input_video", *_MASKS, "output", "prompt", "instruction", "caption", "seed")
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|\{([A-Za-z_]+)\}")
_VIDEO_SUFFIXES = {".avi", ".gif", ".mkv", ".mov", ".mp4", ".webm"}
_TAIL_BYTES = 1000


@dataclass(frozen=True)
class Source:
    pixels: Pixels
    caption: str
    mask: Pixels | None


class Command(Editor):
    """Any outside editor, run as a program that reads frames and writes frames.

    The program runs once for each edit. To load a model only once, keep it in a server such as
    ComfyUI, and let the program be its client. An output of another size is resized to the input's.
    The cell fails on another number of frames, a non-zero status or the timeout. The program's
    process group is always killed afterwards.

    Changing a file that an argument names invalidates the cached edits. Changing a file that the
    program imports does not.
    """

    version = 1
    libraries = ("av", "pillow")

    arguments: list[str] = Field(min_length=1)
    """The program and its arguments, run in the suite file's folder with no shell.

    {input} is a folder of PNG frames, and {input_video} the same as a lossless video. {mask} and
    {mask_video} are the clip's mask in those forms. {output} is an empty folder, to be left with
    numbered images or one video, of any size. {prompt}, {instruction}, {caption} and {seed} are the
    cell's. {{name}} stands for a literal {name}.
    """
    label: str | None = Field(default=None, pattern=r"^\w[\w .+-]*$")
    """What results call this editor, in place of its arguments."""
    frame_group: PositiveInt = 1
    """For a program that takes 4n + 1 frames, 4. The last frame is repeated, and cut off again."""
    timeout: PositiveFloat = 3600
    """In seconds, for each edit."""

    _folder: Path = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._folder = (context or {}).get("folder", Path()).absolute()

    @field_validator("arguments")
    @classmethod
    def _placeholders_are_known(cls, arguments: list[str]) -> list[str]:
        used = _placeholders(arguments)
        if unknown := sorted(used.difference(_NAMES)):
            raise ValueError(f"unknown placeholder {{{unknown[0]}}}: {suggest(unknown[0], _NAMES)}")
        if "output" not in used:
            raise ValueError("the program is not told where to write: add {output}")
        return arguments

    @property
    def needs_mask(self) -> bool:  # type: ignore[override]
        return not _placeholders(self.arguments).isdisjoint(_MASKS)

    def check(self) -> None:
        if not shutil.which(self._program()):
            raise InputError(
                f"editor command: {self.arguments[0]} is not a program that can be run: "
                "check its path and permissions"
            )

    def command_line(self) -> str:
        return shlex.join(self.arguments)

    def external_inputs(self, clip: str) -> str:
        """Covers the files that the arguments name, alone or as `--option=FILE`."""
        digests = []
        for argument in self.arguments:
            for name in (argument, argument.partition("=")[2]):
                # An argument may be too long to be a file's name.
                with suppress(OSError):
                    if (path := self._folder / name).is_file():
                        digests.append(file_digest(path))
        return hashlib.sha256("".join(digests).encode()).hexdigest()

    def prepare(
        self, frames: Tensor, caption: str, seed: int, mask: Tensor | None = None
    ) -> Source:
        region = None if mask is None else to_pixels(mask.expand(-1, 3, -1, -1))
        return Source(to_pixels(frames), caption, region)

    def edit(self, prepared: Source, prompt: Prompt, seed: int) -> Tensor:
        count = len(prepared.pixels)
        given = np.arange(count + -(count - 1) % self.frame_group).clip(max=count - 1)
        with TemporaryDirectory(prefix="uvcg-") as scratch:
            inputs = {}
            for name, clip in {"input": prepared.pixels, "mask": prepared.mask}.items():
                for form, ending in {name: "/", f"{name}_video": ".mkv"}.items():
                    if clip is not None and form in _placeholders(self.arguments):
                        inputs[form] = f"{scratch}/{name}{ending}".removesuffix("/")
                        write_clip(f"{scratch}/{name}{ending}", clip[given])
            output = Path(scratch, "output")
            output.mkdir()
            values = {
                **inputs,
                "output": str(output),
                "prompt": prompt.text,
                "instruction": prompt.instruction or prompt.text,
                "caption": prepared.caption,
                "seed": str(seed),
            }
            self._run([_fill(argument, values) for argument in self.arguments[1:]])
            return to_frames(self._read(output, len(given), *prepared.pixels.shape[1:3])[:count])

    def _program(self) -> str:
        """A path is relative to the suite file, and a bare name is looked up on PATH."""
        name = self.arguments[0]
        return name if Path(name).name == name else str(self._folder / Path(name).expanduser())

    def _run(self, arguments: list[str]) -> None:
        # A file and not a pipe, which a stray grandchild could hold open for ever.
        with TemporaryFile() as errors:
            process = subprocess.Popen(
                [self._program(), *arguments],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                process_group=0,
            )
            try:
                status = process.wait(self.timeout)
                failure = f"exited with status {status}" if status else None
            except subprocess.TimeoutExpired:
                failure = f"was stopped at its timeout of {self.timeout:g} s"
            finally:
                _kill_group(process)
            if failure:
                raise ContractError(f"{self.arguments[0]} {failure}: {_tail(errors)}")

    def _read(self, output: Path, count: int, height: int, width: int) -> Pixels:
        """The program's `count` frames, resized to the clip's height and width."""
        videos = [file for file in output.glob("*") if file.suffix.lower() in _VIDEO_SUFFIXES]
        pictures = [file for file in output.glob("*.png") if file.stem[-1:].isdigit()]
        # Programs often leave a lossy preview beside their frames.
        path = videos[0] if len(videos) == 1 and not pictures else output
        try:
            clip = open_clip(path)
            if clip.count == count:
                images = map(Image.fromarray, clip.frames())
                return np.stack([np.asarray(image.resize((width, height))) for image in images])
        except InputError as error:
            reason = str(error).replace(str(output), "{output}")
            raise ContractError(f"{self.arguments[0]} left no readable clip: {reason}") from error
        raise ContractError(
            f"{self.arguments[0]} wrote {counted(clip.count, 'frame')}, and was given {count}: "
            "if it takes only 4n + 1 frames, set frame_group = 4"
        )


def _placeholders(arguments: list[str]) -> set[str]:
    return {name for argument in arguments for _, name in _PLACEHOLDER.findall(argument) if name}


def _fill(argument: str, values: dict[str, str]) -> str:
    """In one pass, so that braces in a prompt stay as they are."""
    return _PLACEHOLDER.sub(lambda m: values[m[2]] if m[2] else f"{{{m[1]}}}", argument)


def _kill_group(process: "subprocess.Popen[bytes]") -> None:
    """Also after a success: a worker left behind would keep its GPU memory."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return " ".join(file.read().decode(errors="replace").split()) or "nothing on standard error"
