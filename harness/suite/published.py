"""A built-in suite's published results, which ship beside it so that no row is scored twice."""

import lzma
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from uvcg.harness.store.entries import Signature
from uvcg.harness.store.records import Record
from uvcg.harness.store.results import ResultFolder
from uvcg.harness.suite.cells import Cell
from uvcg.harness.suite.footage import Footage
from uvcg.harness.suite.locations import builtin_suites
from uvcg.harness.suite.stand_ins import as_read, installed_names, is_copy, was_made_by
from uvcg.harness.util.files import digest
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.terms import Stored
from uvcg.harness.util.wording import counted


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
        return is_copy(footage, clips[sha256], published.signatures[sha256], signed, origin)

    trials = grouped(cells, lambda cell: _trial(Record.model_construct(**cell.describe())))
    listed = {cell.protection.protector.info.name for cell in cells}
    known = set(map(as_read, listed | installed_names()))
    taken = {}
    for record in published.records:
        # No record says what a method read besides its parameters.
        planned = [cell for cell in trials.get(_trial(record), []) if not cell.external_inputs]
        if not planned:
            continue
        footage = planned[0].protection.footage
        own = next((c for c in planned if was_made_by(record, c.protection.protector)), None)
        if own is None:
            is_wanted = bool(record.entry) and as_read(record.protector.name) not in known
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
