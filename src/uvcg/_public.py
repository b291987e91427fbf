"""Every name that users import from `uvcg`."""

from uvcg.harness.api import run
from uvcg.harness.conformance import check_protector
from uvcg.harness.contracts import Countermeasure, Editor, Metric, Protector, Sample, State, Window
from uvcg.harness.deliver.protect import Delivery
from uvcg.harness.deliver.protect import protect_file as protect
from uvcg.harness.deliver.score import score_files as score
from uvcg.harness.errors import ContractError, IncompatibleError, InputError
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.encoder import Encoder, load_encoder
from uvcg.harness.models.resident import resident
from uvcg.harness.parameters import LocalPath, ModelName
from uvcg.harness.records import Prompt, Record
from uvcg.harness.report.leaderboard import rows as table
from uvcg.harness.report.load import Results, load_results
from uvcg.harness.tally import GRADIENT_EVALUATIONS, tally
from uvcg.protectors.base import EncoderProtector, TargetedProtector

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
    "TargetedProtector",
    "Window",
    "check_protector",
    "load_encoder",
    "load_results",
    "protect",
    "resident",
    "run",
    "score",
    "table",
    "tally",
]
