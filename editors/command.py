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

from pydantic import Field, PositiveFloat, PrivateAttr, field_validator
from torch import Tensor

from uvcg.harness.contracts import Editor
from uvcg.harness.media.clip import open_clip, read_clip
from uvcg.harness.media.write import write_clip
from uvcg.harness.util.errors import ContractError, InputError, suggest
from uvcg.harness.util.files import file_digest
from uvcg.harness.util.frames import Pixels, to_frames, to_pixels
from uvcg.harness.util.terms import Prompt
from uvcg.harness.util.wording import describe_shape

_NAMES = ("input", "input_video", "output", "prompt", "instruction", "caption", "seed")
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|\{([A-Za-z_]+)\}")
_VIDEO_SUFFIXES = {".avi", ".gif", ".mkv", ".mov", ".mp4", ".webm"}
_TAIL_BYTES = 1000


@dataclass(frozen=True)
class Source:
    pixels: Pixels
    caption: str


class Command(Editor):
    """Any outside editor, run as a program that reads frames and writes frames."""

    version = 1
    libraries = ("av", "pillow")

    arguments: list[str] = Field(min_length=1)
    """The program and its arguments, run in the suite file's folder with no shell.

    {input} is a folder of PNG frames, and {input_video} the same as a lossless video. {output} is
    an empty folder, to be left with numbered images or one video. {prompt}, {instruction},
    {caption} and {seed} are the cell's. {{name}} stands for a literal {name}.
    """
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

    def prepare(self, frames: Tensor, caption: str, seed: int) -> Source:
        return Source(to_pixels(frames), caption)

    def edit(self, prepared: Source, prompt: Prompt, seed: int) -> Tensor:
        with TemporaryDirectory(prefix="uvcg-") as scratch:
            inputs = {"input": f"{scratch}/input", "input_video": f"{scratch}/input.mkv"}
            for name in _placeholders(self.arguments).intersection(inputs):
                write_clip(inputs[name] + ("/" if name == "input" else ""), prepared.pixels)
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
            return to_frames(self._read(output, prepared.pixels))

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

    def _read(self, output: Path, source: Pixels) -> Pixels:
        videos = [file for file in output.glob("*") if file.suffix.lower() in _VIDEO_SUFFIXES]
        pictures = [file for file in output.glob("*.png") if file.stem[-1:].isdigit()]
        # Programs often leave a lossy preview beside their frames.
        path = videos[0] if len(videos) == 1 and not pictures else output
        try:
            clip = open_clip(path)
            if clip.shape() == source.shape:
                return read_clip(path)
        except InputError as error:
            reason = str(error).replace(str(output), "{output}")
            raise ContractError(f"{self.arguments[0]} left no readable clip: {reason}") from error
        raise ContractError(
            f"{self.arguments[0]} wrote {describe_shape(clip.shape())}, "
            f"and was given {describe_shape(source.shape)}"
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
