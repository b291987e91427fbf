"""The leaderboard as data, at full precision."""

import csv
from io import StringIO

from pydantic_core import to_json

from uvcg.harness.report.analysis.contest import Contest
from uvcg.harness.report.analysis.entries import Entry
from uvcg.harness.report.analysis.leaderboard import Leaderboard, Row
from uvcg.harness.report.analysis.names import name_cell, protector_of
from uvcg.harness.report.render.document import reported_tables
from uvcg.harness.store.records import FORMAT, Record
from uvcg.harness.store.results import Results
from uvcg.harness.util.wording import plain


def leaderboard_csv(rows: list[Row]) -> str:
    """leaderboard.csv."""
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([_inert(value) for value in line] for line in rows[:1])
    writer.writerows([_inert(value) for value in row.values()] for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def leaderboard_json(results: Results, leaderboard: Leaderboard, rows: list[Row]) -> bytes:
    """leaderboard.json: the CSV's rows with their statistics, and the cells that they lack."""
    entries = [(e, ranking.contest) for ranking in leaderboard.rankings for e in ranking.entries]
    content = {
        "format": FORMAT,
        "columns": {
            measure.name: {"better": measure.better, "origin": measure.origin}
            for measure in leaderboard.measures
        },
        "entries": [row | _statistics(*entry) for row, entry in zip(rows, entries, strict=True)],
        "unfinished": [
            _identify(record) | {"status": record.status, "reason": record.reason}
            for record in results.records
            if record.status != "ok"
        ],
        "overridden": [
            _identify(old) | {"created": old.created, "scores": old.scores, "kept": new.scores}
            for old, new in results.overridden
        ],
        "paper_reported": reported_tables(results),
    }
    return to_json(content, indent=1, inf_nan_mode="strings") + b"\n"


def _identify(record: Record) -> dict[str, object]:
    return {"id": record.id, "protector": protector_of(record).in_full, "cell": name_cell(record)}


def _statistics(entry: Entry, contest: Contest) -> dict[str, object]:
    return {
        "clips_by_column": {m.name: len(mean.by_clip) for m, mean in entry.means.items()},
        "differences": {
            name: {"against": other.protector.in_full, **vars(gain), "conclusion": gain.conclusion}
            for name, other in contest.references.get(entry, {}).items()
            if (gain := contest.against(entry, name))
        },
    }
