"""An entry: one protector's perturbations of a suite's clips, with their cost and provenance.

It is a zip file of `entry.json` and one member of signed bytes for each perturbation. It holds no
frames and no code. It may come from a stranger, so nothing is read beyond its stated limits.
"""

import hashlib
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BeforeValidator, Field, FiniteFloat, ValidationError, model_validator

from uvcg.harness.store.migrations import upgrade_cost
from uvcg.harness.store.records import (
    ClipInfo,
    Cost,
    EncoderInfo,
    Environment,
    MethodInfo,
    Record,
    Score,
    distinguishing,
    prompt_of,
    spell,
)
from uvcg.harness.store.results import PREVIEW_LIMITS, Results, load_results, read_preview
from uvcg.harness.util.errors import InputError, suggest
from uvcg.harness.util.files import write_atomically
from uvcg.harness.util.frames import Pixels, pixel_digest
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.terms import CONTROL_ROLES, Stored
from uvcg.harness.util.wording import plain

Differences = NDArray[np.int8]
"""The protected frames less the clean ones, in levels, shaped (T, H, W, 3)."""

MAX_BYTES = 32 * 10**6
"""The limit on an entry's file, and on all that it unpacks to."""
MAX_EPSILON = 127

_INDEX = "entry.json"
_THUMBNAIL_SIDE, _PROJECTIONS = 24, 32
# In levels. JPEG at quality 30 stays below this, and moving on by one frame goes beyond it.
_RECOMPRESSION = 2.0


class Perturbation(Stored):
    """The description of what a protector added to one clip, with its cost and scores."""

    clip: ClipInfo
    signature: list[Annotated[list[FiniteFloat], Field(min_length=32, max_length=32)]]
    """For each frame, what tells a recompressed copy from other footage. It shows no picture."""
    epsilon: int = Field(ge=1, le=MAX_EPSILON)
    seed: int
    cost: Annotated[Cost | None, BeforeValidator(upgrade_cost)]
    environment: Environment
    claims: dict[str, dict[str, Score]] = Field(default_factory=dict)
    """The scores that its maker found, by the cell's countermeasure, editor and prompt."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if min(self.shape) < 1 or len(self.signature) != self.clip.frames:
            raise ValueError("a clip needs pixels, and a signature for each frame")
        figures = self.cost.model_dump().values() if self.cost else ()
        if not all(0 <= f < math.inf for f in figures if isinstance(f, int | float)):
            raise ValueError("a cost cannot be negative, infinite or NaN")
        return self

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the clip's pixels, and of its differences."""
        return self.clip.frames, self.clip.height, self.clip.width, 3

    def is_of(self, pixels: Pixels) -> bool:
        """Whether this is its footage, allowing for recompression."""
        if pixels.shape != self.shape:
            return False
        errors = np.array(sign(pixels)) - self.signature
        return bool(np.sqrt(np.square(errors).mean(axis=1)).max() <= _RECOMPRESSION)


class Entry(Stored):
    """The content of `entry.json`."""

    format: Literal[1] = 1
    suite: str
    protector: MethodInfo
    surrogates: list[EncoderInfo]
    perturbations: list[Perturbation] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if (size := sum(math.prod(each.shape) for each in self.perturbations)) > MAX_BYTES:
            raise ValueError(f"its perturbations take {size:,} bytes, over {MAX_BYTES:,}")
        places = {(each.clip.name, each.epsilon, each.seed) for each in self.perturbations}
        if len(places) < len(self.perturbations):
            raise ValueError("it has two perturbations of one clip at one ε and seed")
        return self


def sign(pixels: Pixels) -> list[list[float]]:
    """Each frame's thumbnail along 32 fixed directions, out of 1,728.

    They are scaled so that two frames' numbers differ about as much as their thumbnails' levels.
    """
    size = _THUMBNAIL_SIDE, _THUMBNAIL_SIDE
    thumbnails = np.array([Image.fromarray(f).resize(size, Image.Resampling.BOX) for f in pixels])
    levels = thumbnails.reshape(len(pixels), -1)
    # From a hash, because NumPy does not promise to keep its generators' streams.
    stream = hashlib.shake_256(b"uvcg").digest(levels.shape[1] * _PROJECTIONS)
    directions = np.where(np.frombuffer(stream, np.int8) < 0, -1.0, 1.0).reshape(-1, _PROJECTIONS)
    signature: list[list[float]] = (levels @ directions / levels.shape[1] ** 0.5).round(1).tolist()
    return signature


def write_entry(path: Path, entry: Entry, differences: Sequence[Differences]) -> None:
    """Store an entry with the differences of its perturbations, in their order."""
    members = {f"{number}.int8": each.tobytes() for number, each in enumerate(differences)}
    with zipfile.ZipFile(content := BytesIO(), "w") as archive:
        for name, data in {_INDEX: entry.model_dump_json().encode(), **members}.items():
            # A bare ZipInfo has a fixed date, so that the same entry gives the same file.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)
    write_atomically(path, content.getvalue())


def read_entry(path: Path) -> Entry:
    """An entry's index, once all of its differences have proved readable."""
    with _opened(path) as archive:
        entry = Entry.model_validate_json(_read_member(archive, _INDEX, MAX_BYTES))
        for number in range(len(entry.perturbations)):
            _differences(archive, entry, number)
        return entry


def read_differences(path: Path, entry: Entry, number: int) -> Differences:
    """The differences of one of the entry's perturbations."""
    with _opened(path) as archive:
        return _differences(archive, entry, number)


