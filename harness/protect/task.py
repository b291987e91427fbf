"""What a user asks for, and what that means for each of their files."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uvcg.harness.contracts import Protector
from uvcg.harness.media.clip import Clip
from uvcg.harness.media.write import H264_KINDS, MOVIE_KINDS, output_kind
from uvcg.harness.models.vae import DEFAULT_VAE
from uvcg.harness.protect.defaults import DEFAULT_EDIT_SIZE, DEFAULT_PROTECTOR, DEFAULT_SECONDS
from uvcg.harness.protect.view import view_shape
from uvcg.harness.suite.methods import MethodSpec, ResolvedMethod
from uvcg.harness.suite.schema import DEFAULT_EPSILON, check_cut, check_epsilon
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.terms import CONTROL_ROLES
from uvcg.harness.util.wording import describe_shape


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `uvcg protect`, which hold for all of its inputs."""

    protector: str | Protector | None = None
    """It is run as asked. By default, `DEFAULT_PROTECTOR` takes as many steps as fit in `time`."""
    parameters: Mapping[str, Any] | None = None
    """The protector's. A value for `steps` is kept, whatever time it takes."""
    time: float = DEFAULT_SECONDS
    """The seconds that the whole command should fit in."""
    target: str | Path | None = None
    """The target video, for a protector that needs one. By default, one of the bundled clips."""
    frames: int | None = None
    """Keep only this many."""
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

    def choose_protector(self, is_shared: bool, steps: int = 0) -> ResolvedMethod[Protector]:
        """The protector of a lossy (`is_shared`) or lossless output, with its weights fetched."""
        spec = MethodSpec.parse("protector", self.protector or DEFAULT_PROTECTOR, Path.cwd())
        defaults = {"steps": steps, "robust": is_shared} if self.protector is None else {}
        choice = ResolvedMethod[Protector].resolve(
            spec.with_parameters({**defaults, **(self.parameters or {})})
        )
        if choice.skip_reason:
            raise InputError(f"{choice}: {choice.skip_reason}")
        return choice


@dataclass(frozen=True, eq=False)
class Task:
    """One clip or photo, on its way to one output."""

    request: Request
    clip: Clip
    output: str | Path
    """As it was typed, since a trailing slash means a folder."""
    protector: ResolvedMethod[Protector]
    target: Clip | None

    @property
    def shape(self) -> tuple[int, int, int]:
        """The frame count, height and width of the output."""
        return self.clip.shape(self.request.frames, self.request.size)[:3]

    @property
    def edit_size(self) -> int | None:
        """What the frames are shrunk to for the protector. One with no encoder gets them whole."""
        is_aimed = self.protector.encoder or self.protector.method.encoder_only
        return self.request.edit_size if is_aimed else None

    @property
    def view_size(self) -> tuple[int, int]:
        """The height and width of the frames that the protector gets."""
        return view_shape(*self.shape[1:], self.edit_size)

    @property
    def judge(self) -> str | None:
        """The model whose encoder measures the result. A control has none."""
        if self.protector.info.role in CONTROL_ROLES:
            return None
        return (self.edit_size and self.protector.model) or DEFAULT_VAE

    def frames(self) -> Iterator[Pixels]:
        """Decode the clip, as it is cut."""
        return self.clip.frames(self.request.frames, self.request.size)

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
        remarks = {
            "It is read as one clip. To protect its images as photos, name them one by one.": (
                clip.path.is_dir() and kind == "folder"
            ),
            "It is HDR, and is tone-mapped to SDR.": clip.is_hdr,
            f"Left out of the output: {', '.join(left_out)}.": left_out,
            f"H.264 needs even sides, so the edge is repeated to {width + width % 2}×"
            f"{height + height % 2}.": kind in H264_KINDS and (width % 2 or height % 2),
            "This protector needs no target video, so the one given is not used.": (
                self.request.target and not self.target
            ),
        }
        return [line, *(f"  {remark}" for remark, applies in remarks.items() if applies)]
