"""An entry: one protector's perturbations of a suite's clips, with their cost and provenance.

It is a zip file of `entry.json` and one member of signed bytes for each perturbation. It holds no
frames and no code. It may come from a stranger, so the index has limits, and a perturbation is
unpacked only for a clip of the user's that has its shape.
"""

import hashlib
import json
import math
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Annotated, Any, Literal, Self
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BeforeValidator, Field, FiniteFloat, ValidationError, model_validator
from pydantic_core import from_json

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
from uvcg.harness.store.results import Results, first_problem, load_results
from uvcg.harness.util.errors import InputError, suggest
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.terms import CONTROL_ROLES, Stored
from uvcg.harness.util.wording import counted, plain

Signature = Annotated[
    list[Annotated[list[FiniteFloat], Field(min_length=32, max_length=32, fail_fast=True)]],
    Field(fail_fast=True),
]
"""For each frame, what tells a recompressed copy from other footage. It shows no picture."""

MAX_EPSILON = 127
MAX_INDEX_BYTES = 4_000_000
_MAX_DESCRIPTION_BYTES, _MAX_CLAIMS_BYTES, _MAX_COST = 20_000, 500_000, 10**15

_INDEX = "entry.json"
_THUMBNAIL_SIDE, _PROJECTIONS = 24, 32
# In levels. JPEG at quality 30 stays below this, and moving on by one frame goes beyond it.
_RECOMPRESSION = 2.0


class _Bounded(Stored):
    @model_validator(mode="before")
    @classmethod
    def _is_small(cls, given: Any) -> Any:
        """Every record repeats a description, and pydantic keeps a report of every wrong value."""
        if isinstance(given, dict):
            described = given | dict.fromkeys(("perturbations", "signature", "claims"))
            limits = (described, _MAX_DESCRIPTION_BYTES), (given.get("claims"), _MAX_CLAIMS_BYTES)
            # Indented, so that deep nesting counts as long.
            if any(len(json.dumps(part, indent=1, default=dict)) > most for part, most in limits):
                raise ValueError("its description or its claims are too long")
        return given


class Perturbation(_Bounded):
    """The description of what a protector added to one clip, with its cost and scores."""

    clip: ClipInfo
    signature: Signature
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
        figures = [*vars(self.cost).values(), *self.cost.counts.values()] if self.cost else []
        if not all(0 <= f <= _MAX_COST for f in figures if isinstance(f, int | float)):
            raise ValueError(f"a cost cannot be negative, NaN or above {_MAX_COST:.0e}")
        return self

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the clip's pixels, and of its differences."""
        return self.clip.frames, self.clip.height, self.clip.width, 3

    def is_of(self, pixels: Pixels) -> bool:
        """Whether this is its footage, allowing for recompression."""
        return pixels.shape == self.shape and resembles(pixels, self.signature)


class Entry(_Bounded):
    """The content of `entry.json`."""

    format: Literal[1] = 1
    suite: str
    protector: MethodInfo
    surrogates: list[EncoderInfo]
    perturbations: list[Perturbation] = Field(min_length=1, fail_fast=True)

    @model_validator(mode="after")
    def _has_no_repeats(self) -> Self:
        places = {(each.clip.name, each.epsilon, each.seed) for each in self.perturbations}
        if len(places) < len(self.perturbations):
            raise ValueError("it has two perturbations of one clip at one ε and seed")
        return self


def sign(pixels: Pixels) -> Signature:
    """Each frame's thumbnail along 32 fixed directions, out of 1,728.

    They are scaled so that two frames' numbers differ about as much as their thumbnails' levels.
    """
    size = _THUMBNAIL_SIDE, _THUMBNAIL_SIDE
    thumbnails = np.array([Image.fromarray(f).resize(size, Image.Resampling.BOX) for f in pixels])
    levels = thumbnails.reshape(len(pixels), -1)
    # From a hash, because NumPy does not promise to keep its generators' streams.
    stream = hashlib.shake_256(b"uvcg").digest(levels.shape[1] * _PROJECTIONS)
    directions = np.where(np.frombuffer(stream, np.int8) < 0, -1.0, 1.0).reshape(-1, _PROJECTIONS)
    signature: Signature = (levels @ directions / levels.shape[1] ** 0.5).round(1).tolist()
    return signature


def resembles(pixels: Pixels, signature: Signature) -> bool:
    """Whether these are the frames that were signed, or a recompressed copy of them."""
    distances = map(math.dist, sign(pixels), signature)
    return len(pixels) == len(signature) and max(distances) <= _RECOMPRESSION * _PROJECTIONS**0.5


def read_entry(path: Path) -> Entry:
    """An entry's index, once each perturbation has proved to have a member of its size."""
    with _reading(path) as archive:
        # Python unpacks the other kinds of compression without any bound.
        if {member.compress_type for member in archive.infolist()} - {ZIP_STORED, ZIP_DEFLATED}:
            raise ValueError("a member is neither stored nor deflated")
        with archive.open(_INDEX) as member:
            if len(index := member.read(MAX_INDEX_BYTES + 1)) > MAX_INDEX_BYTES:
                raise ValueError(f"{_INDEX} unpacks to more than {MAX_INDEX_BYTES:,} bytes")
        entry = Entry.model_validate(from_json(index))
        for number, each in enumerate(entry.perturbations):
            if archive.getinfo(f"{number}.int8").file_size != math.prod(each.shape):
                raise ValueError(f"{number}.int8 does not have the size of its clip")
        return entry


