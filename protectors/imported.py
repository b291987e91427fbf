"""Frames that were protected elsewhere."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from torch import Tensor

from uvcg.harness.contracts import Protector, State, Window
from uvcg.harness.media.clip import open_clip
from uvcg.harness.util.errors import ContractError, InputError
from uvcg.harness.util.files import digest, file_digest
from uvcg.harness.util.frames import to_frames
from uvcg.harness.util.parameters import LocalPath
from uvcg.harness.util.wording import describe_shape


class Imported(Protector):
    """Frames protected elsewhere, under the same budget check, with their cost unknown."""

    version = 1
    libraries = ("av", "pillow")

    # One call for the whole clip, so that a video file is decoded once.
    window: ClassVar[int] = 1_000_000
    measurable: ClassVar[bool] = False

    path: LocalPath
    """A folder with, for each clip, a folder of frames or a video file of the clip's name."""

    def check(self) -> None:
        if not self.path.is_dir():
            raise InputError(f"protector imported: there is no folder {self.path}: check `path`")

    def external_inputs(self, clip: str) -> str:
        files = [file for match in self._matches(clip) for file in (match, *match.glob("*"))]
        return digest(sorted((file.name, file_digest(file)) for file in files if file.is_file()))

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        matches = self._matches(window.clip_name)
        if len(matches) != 1:
            raise ContractError(
                f"{self.path.name}/ must hold one clip named {window.clip_name}, "
                f"and holds {len(matches)}"
            )
        clip = open_clip(matches[0])
        count, _, height, width = window.frames.shape
        if (clip.count, clip.width, clip.height) != (count, width, height):
            raise ContractError(
                f"{matches[0].name} has {describe_shape(clip.shape())}, "
                f"and the suite's clip has {describe_shape((count, height, width))}"
            )
        return to_frames(np.stack(list(clip.frames()))), state

    def _matches(self, clip: str) -> list[Path]:
        return [
            entry
            for entry in self.path.iterdir()
            if (entry.name if entry.is_dir() else entry.stem) == clip
        ]
