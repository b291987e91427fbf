"""Cost against the budget: each protection's verdict, and the history of saved runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from uvcg.harness.report.analysis.names import grouped, name_hardware, protector_of
from uvcg.harness.report.tables import Column, Field, Table, label, number
from uvcg.harness.store.records import Cost, Record, Verdict
from uvcg.harness.store.results import SavedRun
from uvcg.harness.util.terms import PAPER_FRAMES, PAPER_MEMORY_BYTES, PAPER_SECONDS, PAPER_SIZE
from uvcg.harness.util.wording import GIGABYTE, describe_shape

PAPER_BUDGET = (
    f"The paper's {PAPER_SECONDS:,} s and {PAPER_MEMORY_BYTES / GIGABYTE:g} GB are for "
    f"{describe_shape((PAPER_FRAMES, PAPER_SIZE, PAPER_SIZE))} on an RTX A6000."
)


@dataclass(frozen=True)
class Limit:
    """What one protection used of one resource, against its suite's budget."""

    resource: Literal["time", "memory"]
    used: float
    allowed: float
    withheld: str
    """Why there is no verdict. It is empty if there is one."""

    @property
    def is_broken(self) -> bool:
        """Whether there is a verdict, and it goes against the protector."""
        return not self.withheld and self.used > self.allowed


def limits(record: Record) -> list[Limit]:
    """The limits on time and on memory, or none if the record's suite has no budget."""
    cost, verdict = record.cost, record.verdict
    if cost is None or verdict is None:
        return []
    reduced = f"--set reduced its {', '.join(verdict.reduced_by)}" if verdict.reduced_by else ""
    short = "only a few steps ran" if verdict.within_time is None else ""
    untimed = "a shared device" if cost.shared_device else short
    return [
        Limit("time", cost.protect_seconds, verdict.limit_seconds, reduced or untimed),
        Limit("memory", cost.peak_memory_bytes, verdict.limit_memory_bytes, reduced),
    ]


def name_workload(record: Record) -> str:
    """Such as "40 frames of 512×512"."""
    return describe_shape((record.clip.frames, record.clip.height, record.clip.width))


def _gigabytes(size: int) -> Field:
    return Field(f"{size / GIGABYTE:.2f}", size)


def budget_tables(records: Iterable[Record]) -> Iterator[Table]:
    """For each kind of hardware, its protections against their budgets."""
    # Every editor's cell repeats its protection's verdict.
    judged = {
        (protector_of(r), r.clip.sha256, r.epsilon, r.seed, r.cost.hardware): (r, r.cost, r.verdict)
        for r in records
        if r.verdict and r.cost
    }
    columns = [
        label("Protector"),
        label("Clip"),
        Column("Measured seconds"),
        Column("Projected seconds"),
        label("Time"),
        Column("Peak GB"),
        label("Memory"),
    ]
    for hardware, members in grouped(judged.values(), lambda item: item[1].hardware).items():
        notes = []
        if any(verdict.projected_seconds is not None for *_, verdict in members):
            notes.append(
                "A projection is the whole workload at the pace of the few steps that were "
                "measured. It gets no verdict."
            )
        rows = [_budget_row(*member) for member in members]
        yield Table(name_hardware(hardware), columns, rows, notes, keys=2).without_blank_columns()


def _budget_row(record: Record, cost: Cost, verdict: Verdict) -> list[Field]:
    time, memory = limits(record)
    return [
        Field(protector_of(record).in_full),
        Field(record.clip.name, detail=name_workload(record)),
        number(cost.protect_seconds),
        number(verdict.projected_seconds),
        _judgement(time, f"{time.allowed:,.10g} s"),
        _gigabytes(cost.peak_memory_bytes),
        _judgement(memory, f"{memory.allowed / GIGABYTE:.3g} GB"),
    ]


def _judgement(limit: Limit, allowed: str) -> Field:
    if limit.withheld:
        return Field("no verdict", detail=limit.withheld)
    word = "OVER" if limit.is_broken else "within"
    return Field(word, detail=f"limit {allowed}", strong=limit.is_broken)


@dataclass(frozen=True)
class Reading:
    """What one protector cost on one workload, in one saved run."""

    position: int
    run: str
    series: str
    hardware: str
    seconds: float | None
    """None where every timing was taken on a shared device."""
    projected_seconds: float | None
    memory_bytes: int


def readings(history: Sequence[SavedRun]) -> Iterator[Reading]:
    """The cost of each protector and workload, run by run."""
    for position, run in enumerate(history):
        costed = [(record, record.cost) for record in run.records if record.cost]
        groups = grouped(costed, lambda item: (_series(item[0]), name_hardware(item[1].hardware)))
        for (series, hardware), members in groups.items():
            alone = [(record, cost) for record, cost in members if not cost.shared_device]
            verdicts = [record.verdict for record, _ in alone if record.verdict]
            projections = [s for v in verdicts if (s := v.projected_seconds) is not None]
            yield Reading(
                position=position,
                run=run.name,
                series=series,
                hardware=hardware,
                seconds=fmean([cost.protect_seconds for _, cost in alone]) if alone else None,
                projected_seconds=fmean(projections) if projections else None,
                memory_bytes=max(cost.peak_memory_bytes for _, cost in members),
            )


def _series(record: Record) -> str:
    return f"{protector_of(record)}, {name_workload(record)}"


def history_tables(history: Sequence[SavedRun]) -> Iterator[Table]:
    """For each kind of hardware, the costs of the saved runs, if there are several."""
    if len(history) < 2:
        return
    columns = [
        label("Protector"),
        label("Run"),
        Column("Measured seconds"),
        Column("Projected seconds"),
        Column("Peak GB"),
    ]
    for hardware, members in grouped(readings(history), lambda reading: reading.hardware).items():
        rows = [
            [
                Field(reading.series),
                Field(reading.run, reading.position),
                number(reading.seconds),
                number(reading.projected_seconds),
                _gigabytes(reading.memory_bytes),
            ]
            for reading in sorted(members, key=lambda reading: reading.series)
        ]
        yield Table(hardware, columns, rows, [PAPER_BUDGET], keys=2).without_blank_columns()
