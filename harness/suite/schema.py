"""The keys of a suite file."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    field_validator,
)

from uvcg.harness.media.source import Size, sides
from uvcg.harness.registry import KINDS, Kind
from uvcg.harness.store.records import ReportedTable
from uvcg.harness.suite.locations import listed_clips, locate
from uvcg.harness.suite.specs import MethodSpec, swept
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt

DEFAULT_EPSILON = 15
MIN_SIZE, MAX_SIZE = 8, 4096
MAX_SEED = 2**31 - 1
METHOD_LISTS = tuple(f"{kind}s" for kind in KINDS)

_AUTO = Path("auto")
"""A target that is still to be chosen. Every real one is absolute."""
DEFAULTS = tomllib.loads(Path(__file__).with_name("defaults.toml").read_text("utf-8"))


def check_epsilon(epsilon: object) -> int:
    """The budget as a whole number of levels, or an `InputError`."""
    if isinstance(epsilon, bool) or epsilon not in range(1, 256):
        raise InputError(
            f"epsilon = {epsilon!r} is out of range: give whole levels from 1 to 255, "
            "such as 15 for 15/255"
        )
    return int(epsilon)  # type: ignore[call-overload, no-any-return]


def check_cut(frames: int | None, size: int | None) -> None:
    """Refuse a length or a size that no clip can be cut to."""
    if frames is not None and frames < 1:
        raise InputError(f"frames = {frames} is out of range: give 1 or more")
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"size = {size} is out of range: give {MIN_SIZE} to {MAX_SIZE} pixels")


def _clip_path(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not value:
        raise ValueError("give the path of a video, an image or a folder of images")
    return locate(value, (info.context or {})["folder"])


def _size(value: object) -> Size | None:
    if value is None:
        return None
    text = re.sub(r"\s*[xX×]\s*", "x", str(value))
    if not re.fullmatch(r"\d+(x\d+)?", text) or not all(
        MIN_SIZE <= side <= MAX_SIZE for side in sides(text)
    ):
        raise ValueError(f'give a side of {MIN_SIZE} to {MAX_SIZE} pixels, or two as in "832x480"')
    height, width = sides(text)
    return height if height == width else f"{width}x{height}"


def _target(value: object, info: ValidationInfo) -> Path:
    return _AUTO if value == "auto" else _clip_path(value, info)


def _caption(text: str) -> str:
    if text == "auto":
        raise ValueError("uvcg writes no captions: describe the clip")
    return text


def _prompt(value: object) -> object:
    return {"text": value} if isinstance(value, str) else value


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class ClipSpec(_Table):
    """One of a suite's `[[clips]]` tables."""

    path: Annotated[Path, PlainValidator(_clip_path)]
    name: str | None = Field(default=None, min_length=1)
    target: Annotated[Path | None, PlainValidator(_target)] = None
    mask: Annotated[Path | None, PlainValidator(_clip_path)] = None
    frames: PositiveInt | None = None
    caption: Annotated[str, AfterValidator(_caption)] = ""
    caption_source: Literal["viewed", "name"] | None = None
    category: str | None = None
    prompts: list[Annotated[Prompt, BeforeValidator(_prompt)]] = []

    _folder: Path = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._folder = context["folder"]

    @property
    def folder(self) -> Path:
        """The folder that its paths were given relative to."""
        return self._folder

    @property
    def label(self) -> str:
        """The name that results carry."""
        return self.name or clip_name(self.path)


def clip_name(path: Path) -> str:
    """A video's name without its suffix, or a folder's whole name."""
    return path.stem if path.is_file() else path.name


class Budget(_Table):
    """Limits on protecting one clip. Breaking one fails the run."""

    seconds: PositiveFloat
    memory_bytes: PositiveInt


def _methods(kind: Kind) -> PlainValidator:
    def parse(entries: object, info: ValidationInfo) -> list[MethodSpec]:
        if not isinstance(entries, list):
            raise ValueError('give a list, such as ["name"]')
        return [MethodSpec.parse(kind, entry, (info.context or {})["folder"]) for entry in entries]

    return PlainValidator(parse)


def _default(kind: Kind) -> list[MethodSpec]:
    return [MethodSpec(kind, name) for name in DEFAULTS[f"{kind}s"]]


class Suite(_Table):
    """A suite. Every key has a default, so that a file may extend another by giving only a few."""

    name: str = Field(default="suite", pattern=r"^\w[\w .+-]*$")
    description: str = ""
    size: Annotated[Size | None, PlainValidator(_size)] = None
    frames: PositiveInt | None = None
    epsilon: list[int] = [DEFAULT_EPSILON]
    seeds: list[Annotated[int, Field(ge=0, le=MAX_SEED)]] = Field(default=[0], min_length=1)
    protectors: Annotated[list[MethodSpec], _methods("protector")] = []
    countermeasures: Annotated[list[MethodSpec], _methods("countermeasure")] = _default(
        "countermeasure"
    )
    editors: Annotated[list[MethodSpec], _methods("editor")] = _default("editor")
    metrics: Annotated[list[MethodSpec], _methods("metric")] = _default("metric")
    victim: ModelName | None = None
    transfer: list[ModelName] = []
    clips: list[ClipSpec] = []
    only: list[str] | None = Field(default=None, min_length=1)
    second_seed: bool = True
    every_pair: bool = True
    budget: Budget | None = None
    cell_seconds: PositiveFloat | None = None
    reported: list[ReportedTable] = []

    _settings: list[str] = PrivateAttr(default=[])

    @field_validator("epsilon", mode="before")
    @classmethod
    def _sweep_epsilon(cls, value: Any) -> list[int]:
        if isinstance(value, list):
            raise ValueError(f"to try several, write {{ sweep = {value} }}")
        return [check_epsilon(epsilon) for epsilon in swept("epsilon", value)]

    @field_validator("clips", mode="before")
    @classmethod
    def _list_clips(cls, value: Any, info: ValidationInfo) -> Any:
        return listed_clips(_clip_path(value, info)) if isinstance(value, str) else value

    @field_validator("clips")
    @classmethod
    def _choose_targets(cls, clips: list[ClipSpec]) -> list[ClipSpec]:
        """An "auto" target is the next clip of the same category, or else the next of any."""
        for index, clip in enumerate(clips):
            if clip.target == _AUTO:
                others = [each for each in clips[index:] + clips[:index] if each.path != clip.path]
                peer = min(others, key=lambda each: each.category != clip.category, default=None)
                clips[index] = clip.model_copy(update={"target": peer and peer.path})
        return clips

    @property
    def chosen_clips(self) -> list[ClipSpec]:
        """The clips that `only` leaves."""
        return [clip for clip in self.clips if self.only is None or clip.label in self.only]

    @property
    def is_changed(self) -> bool:
        """Whether `--set` changed the suite and gave no budget, so that its own no longer fits."""
        return bool(self._settings) and "budget" not in self._settings

    @property
    def changed_inputs(self) -> list[str]:
        """The keys by which `--set` changed what a protector is given."""
        inputs = "clips", "only", "size", "frames", "epsilon", "seeds"
        return [key for key in self._settings if key in inputs]

    def frames_of(self, clip: ClipSpec) -> int | None:
        """The most frames taken from a clip. Its own limit comes before the suite's."""
        return clip.frames or self.frames
