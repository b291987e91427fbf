"""Everything that a report says in words and tables, whatever its format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from uvcg.harness.report.analysis.leaderboard import Leaderboard
from uvcg.harness.report.analysis.names import grouped, name_cell, protector_of
from uvcg.harness.report.budget import budget_tables, history_tables
from uvcg.harness.report.render import crossings
from uvcg.harness.report.render.headline import headline_table
from uvcg.harness.report.render.rankings import ranking_section
from uvcg.harness.report.tables import Column, Field, Section, Table, label
from uvcg.harness.store.records import Record, ReportedTable
from uvcg.harness.store.results import Results
from uvcg.harness.util.wording import counted

NAMED_CELLS = 3
"""How many of the cells that share a reason are named. leaderboard.json lists them all."""
MAX_DETAILED_ENTRIES = 500
"""A larger sweep gets its rankings alone. Nobody reads the rest except from the CSV or JSON."""


@dataclass(frozen=True)
class Document:
    """A report's content. Each part is built when a format first asks for it."""

    results: Results
    leaderboard: Leaderboard

    @property
    def title(self) -> str:
        """It names the suites."""
        return f"Leaderboard: {', '.join(sorted({r.suite for r in self.results.records}))}"

    @property
    def description(self) -> str:
        """What the suites say of themselves."""
        texts = dict.fromkeys(manifest.description.strip() for manifest in self.results.manifests)
        return " ".join(f"{text.removesuffix('.')}." for text in texts if text)

    @cached_property
    def summary(self) -> str:
        """How many cells are done, and whatever is missing from the tables."""
        results = self.results
        statuses = Counter(record.status for record in results.records)
        planned = {cell for manifest in results.manifests for cell in manifest.cells}
        parts = [f"{counted(statuses['ok'], 'cell')} done"]
        parts += [f"{n:,} {status}" for status in ("failed", "skipped") if (n := statuses[status])]
        if remaining := len(planned - results.attempted):
            parts.append(f"{remaining:,} not yet run")
        sentences = [f"{', '.join(parts)}."]
        if overridden := len(results.overridden):
            sentences.append(f"Newer scores overrode {counted(overridden, 'record')}.")
        asked = {name for r in results.records if r.status == "ok" for name in r.metrics}
        if unscored := sorted(asked - {measure.source for measure in self.leaderboard.measures}):
            sentences.append(
                f"No score of {', '.join(unscored)}: no cell had the editor, prompt, target or "
                "motion that it needs."
            )
        return " ".join(sentences)

    @cached_property
    def headline(self) -> Table:
        """The table to quote."""
        return headline_table(self.leaderboard.headlines[0], self.leaderboard)

    @cached_property
    def rankings(self) -> list[Section]:
        """One for each setting."""
        rankings, measures = self.leaderboard.rankings, self.leaderboard.measures
        detailed = sum(len(ranking.entries) for ranking in rankings) <= MAX_DETAILED_ENTRIES
        return [ranking_section(ranking, measures, detailed) for ranking in rankings]

    @cached_property
    def others(self) -> list[Section]:
        """Whatever else the results give rise to, the most urgent first."""
        results, leaderboard = self.results, self.leaderboard
        others: dict[str, Iterable[Table]] = {
            "Failed and skipped cells": _problem_tables(results.records),
            "Overridden records": _overridden_tables(results),
            "Budget": budget_tables(results.records),
            "Equal visibility": crossings.equal_visibility_tables(leaderboard),
            "Latent measures as proxies": crossings.correlation_tables(leaderboard),
            "Transfer between models": crossings.transfer_tables(leaderboard),
            "History": history_tables(results.history),
            "Worst cases in other settings": (
                headline_table(headline, leaderboard)
                for headline in leaderboard.headlines[1:]
                if len(headline.rankings) > 1
            ),
            "Paper-reported figures": map(_quoted, reported_tables(results)),
        }
        sections = [Section(title, list(tables)) for title, tables in others.items()]
        return [section for section in sections if section.tables]


def reported_tables(results: Results) -> list[ReportedTable]:
    """The figures that the suites quote from papers, each once."""
    tables = (table for manifest in results.manifests for table in manifest.reported)
    return list({table.model_dump_json(): table for table in tables}.values())


def _quoted(table: ReportedTable) -> Table:
    def field(value: str | float) -> Field:
        return Field(value) if isinstance(value, str) else Field(f"{value:,.10g}", value)

    width = max([len(table.columns), *map(len, table.rows)])
    rows = [[*map(field, row), *[Field("")] * (width - len(row))] for row in table.rows]
    titles = table.columns + [""] * (width - len(table.columns))
    columns = [
        Column(title, numeric=any(row[index].value is not None for row in rows))
        for index, title in enumerate(titles)
    ]
    keys = next((index for index, column in enumerate(columns) if column.numeric), 0)
    note = "Quoted from the paper, not measured here. Its workload and hardware are its own."
    return Table(f"{table.title} (paper-reported)", columns, rows, [note], keys=keys)


def _problem_tables(records: Iterable[Record]) -> Iterator[Table]:
    unfinished = grouped((r for r in records if r.status != "ok"), lambda record: record.status)
    for status, members in sorted(unfinished.items()):
        causes = [(record, record.reason or "no reason was recorded") for record in members]
        yield _cells_by_cause(f"{counted(len(members), 'cell')} {status}", causes)


def _overridden_tables(results: Results) -> Iterator[Table]:
    """The records whose scores gave way, in a merge, to different ones for the same cell."""
    if results.overridden:
        causes = [
            (old, f"a record of {new.suite} from {new.created[:10]} has other scores")
            for old, new in results.overridden
        ]
        yield _cells_by_cause(f"{counted(len(causes), 'record')} overridden", causes)


def _cells_by_cause(title: str, causes: Sequence[tuple[Record, str]]) -> Table:
    rows = []
    groups = grouped(causes, lambda cause: (protector_of(cause[0]), cause[1]))
    for (protector, reason), members in sorted(groups.items()):
        cells = "; ".join(name_cell(record) for record, _ in members[:NAMED_CELLS])
        if (others := len(members) - NAMED_CELLS) > 0:
            cells += f"; and {others:,} more, in leaderboard.json"
        count = Field(f"{len(members):,}", len(members), cells)
        rows.append([Field(protector.in_full), Field(reason), count])
    return Table(title, [label("Protector"), label("Reason"), label("Cells")], rows, keys=3)
