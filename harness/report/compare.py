"""Compares a run with a baseline, and says whether it is slower, larger or weaker.

`uvcg compare` must start quickly, so this module works on records and imports no data frames.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rich.console import Console

from uvcg.harness.report.formats import BLANK, Table, print_table
from uvcg.harness.store.records import SECOND_SEED, MethodInfo, Record, distinguishing, spell
from uvcg.harness.store.results import SavedRun, load_results, oldest_first
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.wording import counted, plain

_Pair = tuple[Record, Record]

_STRENGTH_ROLES = ("scene", "erasure", "prompt", "perceptual", "aim")
"""The roles of the metrics that are gated. A cell with none of them is gated on all its metrics."""
_WEIGHED = ("same", "better", "WORSE")
_BROKEN = ("WORSE", "OVER BUDGET", "MISSING", "FAILED")
_SKIPPED = "not compared"


class Tolerances(NamedTuple):
    """How far each figure may worsen. The options of `uvcg compare` explain them."""

    time: float
    time_floor_seconds: float
    memory_megabytes: float
    evaluations: float
    strength: float


@dataclass(frozen=True)
class Finding:
    """The outcome of one check on one protector, with the fields that `--json` prints."""

    topic: str
    outcome: str
    remark: str = ""
    where: str = ""
    score: str | None = None
    old: float | None = None
    new: float | None = None


@dataclass(frozen=True)
class Subject:
    """One protector in one suite. Each is judged apart, so that none can hide another."""

    suite: str
    protector: str
    parameters: str
    workloads: list[str]
    findings: list[Finding]


class _Gate(NamedTuple):
    """A figure that may worsen by `share` of its old value or by `floor`, whichever is more."""

    topic: str
    field: str
    """Of the record's cost, or of its scores where there is a `metric`."""
    share: float
    floor: float
    metric: str = ""
    higher_is_better: bool = False
    where: str = ""


def read_runs(path: Path) -> list[SavedRun]:
    """Read a result folder, a saved benchmark file or a folder of either, oldest run first."""
    inner = [] if (path / "records").is_dir() else sorted(path.glob("*/records"))
    runs = []
    for place in [records.parent for records in inner] or [path]:
        results = load_results(place)
        runs += results.history or [SavedRun(str(place), results.records)]
    return oldest_first(runs)


def choose_baseline(runs: Sequence[SavedRun], new: SavedRun) -> SavedRun | None:
    """Choose the other run that is most like the new one, or None if none shares a cell with it."""

    def traits(records: list[Record]) -> list[set[Hashable]]:
        return [
            set(map(_place, records)),
            {record.cost.hardware for record in records if record.cost},
            {record.key for record in records},
            {record.suite for record in records},
        ]

    wanted, ranked = traits(new.records), []
    for run in runs:
        held = traits(run.records)
        places, hardware, cells, suites = (len(a & b) for a, b in zip(wanted, held, strict=True))
        if places and run != new:
            is_no_copy, other_suites = run.records != new.records, len(held[-1]) - suites
            ranked.append(((is_no_copy, hardware, places, cells, -other_suites, run.finished), run))
    return max(reversed(ranked), key=lambda candidate: candidate[0])[1] if ranked else None


