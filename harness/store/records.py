"""The stored form of results: one `Record` per cell, and one `Manifest` per folder.

Released formats must keep opening. A change to the meaning of a field raises `FORMAT` and comes
with a migration and a sample under tests/formats/.
"""

import hashlib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Final, Literal

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import to_json

from uvcg.harness.store.migrations import upgrade_record
from uvcg.harness.util.terms import (
    CountermeasureRole,
    Direction,
    MetricRole,
    ModelInfo,
    Prompt,
    ProtectorRole,
    Scope,
    Stored,
)
from uvcg.harness.util.wording import describe_shape

FORMAT: Final = 3

SECOND_SEED: Final = "second-seed"

Role = Literal["original", "protected", "perturbation", "clean_edit", "protected_edit"]


def _read_infinity(value: Any) -> Any:
    return float(value) if value in ("Infinity", "-Infinity") else value


Score = Annotated[float, BeforeValidator(_read_infinity)]
"""Strict JSON has no infinity, so the PSNR of identical clips is the string "Infinity"."""


class EncoderInfo(Stored):
    """The encoder of a model's autoencoder."""

    name: str
    fingerprint: str | None = None
    """Equal for models whose encoders are the same. None in format 1, or for absent weights."""


class MethodInfo(Stored):
    """A protector, countermeasure, editor or metric, as it ran."""

    name: str
    recipe: dict[str, JsonValue] | None = None
    """The table that names it in a suite, with `file.py:Class` and paths relative to that suite.

    Format 1 did not record it.
    """
    parameters: dict[str, JsonValue] = {}
    """All of them, resolved."""
    overrides: dict[str, JsonValue] = {}
    """Those that differ from the defaults, except `model`: what tells two entries apart."""
    files: dict[str, str] = {}
    """The SHA-256 of each file or folder that a parameter names, by its published path."""
    version: int | None = None
    """As the method declares it."""
    code: str = ""
    """A digest of its versions, or of its source where it declares none."""
    libraries: dict[str, str] = {}
    """The versions of those that it declares."""
    role: ProtectorRole | CountermeasureRole | MetricRole | None = None
    optimises: list[str] = []
    """The metrics that a protector's objective is built from."""
    trained_against: list[EncoderInfo] = []
    """The encoders that a protector's own network learned to defeat."""
    models: list[ModelInfo] = []

    @property
    def label(self) -> str:
        """Its name with its overrides, such as `uvcg(steps=50)`."""
        return method_label(self.name, self.overrides)

    @property
    def weights(self) -> str:
        """The source and revision of each of its models."""
        return ", ".join([f"{model.source}@{model.revision}" for model in self.models])


class MetricInfo(MethodInfo):
    """A metric, with what reports must know to read its scores."""

    scope: Scope
    stronger: Direction


class ClipInfo(Stored):
    """A clip as its suite cut it. A source is `davis:NAME`, `bundled:NAME` or a relative path."""

    name: str
    source: str | None = None
    sha256: str
    """Of the pixels, after cutting and resizing."""
    frames: int
    height: int
    width: int
    caption: str = ""
    caption_source: str | None = None
    """How the caption was written, where the suite says so or a model wrote it."""
    target: str | None = None
    target_source: str | None = None
    target_sha256: str | None = None
    mask_source: str | None = None
    mask_sha256: str | None = None

    @property
    def workload(self) -> str:
        """Its length and size in words, such as "8 frames of 96×96"."""
        return describe_shape((self.frames, self.height, self.width))


class Settings(Stored):
    """The keys of the suite that bear on a cell, after `extends` and `--set`."""

    size: int | str | None
    """A square's side, or a width and a height as in "832x480"."""
    frames: int | None
    """The most frames taken from this clip."""
    cell_seconds: float | None = None
    """The time limit of the cell."""


class Hardware(Stored):
    """The device that computed a result. Timings are comparable only on equal hardware."""

    device: str
    """cuda, mps or cpu."""
    name: str
    threads: int
    dtype: str


class Environment(Stored):
    """The software and hardware that made a record."""

    uvcg: str
    commit: str | None
    python: str
    system: str
    libraries: dict[str, str]
    hardware: Hardware


