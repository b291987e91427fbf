# Every name that users import from `uvcg`. "x as x" tells type checkers that it is public.
from .harness.api import run as run
from .harness.contracts import Countermeasure as Countermeasure
from .harness.contracts import Editor as Editor
from .harness.contracts import Metric as Metric
from .harness.contracts import Protector as Protector
from .harness.contracts import Sample as Sample
from .harness.contracts import State as State
from .harness.contracts import StreamingMetric as StreamingMetric
from .harness.contracts import Window as Window
from .harness.models.checkpoint import Checkpoint as Checkpoint
from .harness.models.encoder import Encoder as Encoder
from .harness.models.encoder import load_encoder as load_encoder
from .harness.models.resident import resident as resident
from .harness.protect.batch import Delivery as Delivery
from .harness.protect.batch import protect as protect
from .harness.protect.batch import protect_many as protect_many
from .harness.protect.scores import score as score
from .harness.report.exports import table as table
from .harness.run.conformance import check_method as check_method
from .harness.store.records import Record as Record
from .harness.store.results import Results as Results
from .harness.store.results import load_results as load_results
from .harness.util.errors import ContractError as ContractError
from .harness.util.errors import IncompatibleError as IncompatibleError
from .harness.util.errors import InputError as InputError
from .harness.util.parameters import LocalPath as LocalPath
from .harness.util.parameters import ModelName as ModelName
from .harness.util.progress import GRADIENT_EVALUATIONS as GRADIENT_EVALUATIONS
from .harness.util.progress import tally as tally
from .harness.util.terms import Prompt as Prompt
from .protectors.encoder_base import EncoderProtector as EncoderProtector
from .protectors.encoder_base import TargetedProtector as TargetedProtector

__version__: str
