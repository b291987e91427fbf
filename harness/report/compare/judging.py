"""Puts each protector of a new run through the gates."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from uvcg.harness.report.analysis.names import (
    Variant,
    grouped,
    name_cell,
    name_setting,
    protector_of,
    setting_of,
)
from uvcg.harness.report.budget import limits, name_workload
from uvcg.harness.report.compare.findings import Finding, Outcome, Subject, Topic, show
from uvcg.harness.report.compare.gates import Gate, cost_gates, strength_gates
from uvcg.harness.report.compare.matching import Pair, match_cells
from uvcg.harness.report.compare.tolerances import Tolerances
from uvcg.harness.store.records import Record
from uvcg.harness.util.wording import counted

Matched = tuple[Record, Record]


def judge(
    old: Sequence[Record], new: Sequence[Record], tolerances: Tolerances, subset: bool = False
) -> list[Subject]:
    """Judge each protector of each suite apart, so that a long workload cannot hide a short one.

    Args:
        subset: What the new run lacks is named as not compared, and does not fail.
    """
    pairs, added = match_cells(old, new)
    lost: Outcome = "not compared" if subset else "MISSING"
    subjects = []
    for group in grouped(pairs, lambda pair: _subject_of(pair[0])).values():
        successors = [record for _, record in group if record]
        findings = [*_changes(group, tolerances, lost), *_budget(successors)]
        subjects.append(_subject(group[0][0], successors, findings))
    for records in grouped(added, _subject_of).values():
        failed = [record for record in records if record.status == "failed"]
        others = [(record, "not in the old run") for record in records if record not in failed]
        findings = [*_failures(failed), *_cells("not compared", others), *_budget(records)]
        subjects.append(_subject(records[0], records, findings))
    return sorted(subjects, key=lambda s: (s.suite, s.protector, s.parameters))


def _subject_of(record: Record) -> tuple[str, Variant]:
    return record.suite, protector_of(record)


def _subject(old: Record, new: list[Record], findings: list[Finding]) -> Subject:
    before, after = (
        ", ".join(filter(None, [variant.settings, variant.model]))
        for variant in map(protector_of, (old, new[0] if new else old))
    )
    parameters = before if before == after else f"{before or 'defaults'} → {after or 'defaults'}"
    workloads = sorted(set(map(name_workload, new)))
    return Subject(old.suite, old.protector.name, parameters, workloads, findings)


def _changes(pairs: list[Pair], tolerances: Tolerances, lost: Outcome) -> Iterator[Finding]:
    unfinished = [(old, f"{old.status} in the old run") for old, _ in pairs if old.status != "ok"]
    yield from _cells("not compared", unfinished)
    worked = [(old, new) for old, new in pairs if old.status == "ok"]
    yield from _cells(lost, [(old, "not in the new run") for old, new in worked if new is None])
    yield from _failures([new for _, new in worked if new and new.status != "ok"])
    matched = [(old, new) for old, new in worked if new and new.status == "ok"]

    for gate in cost_gates(tolerances):
        yield from _apply(gate, matched, lost)
    settings = grouped(matched, lambda pair: setting_of(pair[0]))
    strength = [
        finding
        for setting, group in settings.items()
        for gate in strength_gates([old for old, _ in group], tolerances)
        for finding in _apply(gate, group, lost, name_setting(setting) if len(settings) > 1 else "")
    ]
    yield from strength
    if any(map(_does_less, matched)) and all(finding.new is None for finding in strength):
        yield Finding("strength", "UNPROVEN", "it does less work, with no score to compare")


def _does_less(pair: Matched) -> bool:
    old, new = pair
    before, after = (record.cost.gradient_evaluations if record.cost else None for record in pair)
    if before is None or after is None:
        return False
    return old.clip.sha256 == new.clip.sha256 and after < before


def _failures(records: list[Record]) -> Iterator[Finding]:
    return _cells("FAILED", [(record, record.reason or record.status) for record in records])


def _cells(outcome: Outcome, cells: list[tuple[Record, str]]) -> Iterator[Finding]:
    for reason, members in grouped(cells, lambda cell: cell[1]).items():
        where = name_cell(members[0][0]) if len(members) == 1 else counted(len(members), "cell")
        yield Finding("cells", outcome, reason, where)


def _budget(records: list[Record]) -> Iterator[Finding]:
    """The worst clip against each limit. A budget needs no baseline, so hardware is no obstacle."""
    held = [(record, limit) for record in records for limit in limits(record)]
    for (resource, withheld), members in grouped(
        held, lambda item: (item[1].resource, item[1].withheld)
    ).items():
        topic: Topic = "time budget" if resource == "time" else "memory budget"
        if withheld:
            yield Finding(topic, "not compared", withheld)
            continue
        record, worst = max(members, key=lambda item: item[1].used - item[1].allowed)
        outcome: Outcome = "OVER BUDGET" if worst.is_broken else "within budget"
        remark = f"limit {show(topic, worst.allowed)}"
        yield Finding(topic, outcome, remark, record.clip.name, new=worst.used)


def _apply(
    gate: Gate, matched: Sequence[Matched], lost: Outcome, where: str = ""
) -> Iterator[Finding]:
    """A finding for the cells that can be compared, and one for each reason that others cannot."""
    figures = []
    gaps: set[tuple[Outcome, str]] = set()
    for old, new in matched:
        if (before := gate.read(old)) is None or math.isnan(before):
            continue
        if obstacle := gate.obstacle(old, new):
            gaps.add(("not compared", obstacle))
        elif (after := gate.read(new)) is None or math.isnan(after):
            gaps.add((lost, f"{gate.score or 'a cost'} is not in the new run"))
        else:
            figures.append((old.clip.sha256, before, after))
    if figures:
        yield _weigh(gate, figures, where)
    for outcome, reason in sorted(gaps):
        yield Finding(gate.topic, outcome, reason, where, gate.score)


def _weigh(gate: Gate, figures: list[tuple[str, float, float]], where: str) -> Finding:
    by_clip = [
        (fmean(old for _, old, _ in cells), fmean(new for _, _, new in cells))
        for cells in grouped(figures, lambda cell: cell[0]).values()
    ]
    if gate.per_clip:
        old, new = max(by_clip, key=lambda clip: clip[1] - clip[0])
    else:
        old, new = map(fmean, zip(*by_clip, strict=True))
    gain = 0 if old == new else gate.sign * (new - old)
    allowance = max(gate.share * abs(old), gate.floor) if math.isfinite(old) else 0
    outcome: Outcome = "WORSE" if gain < -allowance else "better" if gain > allowance else "same"
    remark = f"tolerance {show(gate.topic, allowance)}" if outcome == "WORSE" else ""
    return Finding(gate.topic, outcome, remark, where, gate.score, old, new)
