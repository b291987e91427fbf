"""Work that others have done, standing in for a run's own.

An entry spares a protector its optimisation. A built-in suite's published results, which ship
beside it, spare their rows the scoring too.
"""

import lzma
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from rich.console import Console

from uvcg.harness import registry
from uvcg.harness.contracts import Protector
from uvcg.harness.media.clip import read_clip
from uvcg.harness.store.entries import Entry, Signature, read_entry, resembles
from uvcg.harness.store.records import (
    SECOND_SEED,
    ClipInfo,
    EncoderInfo,
    MethodInfo,
    Record,
    distinguishing,
    spell,
)
from uvcg.harness.store.results import ResultFolder
from uvcg.harness.suite.cells import Cell, Protection, PublishedFrames
from uvcg.harness.suite.footage import Footage
from uvcg.harness.suite.locations import builtin_suites, is_davis
from uvcg.harness.suite.methods import ResolvedMethod
from uvcg.harness.suite.specs import MethodSpec
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import digest, file_digest
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.terms import CONTROL_ROLES, Stored
from uvcg.harness.util.wording import counted, plain

_PROPER_NAMES = tomllib.loads(files("uvcg").joinpath("names.toml").read_text("utf-8"))["protector"]
# Whatever else an entry says of its protector, such as a role or a recipe, would let it pose as the
# pattern to beat, or have `uvcg reproduce` run code of its choosing from the user's own records.
_BELIEVED = "name parameters overrides files version code optimises trained_against models"


def entries_for(suite_name: str, folder: Path | None, fresh: bool) -> dict[Path, Entry]:
    """The entries in `folder`, or else those that a checkout publishes for a built-in suite.

    Nothing that an entry names is imported, fetched or run. A run that is `fresh` uses none.
    """
    if folder and fresh:
        raise InputError("--entries and timing afresh, by --fresh or a budget, exclude each other")
    if folder is None:
        suite = builtin_suites().get(suite_name)
        folder = suite and suite.parents[1] / "results" / "entries" / suite_name
        if fresh or not (folder and folder.is_dir()):
            return {}
    entries = {path: read_entry(path) for path in sorted(folder.absolute().glob("[!.]*.zip"))}
    if not entries:
        fault = "holds no entries" if folder.is_dir() else "is no folder"
        raise InputError(
            f"{folder.absolute()} {fault}: name results/entries/SUITE in a clone of uvcg's "
            "repository, or a folder of files from `uvcg submit`"
        )
    seen: dict[tuple[str, str], Path] = {}
    # Anyone can copy a built-in's description, and only a maintainer puts an entry in that folder.
    is_published = folder.absolute().parent.match("results/entries")
    for path, entry in entries.items():
        name = entry.protector.name
        if not is_published and registry.is_built_in("protector", name) and _can_run(name):
            remedy = "remove it, or if you trust it, name a folder under results/entries/ with it"
            raise InputError(plain(f"{path} would pass for the built-in {name}: {remedy}"))
        row = _as_read(name), "".join(_details(entry).split())
        _require_alone(seen.setdefault(row, path), path, entry)
    return entries


def _require_alone(first: Path, path: Path, entry: Entry) -> None:
    if first != path:
        both = entry.protector.label
        raise InputError(plain(f"{first} and {path.name} are both {both}: keep one"))


def main_surrogate(entry: Entry) -> str | None:
    """The model that an entry's perturbations were made on."""
    return entry.surrogates[0].name if entry.surrogates else None


def _details(entry: Entry) -> str:
    """All that a table may show of an entry beside its name."""
    surrogate = "+".join(encoder.name for encoder in entry.surrogates)
    return f"{spell(distinguishing(entry.protector, surrogate))} on {surrogate}"


def _as_read(name: str) -> str:
    """A name without what a reader would overlook: case, punctuation and letters of one shape."""
    letters = re.sub("[^a-z0-9]", "", name.lower())
    return letters.translate(str.maketrans("01i", "oll")).replace("rn", "m")


def installed_names() -> set[str]:
    """The installed protectors, except those that only import frames that were made elsewhere."""
    return set(filter(_can_run, registry.names("protector")))


def _can_run(name: str) -> bool:
    is_built_in = registry.is_built_in("protector", name)  # Another package's may fail to import.
    is_installed = name in registry.names("protector")
    return registry.find("protector", name).measurable if is_built_in else is_installed


def name_fault(entry: Entry, others: Collection[str]) -> str | None:
    """Why an entry cannot have a row of its own beside protectors of these names, if it cannot."""
    name, details = entry.protector.name, _details(entry)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,39}", name):
        return f"its name {name[:40]!a} is not up to 40 letters, digits, - and _ in ASCII"
    if not (details.isascii() and details.isprintable() and len(details) <= 500):
        return f"its settings and models, {details[:40]!a}, are not up to 500 characters in ASCII"
    taken = {SECOND_SEED, "best pattern", *others, *(_PROPER_NAMES.get(n, n) for n in others)}
    if name in taken:
        return f"its name {name} is taken"
    if alike := [other for other in sorted(taken) if _as_read(other) == _as_read(name)]:
        return f"its name {name} reads as {alike[0]}, which is taken"
    return None


