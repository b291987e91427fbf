"""What a protector, a countermeasure, an editor and a metric must do.

Throughout, *frames* are float32 tensors shaped (T, 3, H, W), RGB in [0, 1]. They arrive on
`device()` and may be returned on any device. The harness rounds them to 8 bits between stages.
"""

import inspect
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator
from torch import Tensor

from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.parameters import anchored_default
from uvcg.harness.util.terms import (
    CountermeasureRole,
    Direction,
    MetricRole,
    Prompt,
    ProtectorRole,
    Scope,
)

State = dict[str, Tensor]
"""What a protector carries from one window to the next. It is empty for the first."""

# The harness reads these from a method's class, so a parameter could not set them.
_CLASS_DECLARATIONS = ("version", "libraries", "role", "optimises", "encoder_only", "licence")


class Method(BaseModel):
    """A class whose fields are its parameters, and whose docstring's first line is its summary.

    A field called `model` is a protector's surrogate or an editor's victim.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    version: ClassVar[int | None] = None
    """Raise it when the output changes, and cached results survive every other edit.

    It is not inherited: a class that declares none is keyed on its own code. The versions of its
    base classes enter its key either way.
    """
    libraries: ClassVar[tuple[str, ...]] = ()
    """The distributions whose versions can change the output, besides PyTorch and NumPy.

    Those of the base classes count too.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, annotation in inspect.get_annotations(cls).items():
            inherited = [getattr(base, name) for base in cls.__bases__ if hasattr(base, name)]
            is_taken = any(name in _CLASS_DECLARATIONS or callable(each) for each in inherited)
            if is_taken and "ClassVar" not in str(annotation):
                raise InputError(
                    f"{cls.__name__} cannot have a parameter called '{name}', which uvcg reads as "
                    "a declaration: rename it, or drop its annotation to declare it"
                )

    @model_validator(mode="after")
    def _anchor_default_paths(self, info: ValidationInfo) -> Self:
        folder = (info.context or {}).get("folder", Path())
        for key in type(self).model_fields.keys() - self.model_fields_set:
            vars(self)[key] = anchored_default(type(self), key, vars(self)[key], folder)
        return self

    def checkpoints(self) -> list[Checkpoint]:
        """The weights that it needs. They are fetched before any work starts, and recorded."""
        return []

    def encoders(self) -> list[str]:
        """The models whose autoencoders it uses, the main one first. By default, its `model`."""
        model = getattr(self, "model", None)
        return [model] if isinstance(model, str) else []

    def check(self) -> None:
        """Run once the checkpoints are there, before any work starts.

        Raises:
            IncompatibleError: to skip this method's cells, with the reason.
            InputError: to refuse the whole run.
        """

    def load(self) -> None:
        """Load models ahead of the clock, through `resident` loaders."""

    def external_inputs(self, clip: str) -> str:
        """A digest of whatever else decides the output for this clip, such as files read."""
        return ""

    def command_line(self) -> str:
        """The program that its parameters make it run, if any, with the arguments.

        `uvcg reproduce` runs a record's program only if the user allows this exact text.
        """
        return ""


@dataclass(frozen=True)
class Window:
    """Consecutive frames of the clip being protected."""

    frames: Tensor
    targets: Tensor | None
    """The target video's frame for each frame, if the protector `needs_target`."""
    epsilon: int
    """The L∞ budget, in levels of 255."""
    generator: torch.Generator
    """On the CPU, so that a seed means the same on every device."""
    start: int
    """The index in the clip of the first frame."""
    clip_name: str
    clip_length: int

    @property
    def budget(self) -> float:
        """The L∞ budget on the frames' own scale."""
        return self.epsilon / 255

    def noise(self) -> Tensor:
        """Fresh uniform noise within the budget, shaped like the frames."""
        unit = torch.rand(self.frames.shape, generator=self.generator)
        return (2 * unit - 1).to(self.frames.device) * self.budget

    def project(self, frames: Tensor) -> Tensor:
        """The nearest frames that lie within the budget and within [0, 1]."""
        return frames.clamp(self.frames - self.budget, self.frames + self.budget).clamp(0, 1)


class Protector(Method):
    """Perturbs a clip, one window at a time."""

    role: ClassVar[ProtectorRole] = "defence"
    """How reports treat it. Like `version`, "reference" is not inherited."""
    optimises: ClassVar[frozenset[str]] = frozenset()
    """The metrics that its objective is built from. Rankings by one of them mark it."""
    window: ClassVar[int] = 8
    """Frames per call. A long protection resumes from its last finished window."""
    needs_target: ClassVar[bool] = False
    encoder_only: ClassVar[bool] = False
    """It uses only the encoder of `model`, so models that share an encoder share its output.

    It is inherited only within one package, since a subclass from elsewhere may use more.
    """
    measurable: ClassVar[bool] = True
    """False where the real work was done elsewhere, which leaves its cost unknown."""

    @abstractmethod
    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        """Return the window's protected frames, and the state for the next window."""

    def trained_against(self) -> list[str]:
        """The models that its own network learned to defeat. They are not downloaded for it.

        A victim with the encoder of one of them does not count as unseen.
        """
        return []

    def window_length(self, start: int = 0) -> int:
        """The frames of the window that begins at frame `start`, where `window` cannot say.

        It is called once the checkpoints are there, so it may depend on the model.
        """
        return self.window

    def warm_up(self, window: Window) -> None:
        """Do a little of the work before the clock starts, so that start-up costs are not timed.

        The window is the clip's first, or on a CPU a corner of one frame. By default a protector
        with `steps` takes at most two of them, and any other does nothing.
        """
        if isinstance(steps := getattr(self, "steps", None), int):
            self.model_copy(update={"steps": min(steps, 2)}).protect(window, {})

    def target_index(self, frame: int, target_length: int, seed: int) -> int:
        """Which frame of the target video a frame is aimed at."""
        return frame % target_length

    def planned_evaluations(self, frames: int) -> int:
        """The most gradient evaluations that a clip will take, for progress and dry runs."""
        return 0


