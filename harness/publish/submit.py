"""Packing one protector's results as an entry."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from uvcg.harness.publish.agreement import name_trial
from uvcg.harness.store import previews
from uvcg.harness.store.entries import (
    MAX_EPSILON,
    Differences,
    Entry,
    Perturbation,
    sign,
    write_entry,
)
from uvcg.harness.store.load import Results, load_results
from uvcg.harness.store.records import Record
from uvcg.harness.suite.methods import method_label
from uvcg.harness.util.errors import InputError, suggest
from uvcg.harness.util.frames import pixel_digest
from uvcg.harness.util.terms import CONTROL_ROLES
from uvcg.harness.util.wording import describe_shape


def submit(folder: Path, output: Path, protector: str | None = None) -> Entry:
    """Write the entry of a defence that ran in a result folder.

    Args:
        protector: Its name. Needed only where several defences were computed in that run.
    """
    results = load_results([folder])
    records = _records_of(results, protector)
    if unfinished := [record for record in records if record.status == "failed"]:
        record = unfinished[0]
        raise InputError(f"{record.clip.name} failed ({record.reason}): mend that and run again")
    groups = defaultdict(list)
    for record in records:
        if record.status == "ok":
            groups[record.clip.name, record.epsilon, record.seed].append(record)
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
    defences = defaultdict(list)
    for record in results.records:
        if record.protector.role not in CONTROL_ROLES:
            label = method_label(record.protector.name, record.protector.overrides)
            defences[label, record.surrogate].append(record)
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
    """From the previews, which are lossless for clips as small as an entry's."""
    record, clip = records[0], records[0].clip
    if record.epsilon > MAX_EPSILON:
        raise InputError(f"an entry's epsilon may be {MAX_EPSILON}, and this is {record.epsilon}")
    files = results.previews(record)
    if not {"original", "protected"} <= files.keys():
        raise InputError(f"the previews of {clip.name} are missing: repeat the run in a new folder")
    original, protected = (previews.read_preview(files[role]) for role in ("original", "protected"))
    if original is None or protected is None or pixel_digest(original) != clip.sha256:
        raise InputError(
            f"{clip.name} has {describe_shape((clip.frames, clip.height, clip.width))}, or damaged "
            f"previews. An entry's clips may have {previews.MAX_FRAMES} frames, "
            f"{previews.MAX_SIDE} pixels a side and {previews.MAX_LOSSLESS_PIXELS:,} in all"
        )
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