def was_made_by(made: Entry | Record, protector: ResolvedMethod[Protector]) -> bool:
    """Whether a protector has the version, parameters and weights behind an entry or a record."""

    def origin(info: MethodInfo, encoders: list[EncoderInfo]) -> tuple[object, ...]:
        # A hub's revision moves when its model card is edited, so encoders go by fingerprint.
        names = [encoder.name for encoder in encoders]
        weights = [model.revision for model in info.models if model.name not in names]
        return info.name, info.code, info.overrides, info.files, weights, encoders

    # Equal overrides are not enough, since a default may change under one version.
    return made.protector.parameters.items() <= protector.info.parameters.items() and (
        origin(made.protector, made.surrogates) == origin(protector.info, protector.encoders)
    )


def with_entries(cells: list[Cell], entries: Mapping[Path, Entry], console: Console) -> list[Cell]:
    """The cells, with each protection that an entry holds taken from it.

    Controls are never taken from entries, so that none can lower the bar. An entry that no
    installed or listed protector could have made gets cells of its own.
    """
    jobs = {cell.protection: cell.protection for cell in cells}
    for job in jobs:
        protector = job.protector
        # No entry says what a protector read besides its parameters, such as imported frames.
        reads_more = entries and protector.method.external_inputs(job.footage.info.name)
        if reads_more or protector.info.role in CONTROL_ROLES:
            continue
        for path, entry in entries.items():
            if was_made_by(entry, protector) and (frames := _frames_for(job, path, entry)):
                _require_alone((jobs[job].published or frames).path, path, entry)
                jobs[job] = replace(job, published=frames)
    result = [replace(cell, protection=jobs[cell.protection]) for cell in cells]

    listed = {job.protector.info.name for job in jobs}
    used = {job.published.path for job in jobs.values() if job.published}
    for path, entry in entries.items():
        name = entry.protector.name
        if path in used or (name not in listed and _can_run(name)):
            continue
        fault = "it was made with other versions, parameters, inputs or cuts of the clips"
        if name not in listed:
            if unfit := name_fault(entry, listed | installed_names()):
                fault = unfit
            elif own := cells_of(path, entry, cells):
                result += own
                continue
        console.print(plain(f"The entry {path.name} is not used, since {fault}."))
    return result


def cells_of(path: Path, entry: Entry, cells: Sequence[Cell]) -> list[Cell]:
    """An entry's own cells: the first protector's, at each ε and seed where it has every clip.

    Rows are compared on the clips that they share, so one that lacked some would change the others.
    """
    # It holds no code, so the control that does nothing carries its description.
    control = MethodSpec("protector", registry.with_role("protector", "unprotected"))
    believed = {key: getattr(entry.protector, key) for key in _BELIEVED.split()}
    protector = replace(
        ResolvedMethod[Protector].resolve(control),
        info=MethodInfo(**believed, role="defence"),
        model=main_surrogate(entry),
        encoders=entry.surrogates,
    )
    first = [cell for cell in cells if cell.protection.protector is cells[0].protection.protector]
    held = {job: _frames_for(job, path, entry) for job in {cell.protection for cell in first}}
    gaps = {(job.epsilon, job.seed) for job, frames in held.items() if frames is None}
    jobs = {
        job: replace(job, protector=protector, published=replace(frames, is_vouched_for=False))
        for job, frames in held.items()
        if frames and (job.epsilon, job.seed) not in gaps
    }
    return [replace(c, protection=jobs[c.protection]) for c in first if c.protection in jobs]


def announce(cells: Sequence[Cell], console: Console) -> None:
    """Say which protections come from entries, and which clips are other copies than theirs."""
    jobs = [(job, job.published) for job in {cell.protection for cell in cells} if job.published]
    names = {str(job.protector) for job, _ in jobs}
    copies = [(job.footage.info, frames.perturbation.clip) for job, frames in jobs]
    recompressed = {ours.name for ours, theirs in copies if ours.sha256 != theirs.sha256}
    if names:
        console.print(plain(f"From entries: {', '.join(sorted(names))}."))
    if recompressed:
        console.print(
            f"Your copy of {', '.join(sorted(recompressed))} differs from the entries' by "
            "recompression alone. They are scored on your copy."
        )


def _frames_for(job: Protection, path: Path, entry: Entry) -> PublishedFrames | None:
    """An entry's frames for this clip, cut, target, ε and seed."""
    clip = job.footage.info
    wanted = clip.name, (clip.frames, clip.height, clip.width, 3), job.epsilon, job.seed
    signed = [(each.clip, each.signature) for each in entry.perturbations]
    for number, made in enumerate(entry.perturbations):
        is_wanted = (made.clip.name, made.shape, made.epsilon, made.seed) == wanted
        if is_wanted and _is_copy(job.footage, made.clip, made.signature, signed, path.name):
            return PublishedFrames(path, file_digest(path), entry, number)
    return None