class Cost(Stored):
    """What protecting the clip took when it was really computed, with model loading left out."""

    protect_seconds: float
    gpu_seconds: float | None
    """The time on a CUDA device's own clock. None on other devices, and before format 3."""
    gradient_evaluations: NonNegativeInt | None
    """None where they were not counted."""
    step_seconds: float | None = None
    """The time per gradient evaluation, from the end of the first to the end of the last."""
    peak_memory_bytes: int
    """Reserved by the allocator on CUDA, and resident otherwise."""
    peak_allocated_bytes: int | None
    """Held by tensors, on CUDA."""
    baseline_memory_bytes: int
    """In use as the clock started: libraries and weights."""
    counts: dict[str, int] = {}
    """The protector's own tallies, such as frames skipped."""
    hardware: Hardware
    shared_device: bool = False
    """Other workers used the device meanwhile, so the timing stays out of gates."""
    measurement: str | None = None
    """A random id, which tells a timing that came from the cache from one that was repeated."""
    self_reported: bool = False
    """Claimed by whoever submitted the entry, and not measured here."""
    reported_from: Environment | None = None
    """For a self-reported cost, the software and hardware that made the entry."""


class EditCost(Stored):
    """What an edit took when it was really computed, with its preparation but no model loading.

    The other fields mean what they do in `Cost`.
    """

    edit_seconds: float
    gpu_seconds: float | None
    peak_memory_bytes: int
    baseline_memory_bytes: int
    hardware: Hardware
    shared_device: bool = False


class Verdict(Stored):
    """A protection's cost against its suite's budget. None means that no verdict can be given."""

    limit_seconds: float
    limit_memory_bytes: int
    projected_seconds: float | None
    """Set where only a few steps ran: the whole workload's time at their pace."""
    within_time: bool | None
    within_memory: bool | None
    reduced_by: list[str] = []
    """What `--set` took from the budget's workload. Only format 2 recorded it."""


class Record(Stored):
    """One cell: clip × protector × countermeasure × editor × prompt × seed, at one ε."""

    format: Literal[3] = FORMAT
    id: str
    """Its file's name, which is its `key` as it is written."""
    inputs: str
    """A digest of all that decides the result: pixels, parameters, weights and code."""
    suite: str
    settings: Settings | None = None
    """Format 1 did not record them."""
    status: Literal["ok", "failed", "skipped"]
    reason: str | None = None
    created: str
    """When, in ISO 8601 and UTC."""

    clip: ClipInfo
    protector: MethodInfo
    """Named `SECOND_SEED` for the control that edits the clean clip with another seed."""
    countermeasure: MethodInfo
    """A chain is named like "resize+h264", with parameters like "h264.crf"."""
    editor: MethodInfo | None
    """None in a suite that measures protection alone."""
    prompt: Prompt | None
    """None unless the editor is prompted."""
    epsilon: int
    seed: int
    surrogate: str | None
    """The names of `surrogates`, joined by "+"."""
    surrogates: list[EncoderInfo] = []
    victim: str | None
    """The editor's model. Without an editor, it is one of the suite's `transfer` models or None."""
    shares_encoder: bool | None
    """Whether the victim's encoder is among the surrogates', or the protector trained on it."""
    judge: EncoderInfo | None = None
    """The encoder that scored the latents, if any metric used one."""

    metrics: dict[str, MetricInfo]
    scores: dict[str, Score] = {}
    """By column. `<metric>` is the effect. Metrics of pairs add `<metric>-visibility`, and
    metrics of one clip add `<metric>-clean` (the clean edit's) and `<metric>-drop`.

    `<metric>-unedited` is the same score on the clean clip as it reached the editor: alone for a
    metric of one clip, and against its own reconstruction for a metric of pairs."""
    cost: Cost | None = None
    edit_cost: EditCost | None = None
    """Of the protected clip's edit. Its memory may include the models of metrics."""
    clean_edit_cost: EditCost | None = None
    """Of the clean clip's edit, which runs before any metric is loaded."""
    verdict: Verdict | None = None
    previews: dict[Role, str] = {}
    """Paths relative to the result folder."""
    perturbation: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    """The name of the file in perturbations/ from which a defence's entry is packed."""
    entry: str | None = None
    """The SHA-256 of the entry that supplied the protected frames, and all that is said of them."""
    published_on: str | None = None
    """Where the scores are published ones, the digest of the copy of the clip that gave them."""
    environment: Environment

    @property
    def key(self) -> str:
        """The cell that this record is an attempt at, in any folder and any format.

        It covers the footage, each method's name, overrides and model, the prompt, ε and the seed.
        It leaves out versions, code, weights and defaults, so that a protector can be followed
        across a change to them. `inputs` tells such records apart.
        """
        methods = (
            (self.protector, self.surrogate),
            (self.countermeasure, None),
            (self.editor, self.victim),
        )
        chosen = [(m.name, spell(distinguishing(m, model)), model) for m, model in methods if m]
        clip = self.clip.name, self.clip.sha256, self.clip.target_sha256
        judge = self.judge.name if self.judge else self.victim
        cell = chosen, clip, judge, prompt_of(self), self.epsilon, self.seed
        return hashlib.sha256(ascii(cell).encode()).hexdigest()[:16]

    @property
    def is_transfer(self) -> bool:
        """Whether it was scored, with no edit, by one of its suite's `transfer` models."""
        return self.victim is not None and self.editor is None

    @property
    def is_borrowed(self) -> bool:
        """Whether its protection was made elsewhere, so that nothing here vouches for its cost."""
        return bool(self.entry or self.published_on or (self.cost and self.cost.self_reported))

    @property
    def methods(self) -> list[MethodInfo]:
        """All that ran, in the pipeline's order."""
        editors = [self.editor] if self.editor else []
        return [self.protector, self.countermeasure, *editors, *self.metrics.values()]

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        return upgrade_record(stored)

    @field_validator("clip", "protector", "editor", "metrics", "environment", mode="wrap")
    @classmethod
    def _share(cls, stored: Any, build: Callable[[Any], Any], info: ValidationInfo) -> Any:
        """Build each repeated part once, among the records that have one dict as their context."""
        if (built := info.context) is None:
            return build(stored)
        if (key := (info.field_name, to_json(stored))) not in built:
            built[key] = build(stored)
        return built[key]


