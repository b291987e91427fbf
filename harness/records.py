"""The stored form of results: one `Record` per cell, and one `Manifest` per folder.

Released formats must keep opening. A change to the meaning of a field raises `FORMAT` and comes
with a migration and a sample under tests/formats/.
"""

from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, JsonValue

FORMAT: Final = 1

Direction = Literal["higher", "lower"]
Scope = Literal["pair", "latent", "clip"]
Role = Literal["original", "protected", "perturbation", "clean_edit", "protected_edit"]


def _read_infinity(value: Any) -> Any:
    return float(value) if value in ("Infinity", "-Infinity") else value


Score = Annotated[float, BeforeValidator(_read_infinity)]
"""Strict JSON has no infinity, so the PSNR of identical clips is the string "Infinity"."""


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")


class Prompt(Stored):
    text: str
    """A description of the edited video."""
    instruction: str | None = None
    """The same edit as an order, for editors that take one."""
    kind: str | None = None
    """Such as object, background or style."""
    settings: dict[str, dict[str, JsonValue]] = {}
    """Parameters that this prompt changes, by editor name."""


class ModelInfo(Stored):
    name: str
    """The alias or id as given, or a local folder's last component."""
    source: str
    """A hub id, a URL or "local"."""
    revision: str


class MethodInfo(Stored):
    name: str
    parameters: dict[str, JsonValue] = {}
    """All of them, resolved."""
    overrides: dict[str, JsonValue] = {}
    """Those that differ from the defaults, except `model`: what tells two entries apart."""
    code: str = ""
    """A digest of the method's source, and of the source that it imports."""
    models: list[ModelInfo] = []


class MetricInfo(MethodInfo):
    scope: Scope
    stronger: Direction


class ClipInfo(Stored):
    name: str
    sha256: str
    """Of the pixels, after cutting and resizing."""
    frames: int
    height: int
    width: int
    caption: str = ""
    target: str | None = None
    target_sha256: str | None = None


class Hardware(Stored):
    """Timings are comparable only where all of this is equal."""

    device: str
    """cuda, mps or cpu."""
    name: str
    threads: int
    dtype: str


class Cost(Stored):
    """What protecting the clip took when it was really computed, with model loading left out."""

    protect_seconds: float
    gpu_seconds: float | None
    """Synchronised time on the accelerator; None on a CPU."""
    gradient_evaluations: int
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


class Verdict(Stored):
    """A protection's cost against its suite's budget. None means that no verdict can be given."""

    limit_seconds: float
    limit_memory_bytes: int
    projected_seconds: float | None
    """Set where only a few steps ran: the whole workload's time at their pace."""
    within_time: bool | None
    within_memory: bool | None


class Environment(Stored):
    uvcg: str
    commit: str | None
    python: str
    system: str
    libraries: dict[str, str]
    hardware: Hardware


class Record(Stored):
    """One cell: clip × protector × countermeasure × editor × prompt × seed, at one ε."""

    format: Literal[1] = FORMAT
    id: str
    """The cell's place in the grid, and its file's name."""
    inputs: str
    """A digest of all that decides the result: pixels, parameters, weights and code."""
    suite: str
    status: Literal["ok", "failed", "skipped"]
    reason: str | None = None
    created: str
    """When, in ISO 8601 and UTC."""

    clip: ClipInfo
    protector: MethodInfo
    """Named "second-seed" for the control that edits the clean clip with another seed."""
    countermeasure: MethodInfo
    """A chain is named like "resize+h264", with parameters like "h264.crf"."""
    editor: MethodInfo | None
    """None in a suite that measures protection alone."""
    prompt: Prompt | None
    """None unless the editor is prompted."""
    epsilon: int
    seed: int
    surrogate: str | None
    victim: str | None
    shares_encoder: bool | None

    metrics: dict[str, MetricInfo]
    scores: dict[str, Score] = {}
    """By column. `<metric>` is the effect. Metrics of pairs add `<metric>-visibility`, and
    metrics of one clip add `<metric>-clean` (the clean edit's) and `<metric>-drop`."""
    cost: Cost | None = None
    verdict: Verdict | None = None
    previews: dict[Role, str] = {}
    """Paths relative to the result folder."""
    environment: Environment


class ReportedTable(Stored):
    """Figures quoted from a paper. They are shown beside measured ones, never among them."""

    title: str
    columns: list[str]
    rows: list[list[str | float]]


class Manifest(Stored):
    """What a folder's run set out to do."""

    format: Literal[1] = FORMAT
    suite: str
    description: str = ""
    cells: list[str]
    """The ids of all planned cells, done or not."""
    reported: list[ReportedTable] = []