def read_differences(path: Path, entry: Entry, number: int) -> NDArray[np.int8]:
    """One perturbation's protected frames less the clean ones, in levels, shaped (T, H, W, 3)."""
    differences = np.empty(entry.perturbations[number].shape, np.int8)
    with _reading(path) as archive, archive.open(f"{number}.int8") as member:
        for frame in differences:
            frame[:] = np.frombuffer(member.read(frame.size), np.int8).reshape(frame.shape)
    return differences


@contextmanager
def _reading(path: Path) -> Iterator[ZipFile]:
    if not path.is_file():
        raise InputError(plain(f"{path} is not a file: name an entry made by `uvcg submit`"))
    try:
        with ZipFile(path) as archive:
            yield archive
    # RuntimeError is how zipfile reports a password, and OSError an offset before the start.
    except (BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError) as error:
        cause = first_problem(error) if isinstance(error, ValidationError) else str(error)
        message = f"{path} is not a valid entry ({cause[:200]}): make it with `uvcg submit`"
        raise InputError(plain(message)) from error


@contextmanager
def _writing(path: Path) -> Iterator[ZipFile]:
    """A zip file that appears at `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        with ZipFile(partial := Path(scratch, "zip"), "w") as archive:
            yield archive
        partial.replace(path)


def _add(archive: ZipFile, name: str) -> IO[bytes]:
    member = ZipInfo(name)  # It has a fixed date, so that the same entry gives the same file.
    member.compress_type = ZIP_DEFLATED
    return archive.open(member, "w", force_zip64=True)


def keep_perturbation(folder: Path, name: str, original: Pixels, protected: Pixels) -> str:
    """Store in a result folder what `submit` needs of a protected clip. `name` is a digest."""
    if not (path := folder / "perturbations" / f"{name}.zip").exists():
        with _writing(path) as archive:
            archive.writestr("signature", json.dumps(sign(original)))
            with _add(archive, "differences") as member:
                # Unsigned bytes wrap around, which leaves the bits of the signed difference.
                for before, after in zip(original, protected, strict=True):
                    member.write((after - before).tobytes())
    return name


def name_trial(record: Record) -> str:
    """What a record's protected clip went through: its countermeasure, victim and prompt."""
    methods = filter(None, (record.countermeasure, record.editor))
    parts = [f"{method.name} {spell(distinguishing(method))}".strip() for method in methods]
    if record.is_transfer:
        parts.append(f"latents of {record.victim}")
    return "; ".join(filter(None, [*parts, *prompt_of(record)]))


def submit(folder: Path, output: Path, protector: str | None = None) -> Entry:
    """Write the entry of a defence that ran in a result folder.

    Args:
        protector: Its name. Needed only where several defences were computed in that run.
    """
    results = load_results([folder])
    for manifest in results.manifests:
        if missing := set(manifest.cells) - results.attempted:
            raise InputError(f"{folder} lacks {counted(len(missing), 'cell')}: finish its run")
        if manifest.changed:
            cause = f"--set {manifest.changed[0]} made this run another test than {manifest.suite}"
            raise InputError(plain(f"{cause}: run that whole, or a suite file that extends it"))
    records = _records_of(results, protector)
    if failed := next((record for record in records if record.status == "failed"), None):
        raise InputError(f"{failed.clip.name} failed ({failed.reason}): mend that and run again")
    done = [record for record in records if record.status == "ok"]
    groups = sorted(grouped(done, lambda r: (r.clip.name, r.epsilon, r.seed)).items())
    try:
        with _writing(output) as archive:
            entry = Entry(
                suite=records[0].suite,
                protector=records[0].protector,
                surrogates=records[0].surrogates,
                perturbations=[_pack(folder, g, archive, n) for n, (_, g) in enumerate(groups)],
            )
            if len(index := entry.model_dump_json().encode()) > MAX_INDEX_BYTES:
                raise InputError(f"{folder} has too many frames and scores for one entry")
            with _add(archive, _INDEX) as member:
                member.write(index)
    except ValidationError as error:
        raise InputError(plain(f"{folder} cannot be an entry ({first_problem(error)})")) from None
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
    computed = [name for name, own in named.items() if not all(r.is_borrowed for r in own)]
    if len(computed) != 1:
        raise InputError(f"say which defence to pack: give --protector, one of {', '.join(named)}")
    return named[computed[0]]


def _pack(folder: Path, records: list[Record], archive: ZipFile, number: int) -> Perturbation:
    """Copy the differences that these records share into an entry, and describe them."""
    record, path = records[0], folder / "perturbations" / f"{records[0].perturbation}.zip"
    if not path.is_file():
        cause = f"{folder} holds no perturbation of {record.clip.name}"
        raise InputError(plain(f"{cause}: repeat the run in a new folder, with --fresh"))
    try:
        with ZipFile(path) as kept, _add(archive, f"{number}.int8") as member:
            signature = from_json(kept.read("signature"))
            shutil.copyfileobj(kept.open("differences"), member)
    except (BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged: repeat the run in a new folder") from error
    # A row that an entry supplied was only scored here, so it keeps its maker's provenance.
    cost, as_measured = record.cost, {"self_reported": False, "reported_from": None}
    return Perturbation(
        clip=record.clip,
        signature=signature,
        epsilon=record.epsilon,
        seed=record.seed,
        cost=cost and cost.model_copy(update=as_measured),
        environment=(cost and cost.reported_from) or record.environment,
        claims={name_trial(each): each.scores for each in sorted(records, key=name_trial)},
    )