class Comparison:
    """A new run, judged against its baseline.

    Args:
        subset: Let the new run lack cells and scores that the baseline has.
        strict: Fail unless time and peak memory could be compared.
    """

    def __init__(
        self,
        baseline: SavedRun | None,
        new: list[Record],
        tolerances: Tolerances,
        subset: bool,
        strict: bool,
    ) -> None:
        self.baseline = baseline.name if baseline else None
        lost = _SKIPPED if subset else "MISSING"
        pairs, removed, added = _join(baseline.records if baseline else [], new)
        cells = [*pairs, *((old, None) for old in removed), *((None, record) for record in added)]
        self.subjects = []
        for subject, group in sorted(grouped(cells, _subject).items()):
            records = [record for _, record in group if record]
            worked = [(a, b) for a, b in group if a and b and a.status == b.status == "ok"]
            findings = [*_unjudged(group, lost), *_changes(worked, tolerances, lost)]
            workloads = sorted({record.clip.workload for record in records})
            self.subjects.append(Subject(*subject, workloads, [*findings, *_budget(records)]))
        joined = {record.suite for _, record in pairs}
        self._first_run = _name_workloads(s for s in self.subjects if s.suite not in joined)
        self._failure = self._find_failure(strict)
        self.passed = not self._failure

    def _having(self, *outcomes: str) -> list[Finding]:
        return [f for subject in self.subjects for f in subject.findings if f.outcome in outcomes]

    def _find_failure(self, strict: bool) -> str:
        if broken := self._having(*_BROKEN):
            return f"{counted(len(broken), 'check')} broken ({_listed(f.topic for f in broken)})"
        weighed = {finding.topic for finding in self._having(*_WEIGHED)}
        if not weighed or (strict and self._first_run):
            return "a suite has no baseline" if self._first_run else "nothing could be compared"
        whole = weighed - {finding.topic for finding in self._having(_SKIPPED)}
        gaps = _listed(topic for topic in ("time", "peak memory") if strict and topic not in whole)
        return gaps and f"{gaps} must be compared in every cell, unless you give --no-strict"

    @property
    def summary(self) -> str:
        """One line, which gives the result and says what was compared and what was not."""
        text = f"Failed: {self._failure}." if self._failure else "Passed."
        if self._first_run:
            text += f" This is the first run of {self._first_run} like this: keep it as a baseline."
        skipped = {finding.topic for finding in self._having(_SKIPPED)}
        weighed = [f.topic + " in part" * (f.topic in skipped) for f in self._having(*_WEIGHED)]
        if weighed:
            judged = (s for s in self.subjects if any(f.outcome in _WEIGHED for f in s.findings))
            text += f" Compared: {_listed(weighed)}, on {_name_workloads(judged)}."
        reasons = grouped(self._having(_SKIPPED), lambda finding: finding.remark)
        gaps = [f"{_listed(f.topic for f in own)} ({reason})" for reason, own in reasons.items()]
        return plain(f"{text} Not compared: {'; '.join(gaps) or 'nothing'}.")

    @property
    def table(self) -> Table:
        """A row for each finding, with the summary as its note."""

        def noted(text: str, note: str) -> str:
            return f"{text} ({note})" if note else text

        rows = []
        for subject in self.subjects:
            name = noted(f"{subject.suite}: {subject.protector}", subject.parameters)
            for finding in subject.findings:
                measure = noted(finding.score or finding.topic, finding.where)
                figures = (_show(finding.topic, value) for value in (finding.old, finding.new))
                rows.append([name, measure, *figures, noted(finding.outcome, finding.remark)])
                name = ""
        headings = "Protector", "Measure", "Old", "New", "Outcome"
        return Table(f"Against {self.baseline or 'no baseline'}", headings, rows, [self.summary])

    def print(self, console: Console) -> None:
        """Print the table, and then the summary on one line."""
        print_table(replace(self.table, notes=[]), console)
        console.out(f"\n{self.summary}", highlight=False)


def _place(record: Record) -> str:
    """The cell's key without the protector's parameters and model, which a change may alter."""
    protector = MethodInfo(name=record.protector.name)
    return record.model_copy(update={"protector": protector, "surrogate": None, "judge": None}).key


def _join(old: list[Record], new: list[Record]) -> tuple[list[_Pair], list[Record], list[Record]]:
    """Give the pairs of records at one place, and those that only the old or the new run has."""

    def distance(pair: _Pair) -> tuple[object, ...]:
        a, b = (record.protector for record in pair)
        is_moved = pair[0].suite != pair[1].suite
        return len(_changed(a, b)), a.overrides != b.overrides, is_moved, a.label, b.label

    offered = grouped(new, _place)
    pairs, taken = [], set[int]()
    # Where a suite lists a protector several times, the nearest parameters go together.
    for pair in sorted(((a, b) for a in old for b in offered.get(_place(a), [])), key=distance):
        if taken.isdisjoint(map(id, pair)):
            taken.update(map(id, pair))
            pairs.append(pair)
    return pairs, [r for r in old if id(r) not in taken], [r for r in new if id(r) not in taken]


def _changed(old: MethodInfo, new: MethodInfo) -> list[str]:
    """The parameters that differ. One that a release adds is no difference."""
    return [key for key, value in old.parameters.items() if new.parameters.get(key, value) != value]