class ReportedTable(Stored):
    """Figures quoted from a paper. They are shown beside measured ones, never among them."""

    title: str
    columns: list[str]
    rows: list[list[str | float]]


class Manifest(Stored):
    """The plan of a result folder's run: its suite and its cells."""

    format: int = Field(default=FORMAT, ge=1, le=FORMAT)
    suite: str
    description: str = ""
    cells: list[str]
    """The ids of all planned cells, done or not."""
    changed: list[str] = []
    """The keys by which `--set` changed what is protected, so that the run is not its suite's."""
    reported: list[ReportedTable] = []


def spell(parameters: Mapping[str, JsonValue]) -> str:
    """Parameters as text, such as "crf=23, preset=fast", in a fixed order."""
    texts = []
    for key, value in sorted(parameters.items()):
        texts.append(f"{key}={value if isinstance(value, str) else to_json(value).decode()}")
    return ", ".join(texts)


def method_label(name: str, settings: Mapping[str, JsonValue]) -> str:
    """A method's name with its settings, such as `uvcg(steps=50)`."""
    listed = ",".join(f"{key}={value}" for key, value in settings.items())
    return f"{name}({listed})" if listed else name


def models_among(parameters: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    """A method's `model`, or those of a chain's links. Overrides leave them out."""
    return {
        key: value
        for key, value in parameters.items()
        if key.rpartition(".")[2] == "model" and value is not None
    }


def distinguishing(method: MethodInfo, model: str | None = None) -> Mapping[str, JsonValue]:
    """A method's overrides, with its models unless a surrogate or victim, `model`, names them."""
    return method.overrides if model else method.overrides | models_among(method.parameters)


def prompt_of(record: Record) -> tuple[str, str]:
    """The prompt's text, and whatever else of it reaches this cell's editor."""
    if not (prompt := record.prompt):
        return "", ""
    details: dict[str, JsonValue] = {"instruction": prompt.instruction, "kind": prompt.kind}
    details |= prompt.settings.get(record.editor.name, {}) if record.editor else {}
    return prompt.text, spell({key: value for key, value in details.items() if value is not None})
