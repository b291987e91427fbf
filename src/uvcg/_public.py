"""Every name that users import from `uvcg`."""

from uvcg.harness.api import run
from uvcg.harness.contracts import (
    Countermeasure,
    Editor,
    Metric,
    Protector,
    Sample,
    State,
    StreamingMetric,
    Window,
)
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.encoder import Encoder, load_encoder
from uvcg.harness.models.resident import resident
from uvcg.harness.protect.file import Delivery
from uvcg.harness.protect.file import protect_file as protect
from uvcg.harness.protect.file import protect_files as protect_many
from uvcg.harness.protect.score import score_files as score
from uvcg.harness.report.exports import table
from uvcg.harness.run.conformance import check_method
from uvcg.harness.store.records import Record
from uvcg.harness.store.results import Results, load_results
from uvcg.harness.util.errors import ContractError, IncompatibleError, InputError
from uvcg.harness.util.parameters import LocalPath, ModelName
from uvcg.harness.util.progress import GRADIENT_EVALUATIONS, tally
from uvcg.harness.util.terms import Prompt
from uvcg.protectors.encoder_base import EncoderProtector, TargetedProtector

__all__ = [
    "GRADIENT_EVALUATIONS",
    "Checkpoint",
    "ContractError",
    "Countermeasure",
    "Delivery",
    "Editor",
    "Encoder",
    "EncoderProtector",
    "IncompatibleError",
    "InputError",
    "LocalPath",
    "Metric",
    "ModelName",
    "Prompt",
    "Protector",
    "Record",
    "Results",
    "Sample",
    "State",
    "StreamingMetric",
    "TargetedProtector",
    "Window",
    "check_method",
    "load_encoder",
    "load_results",
    "protect",
    "protect_many",
    "resident",
    "run",
    "score",
    "table",
    "tally",
]