def _is_copy(
    footage: Footage,
    made: ClipInfo,
    signature: Signature,
    signed: Collection[tuple[ClipInfo, Signature]],
    origin: str,
) -> bool:
    """Whether a clip and its target are those that `origin` was made on, or recompressed copies.

    Args:
        signed: All the clips that `origin` has signatures of, among which the target may be.

    Raises:
        InputError: if the clip itself is other footage under the same name.
    """
    clip = footage.info
    if made.sha256 != clip.sha256 and not resembles(footage.pixels(), signature):
        cause = f"your {clip.name} is other footage than {origin} was made for"
        raise InputError(plain(f"{cause}: supply the original, or run with --fresh"))
    if made.target_sha256 == clip.target_sha256:
        return True
    if made.target_source != clip.target_source or not (target := footage.target_path):
        return False
    for other, its_signature in signed:
        if other.source == clip.target_source:
            frames = min(other.frames, clip.frames)
            return resembles(read_clip(target, frames, footage.size), its_signature[:frames])
    return is_davis(target)  # With no signature of the target, only DAVIS's counts.


class PublishedResults(Stored):
    """The content of SUITE.json.xz."""

    records: list[Record]
    signatures: dict[str, Signature]
    """Of each clip, by the digest of its pixels."""


def published_file(suite_name: str) -> Path | None:
    """Where a built-in suite's results are, if it has any."""
    suite = builtin_suites().get(suite_name)
    return suite and suite.with_suffix(".json.xz")


def read_published(suite_name: str) -> PublishedResults:
    """The results that ship for a suite, which for most are none."""
    if (file := published_file(suite_name)) and file.exists():
        return PublishedResults.model_validate_json(lzma.decompress(file.read_bytes()))
    return PublishedResults(records=[], signatures={})


def take_published(cells: Sequence[Cell], folder: ResultFolder) -> dict[str, Record]:
    """The published records that answer these cells, and those of entrants who stand beside them.

    They are given by id, as records of the user's own copy of each clip, so that reports pair them
    with the rest. A cell that the folder holds as computed here is left as it is.
    """
    published = read_published(cells[0].suite)
    if not published.records:
        return {}
    clips = {record.clip.sha256: record.clip for record in published.records}
    signed = [(clip, published.signatures[sha256]) for sha256, clip in clips.items()]

    @cache
    def is_ours(footage: Footage, sha256: str) -> bool:
        origin = f"the leaderboard of {cells[0].suite}"
        return _is_copy(footage, clips[sha256], published.signatures[sha256], signed, origin)

    trials = grouped(cells, lambda cell: _trial(Record.model_construct(**cell.describe())))
    listed = {cell.protection.protector.info.name for cell in cells}
    known = set(map(_as_read, listed | installed_names()))
    taken = {}
    for record in published.records:
        # No record says what a method read besides its parameters.
        planned = [cell for cell in trials.get(_trial(record), []) if not cell.external_inputs]
        if not planned:
            continue
        footage = planned[0].protection.footage
        own = next((c for c in planned if was_made_by(record, c.protection.protector)), None)
        if own is None:
            is_wanted = bool(record.entry) and _as_read(record.protector.name) not in known
        else:
            reads_more = own.protection.protector.method.external_inputs(footage.info.name)
            here = folder.read(own.id)
            is_wanted = not (reads_more or (here and here.scores and here.inputs == own.inputs))
        if is_wanted and is_ours(footage, record.clip.sha256):
            moved = _moved(record, footage)
            taken[moved.id] = moved
    return taken


def _trial(record: Record) -> str:
    """A digest of the test that a record's protector took, on any machine and copy of the clip."""
    used = record.methods[1:]
    methods = [(method.name, method.code, method.parameters, method.files) for method in used]
    # A hub's revision moves when its model card is edited. Reports show where two differ.
    weights = [each.revision for m in used for each in m.models if each.source == "local"]
    clip = record.clip.model_dump(exclude={"sha256", "target_sha256", "caption_source"})
    return digest(clip, methods, weights, record.prompt, record.epsilon, record.seed, record.judge)


def _moved(record: Record, footage: Footage) -> Record:
    cost = record.cost
    maker = (cost and cost.reported_from) or record.environment
    changes = {
        "inputs": digest(record.inputs, footage.info),
        "clip": footage.info,
        "published_on": record.published_on or record.clip.sha256,
        "cost": cost and cost.model_copy(update={"self_reported": True, "reported_from": maker}),
        "previews": {},
        "perturbation": None,
    }
    moved = record.model_copy(update=changes)
    return moved.model_copy(update={"id": moved.key})


def describe_taken(taken: Collection[Record]) -> str:
    """What a run and its reports say of the records that `take_published` gave."""
    if not taken:
        return ""
    text = f"The scores of {counted(len(taken), 'cell')} are the published ones"
    if any(record.published_on != record.clip.sha256 for record in taken):
        text += ", made on a copy of the clips that differs from this one by recompression"
    return f"{text}."