def _subject(cell: tuple[Record | None, Record | None]) -> tuple[str, str, str]:
    """The suite, protector and parameters of a cell, with "old → new" for a change."""
    sides = [record for record in cell if record]
    changed = _changed(sides[0].protector, sides[-1].protector)
    texts = []
    for record in sides:
        shown = {key: record.protector.parameters[key] for key in changed if key != "model"}
        parameters = spell({**distinguishing(record.protector, record.surrogate), **shown})
        texts.append(", ".join(filter(None, [parameters, record.surrogate])))
    text = texts[0] if texts[0] == texts[-1] else " → ".join(t or "defaults" for t in texts)
    return sides[-1].suite, sides[-1].protector.name, text


def _unjudged(cells: Iterable[tuple[Record | None, Record | None]], lost: str) -> Iterator[Finding]:
    """Report the cells that did not succeed in both runs."""
    found = defaultdict(list)
    for old, new in cells:
        if old and old.status != "ok":
            found[_SKIPPED, f"{old.status} in the old run"].append(old)
        elif old and not new:
            found[lost, "not in the new run"].append(old)
        elif new and (new.status == "failed" or (old and new.status == "skipped")):
            found["FAILED", new.reason or new.status].append(new)
        elif new and not old:
            found[_SKIPPED, "not in the old run"].append(new)
    for (outcome, reason), (record, *others) in found.items():
        alone = f"{record.clip.name}, {_setting(record)}"
        yield Finding("cells", outcome, reason, f"{len(others) + 1:,} cells" if others else alone)


def _changes(pairs: list[_Pair], tolerances: Tolerances, lost: str) -> Iterator[Finding]:
    """Put one protector's cells through the gates."""
    # The second seed protects nothing, and no run times it afresh.
    pairs = [pair for pair in pairs if pair[0].protector.name != SECOND_SEED]
    checks = [(gate, *pair) for pair in pairs for gate in _gates(pair[0], tolerances)]
    for gate, cells in grouped(checks, lambda check: check[0]).items():
        by_clip, gaps, score = defaultdict(list), set(), gate.field if gate.metric else None
        for _, old, new in cells:
            sides = (r.scores if score else dict(r.cost or {}) for r in (old, new))
            values = (side.get(gate.field) for side in sides)
            before, after = (None if x is None or math.isnan(x) else x for x in values)
            if before is None and after is None:
                continue
            if reason := _obstacle(gate, old, new):
                gaps.add((_SKIPPED, reason))
            elif before is None:
                gaps.add((_SKIPPED, "not measured in the old run"))
            elif after is None:
                gaps.add((lost if score else _SKIPPED, "not measured in the new run"))
            else:
                by_clip[old.clip.sha256].append((before, after))
        if by_clip:
            yield _weigh(gate, [_means(figures) for figures in by_clip.values()])
        yield from (Finding(gate.topic, *gap, gate.where, score) for gap in sorted(gaps))
    if pairs and not any(gate.metric for gate, *_ in checks):
        yield Finding("strength", _SKIPPED, "the old run has no score of it")


def _gates(old: Record, tolerances: Tolerances) -> Iterator[_Gate]:
    """The gates on a cell. They follow the old record, so that a suite can gain a metric."""
    yield _Gate("time", "protect_seconds", tolerances.time, tolerances.time_floor_seconds)
    # Most of a peak is libraries and weights, so a share of it would hide a leak.
    yield _Gate("peak memory", "peak_memory_bytes", 0, tolerances.memory_megabytes * 10**6)
    yield _Gate("gradient evaluations", "gradient_evaluations", tolerances.evaluations, 0)
    scores = {name: name + "-drop" * (m.role == "prompt") for name, m in old.metrics.items()}
    held = [name for name, score in scores.items() if score in old.scores]
    limit, where = tolerances.strength, _setting(old)
    for name in [name for name in held if old.metrics[name].role in _STRENGTH_ROLES] or held:
        metric = old.metrics[name]
        # The approach to a target lies near 0 for most methods, where a share would mean nothing.
        share, floor = (0, limit / 2) if metric.role == "aim" else (limit, limit / 10)
        # A drop runs against the score that drops.
        higher = (metric.stronger == "higher") != (metric.role == "prompt")
        yield _Gate("strength", scores[name], share, floor, name, higher, where)


