"""What a comparison found, and whether that is a pass."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_json

from uvcg.harness.report.analysis.names import grouped
from uvcg.harness.report.tables import BLANK, Column, Field, Table, figure, label
from uvcg.harness.util.wording import counted, plain

MEGABYTE = 10**6

Topic = Literal[
    "time",
    "peak memory",
    "gradient evaluations",
    "strength",
    "time budget",
    "memory budget",
    "cells",
]
Outcome = Literal[
    "same",
    "better",
    "within budget",
    "not compared",
    "WORSE",
    "OVER BUDGET",
    "MISSING",
    "FAILED",
    "UNPROVEN",
]
_COSTS: tuple[Topic, ...] = ("time", "peak memory")
_GATES: tuple[Topic, ...] = (*_COSTS, "gradient evaluations", "strength")
_WEIGHED: tuple[Outcome, ...] = ("same", "better", "WORSE")
_BROKEN: tuple[Outcome, ...] = ("WORSE", "OVER BUDGET", "MISSING", "FAILED", "UNPROVEN")


@dataclass(frozen=True)
class Finding:
    """The outcome of one check on one protector."""

    topic: Topic
    outcome: Outcome
    remark: str = ""
    """The tolerance or limit that applied, or why there is no figure."""
    where: str = ""
    """The setting or cell, if the protector has several."""
    score: str | None = None
    """For strength, the key in `Record.scores`."""
    old: float | None = None
    new: float | None = None

    @property
    def measure(self) -> str:
        """What was checked, such as "strength: lpips-vgg"."""
        return f"{self.topic}: {self.score}" if self.score else self.topic


@dataclass(frozen=True)
class Subject:
    """One protector in one suite, with all that was found about it."""

    suite: str
    protector: str
    parameters: str
    """Those that differ from the defaults, as "old → new" if they changed."""
    workloads: list[str]
    """The shapes of the new run's clips."""
    findings: list[Finding]


@dataclass(frozen=True)
class Comparison:
    """A new run, judged against a baseline."""

    baseline: str
    subjects: list[Subject]
    strict: bool = False
    """Fail unless all times and peaks were compared."""

    @property
    def findings(self) -> list[Finding]:
        """Those of all subjects."""
        return [finding for subject in self.subjects for finding in subject.findings]

    @property
    def failure(self) -> str | None:
        """Why the comparison fails, or None if it passes."""
        if broken := [finding for finding in self.findings if finding.outcome in _BROKEN]:
            topics = _listed(finding.topic for finding in broken)
            return f"{counted(len(broken), 'check')} broken ({topics})"
        if not (weighed := self._topics(*_WEIGHED)):
            return "nothing was compared"
        gaps = [t for t in _COSTS if t not in weighed or t in self._topics("not compared")]
        return f"--strict needs {_listed(gaps)} to be compared" if self.strict and gaps else None

    @property
    def summary(self) -> str:
        """One line, which gives the result and says what was compared and what was not."""
        sentences = [f"Failed: {self.failure}." if self.failure else "Passed."]
        if checked := self._topics(*_WEIGHED, "within budget", "OVER BUDGET"):
            sentences.append(f"Compared: {_listed(checked)}, on {_listed(self._workloads())}.")
        sentences.append(f"Not compared: {'; '.join(self._gaps()) or 'nothing'}.")
        return plain(" ".join(sentences))

    def table(self) -> Table:
        """A row for each finding."""
        columns = [label("Protector"), label("Measure"), Column("Old"), Column("New")]
        rows = [
            [
                Field("")
                if n
                else Field(f"{subject.suite}: {subject.protector}", detail=subject.parameters),
                Field(finding.measure, detail=finding.where),
                _field(finding.topic, finding.old),
                _field(finding.topic, finding.new),
                Field(finding.outcome, detail=finding.remark, strong=finding.outcome in _BROKEN),
            ]
            for subject in self.subjects
            for n, finding in enumerate(subject.findings)
        ]
        return Table(f"Against {self.baseline}", [*columns, label("Outcome")], rows, keys=5)

    def json(self) -> str:
        """The result for a program. Infinities are strings, as in records."""
        result = {
            "passed": self.failure is None,
            "summary": self.summary,
            "baseline": self.baseline,
            "subjects": self.subjects,
        }
        return to_json(result, indent=2, inf_nan_mode="strings").decode()

    def _topics(self, *outcomes: Outcome) -> list[Topic]:
        return [finding.topic for finding in self.findings if finding.outcome in outcomes]

    def _workloads(self) -> Iterator[str]:
        checked = (s for s in self.subjects if any(f.new is not None for f in s.findings))
        for suite, subjects in grouped(checked, lambda subject: subject.suite).items():
            shapes = {shape for subject in subjects for shape in subject.workloads}
            yield f"{suite} ({shapes.pop() if len(shapes) == 1 else 'clips of several shapes'})"

    def _gaps(self) -> Iterator[str]:
        gaps = [(s, f) for s in self.subjects for f in s.findings if f.outcome == "not compared"]
        for reason, members in grouped(gaps, lambda gap: gap[1].remark).items():
            names = {subject.protector for subject, _ in members}
            whose = names.pop() if len(names) == 1 else f"{len(names)} protectors"
            topics = _listed(finding.topic for _, finding in members)
            yield f"{topics} of {whose} in {_listed(s.suite for s, _ in members)} ({reason})"
        seen = {finding.topic for finding in self.findings}
        if unseen := [topic for topic in _GATES if topic not in seen]:
            yield f"{_listed(unseen)} (no figures on both sides)"


def show(topic: Topic, value: float) -> str:
    """A figure with the unit of its topic."""
    match topic:
        case "time" | "time budget":
            return f"{value:,.2f} s"
        case "peak memory" | "memory budget":
            return f"{value / MEGABYTE:,.0f} MB"
        case "gradient evaluations":
            return f"{value:,.0f}"
    return figure(value)


def _field(topic: Topic, value: float | None) -> Field:
    return BLANK if value is None else Field(show(topic, value), value)


def _listed(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} and {last}" if others else last