def _differences(archive: zipfile.ZipFile, entry: Entry, number: int) -> Differences:
    shape = entry.perturbations[number].shape
    data = _read_member(archive, f"{number}.int8", math.prod(shape))
    return np.frombuffer(data, np.int8).reshape(shape)


def _read_member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    # Python unpacks the other kinds of compression without any bound.
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is neither stored nor deflated")
    with archive.open(name) as member:
        if len(data := member.read(limit + 1)) > limit:
            raise ValueError(f"{name} unpacks to more than {limit:,} bytes")
    return data


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    if not path.is_file():
        raise InputError(plain(f"{path} is not a file: name an entry made by `uvcg submit`"))
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(plain(f"{path} has {size:,} bytes, and an entry may have {MAX_BYTES:,}"))
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    # RuntimeError is how zipfile reports a password.
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            problem = error.errors()[0]
            cause = f"{'.'.join(map(str, problem['loc'])) or _INDEX}: {problem['msg']}"
        message = f"{path} is not a valid entry ({cause[:200]}): make it with `uvcg submit`"
        raise InputError(plain(message)) from error


def name_trial(record: Record) -> str:
    """What a record's protected clip went through: its countermeasure, victim and prompt."""
    methods = filter(None, (record.countermeasure, record.editor))
    parts = [f"{method.name} {spell(distinguishing(method))}".strip() for method in methods]
    if record.is_transfer:
        parts.append(f"latents of {record.victim}")
    return "; ".join(filter(None, [*parts, *prompt_of(record)]))


def disagreements(
    claimed: Mapping[str, float], found: Mapping[str, float], tolerance: float
) -> Iterator[str]:
    """Each claimed score that was not found again, in words.

    The tolerance is a share of the score, or of 1 for a score below 1.
    """
    for column, claim in claimed.items():
        if column not in found:
            yield f"{column} is claimed as {claim:.4g}, and was not computed"
        elif not math.isclose(claim, found[column], rel_tol=tolerance, abs_tol=tolerance):
            yield f"{column} is claimed as {claim:.4g}, and comes out as {found[column]:.4g}"


def submit(folder: Path, output: Path, protector: str | None = None) -> Entry:
    """Write the entry of a defence that ran in a result folder.

    Args:
        protector: Its name. Needed only where several defences were computed in that run.
    """
    results = load_results([folder])
    records = _records_of(results, protector)
    if failed := next((record for record in records if record.status == "failed"), None):
        raise InputError(f"{failed.clip.name} failed ({failed.reason}): mend that and run again")
    done = [record for record in records if record.status == "ok"]
    groups = grouped(done, lambda record: (record.clip.name, record.epsilon, record.seed))
    packed = [_pack(results, group) for _, group in sorted(groups.items())]
    try:
        entry = Entry(
            suite=records[0].suite,
            protector=records[0].protector,
            surrogates=records[0].surrogates,
            perturbations=[perturbation for perturbation, _ in packed],
        )
    except ValidationError as error:
        raise InputError(f"{folder} cannot be an entry: {error.errors()[0]['msg']}") from None
    write_entry(output, entry, [differences for _, differences in packed])
    return entry


def _records_of(results: Results, wanted: str | None) -> list[Record]:
    own = [record for record in results.records if record.protector.role not in CONTROL_ROLES]
    defences = grouped(own, lambda record: (record.protector.label, record.surrogate))
    # The surrogate is named only where it is what tells two defences apart.
    labels = [label for label, _ in defences]
    named = {
        label if labels.count(label) == 1 else f"{label}@{surrogate}": records
        for (label, surrogate), records in defences.items()
    }
    if not named:
        raise InputError("these results hold only controls: run the suite with --protector")
    if wanted is not None:
        if wanted not in named:
            raise InputError(f"these results have no defence '{wanted}': {suggest(wanted, named)}")
        return named[wanted]
    computed = [
        name
        for name, records in named.items()
        if not all(record.cost and record.cost.self_reported for record in records)
    ]
    if len(computed) != 1:
        raise InputError(f"say which defence to pack: give --protector, one of {', '.join(named)}")
    return named[computed[0]]


def _pack(results: Results, records: list[Record]) -> tuple[Perturbation, Differences]:
    """Take one perturbation from its previews, which are lossless at an entry's sizes."""
    record, clip = records[0], records[0].clip
    if record.epsilon > MAX_EPSILON:
        raise InputError(f"an entry's epsilon may be {MAX_EPSILON}, and this is {record.epsilon}")
    files = results.previews(record)
    if not {"original", "protected"} <= files.keys():
        raise InputError(f"the previews of {clip.name} are missing: repeat the run in a new folder")
    original, protected = (read_preview(files[role]) for role in ("original", "protected"))
    if original is None or protected is None or pixel_digest(original) != clip.sha256:
        cause = f"{clip.name} has {clip.workload}, or damaged previews"
        raise InputError(f"{cause}. An entry's clips may have {PREVIEW_LIMITS}")
    # A row that an entry supplied was only scored here, so it keeps its maker's provenance.
    cost, as_measured = record.cost, {"self_reported": False, "reported_from": None}
    perturbation = Perturbation(
        clip=clip,
        signature=sign(original),
        epsilon=record.epsilon,
        seed=record.seed,
        cost=cost and cost.model_copy(update=as_measured),
        environment=(cost and cost.reported_from) or record.environment,
        claims={name_trial(each): each.scores for each in sorted(records, key=name_trial)},
    )
    return perturbation, (protected.astype(np.int16) - original).astype(np.int8)