def _obstacle(gate: _Gate, old: Record, new: Record) -> str | None:
    """Say why a gate cannot compare two records of one cell, if it cannot."""
    if any(record.cost and record.cost.self_reported for record in (old, new)):
        if not gate.metric:
            return "a self-reported cost"
    # Two measurements differ at least by their id. Without a cost, equal inputs mean one result.
    elif old.cost == new.cost and (old.cost or old.inputs == new.inputs):
        return "the same cached result: run with --fresh"
    if metric := old.metrics.get(gate.metric):
        was = old.editor, old.countermeasure, metric
        now = new.editor, new.countermeasure, new.metrics.get(gate.metric)
        for a, b in zip(was, now, strict=True):
            is_newer = a and b and None not in (a.version, b.version) and a.version != b.version
            if a and b and (is_newer or _changed(a, b) or a.weights != b.weights):
                return f"{a.name} changed"
        if metric.scope == "latent" and old.judge and new.judge:
            field = "fingerprint" if old.judge.fingerprint and new.judge.fingerprint else "name"
            if getattr(old.judge, field) != getattr(new.judge, field):
                return "another encoder scored it"
    elif old.cost and new.cost and gate.topic != "gradient evaluations":
        if old.cost.hardware != new.cost.hardware:
            return "the first run on this hardware: keep it as a baseline"
        if gate.topic == "time" and (old.cost.shared_device or new.cost.shared_device):
            return "a shared device"
    return None


def _means(figures: list[tuple[float, float]]) -> tuple[float, float]:
    return fmean(old for old, _ in figures), fmean(new for _, new in figures)


def _weigh(gate: _Gate, clips: list[tuple[float, float]]) -> Finding:
    """Judge the mean of the clips' old and new figures, or for memory the clip that grew most."""
    worst = max(clips, key=lambda clip: clip[1] - clip[0])
    old, new = worst if gate.topic == "peak memory" else _means(clips)
    gain = new - old if gate.higher_is_better else old - new
    allowance = max(gate.share * abs(old), gate.floor) if math.isfinite(old) else 0
    outcome = "WORSE" if gain < -allowance else "better" if gain > allowance else "same"
    remark = f"tolerance {_show(gate.topic, allowance)}" if outcome == "WORSE" else ""
    return Finding(
        gate.topic, outcome, remark, gate.where, gate.field if gate.metric else None, old, new
    )


def _budget(records: list[Record]) -> Iterator[Finding]:
    """Report the worst clip against each limit. A budget needs no baseline."""
    found = defaultdict(list)
    for record in records:
        if (cost := record.cost) and (verdict := record.verdict):
            time = cost.protect_seconds, verdict.limit_seconds, record.clip.name
            memory = cost.peak_memory_bytes, verdict.limit_memory_bytes, record.clip.name
            reason = "a shared device" if cost.shared_device else "only a few steps ran"
            if verdict.within_memory is None:
                reason = "--set changed the workload"
            found["time budget", reason if verdict.within_time is None else ""].append(time)
            found["memory budget", reason if verdict.within_memory is None else ""].append(memory)
    for (topic, withheld), uses in found.items():
        used, limit, clip = max(uses)
        outcome = "OVER BUDGET" if used > limit else "within budget"
        judged = Finding(topic, outcome, f"limit {_show(topic, limit)}", clip, new=used)
        yield Finding(topic, _SKIPPED, withheld) if withheld else judged


def _setting(record: Record) -> str:
    """Name what a protection was put through, such as "h264, sdedit, sd-1.5, ε 15"."""
    methods = record.countermeasure, record.editor
    labels = [method.label for method in methods if method and method.role != "lossless"]
    return ", ".join(filter(None, [*labels, record.victim, f"ε {record.epsilon}"]))


def _name_workloads(subjects: Iterable[Subject]) -> str:
    return _listed(f"{s.suite} ({' or '.join(s.workloads[:3])})" for s in subjects if s.workloads)


def _show(topic: str, value: float | None) -> str:
    if value is None:
        return BLANK
    if "time" in topic:
        return f"{value:,.2f} s"
    if "memory" in topic:
        return f"{value / 10**6:,.0f} MB"
    return f"{value:.3f}" if topic == "strength" else f"{value:,.0f}"


def _listed(words: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(words))
    return " and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))