class Countermeasure(Method):
    """What happens to a clip before it is edited. The clean clip gets the same."""

    role: ClassVar[CountermeasureRole | None] = None

    @abstractmethod
    def apply(self, frames: Tensor, seed: int) -> Tensor:
        """Return as many frames as `reframe` does, which by default is as many as were given."""

    def reframe(self, frames: Tensor) -> Tensor:
        """Only the change of length, size or framing that `apply` makes, if any."""
        return frames


class Editor(Method):
    """Prepares a clip once, then edits it for each prompt."""

    prompted: ClassVar[bool] = True
    edit_only: ClassVar[frozenset[str]] = frozenset()
    """Parameters that `prepare` ignores, so that prompts which set them share one preparation."""
    needs_mask: ClassVar[bool] = False
    """It edits a region, so `prepare` takes the keyword `mask`. Clips without one are skipped.

    That is a float tensor (T, 1, H, W): 1 in the region to edit, and 0 elsewhere.
    """
    licence: ClassVar[str | None] = None
    """The licence of its default weights."""
    download_bytes: ClassVar[int | None] = None
    """The size of its default weights."""

    def takes_prompt(self) -> bool:
        """Whether it follows prompts, where that depends on its model and `prompted` cannot say."""
        return self.prompted

    def least_memory(self) -> tuple[int, int]:
        """The bytes that its weights take on the GPU at once, and in the host's memory.

        A run that cannot give it so much is refused before anything is downloaded.
        """
        return 0, 0

    def prepare(self, frames: Tensor, caption: str, seed: int) -> Any:
        """The work that no prompt affects, such as inversion or tuning."""
        return frames

    def output_shape(self, count: int, height: int, width: int) -> tuple[int, int, int]:
        """The frame count, height and width of the edit of such a clip. By default, the clip's."""
        return count, height, width

    @abstractmethod
    def edit(self, prepared: Any, prompt: Prompt, seed: int) -> Tensor:
        """Return frames of `output_shape`, leaving `prepared` as it was."""


@dataclass(frozen=True)
class Sample:
    """What a metric scores. The harness has checked that the clips' shapes agree."""

    reference: Tensor
    other: Tensor
    target: Tensor | None = None
    """Frame for frame with the clips."""
    prompt: str | None = None
    victim: str | None = None
    """The editor's model, where there is one."""
    reference_input: Tensor | None = None
    other_input: Tensor | None = None
    """For the scope "edit", the clips that the editor made `reference` and `other` from."""


class Metric(Method):
    """Scores a clip, as a mean over its frames."""

    scope: ClassVar[Scope] = "pair"
    """What is scored.

    - pair: `other` against `reference`; the two edits for effect, and the protected clip against
      the original for visibility.
    - latent: the protected clip after the countermeasure against the untouched one.
    - clip: `other` alone; each edit in turn.
    - edit: the two edits, each with the clip that it was made from.
    """
    role: ClassVar[MetricRole | None] = None
    stronger: ClassVar[Direction]
    """Which way the effect moves as protection gets stronger."""
    needs: ClassVar[frozenset[Literal["target", "prompt", "motion"]]] = frozenset()
    """It is left out of cells that lack one of these. Motion means two frames or more."""
    min_side: ClassVar[int] = 1
    """The smallest frames, in pixels, that it is defined on."""
    score_tolerance: ClassVar[float] = 0.01
    """How far a score may move when it is computed again: a share of it, or of 1 below 1."""

    @abstractmethod
    def score(self, sample: Sample) -> float: ...

    def score_parts(self, parts: Iterable[Sample]) -> float:
        """Score a clip that arrives as consecutive parts of any lengths. The harness calls this.

        By default the parts are joined for `score`, so memory grows with the clip.
        """
        first, *_ = samples = list(parts)
        clips = {
            name: torch.cat([getattr(sample, name) for sample in samples])
            for name in ("reference", "other", "target", "reference_input", "other_input")
            if getattr(first, name) is not None
        }
        return self.score(replace(first, **clips))  # type: ignore[arg-type]


class StreamingMetric(Metric):
    """A metric whose memory does not grow with the clip."""

    @abstractmethod
    def score_parts(self, parts: Iterable[Sample]) -> float: ...

    def score(self, sample: Sample) -> float:
        return self.score_parts([sample])
