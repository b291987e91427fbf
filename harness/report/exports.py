"""Gives a report to its readers: as rows in Python, as files in a folder, and in a terminal."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pandas import DataFrame, concat
from pydantic_core import to_json
from rich.console import Console
from rich.text import Text

from uvcg.harness.report import plots
from uvcg.harness.report.appendix import appendices, budget_answers, progress, quoted_tables
from uvcg.harness.report.formats import latex_table, markdown_table, print_table
from uvcg.harness.report.frame import SECONDS, name_cell, name_protector
from uvcg.harness.report.page import index_page
from uvcg.harness.report.ranking import RUNNER_UP, Leaderboard, build_leaderboard
from uvcg.harness.report.tables import Tables
from uvcg.harness.store.records import FORMAT, Record
from uvcg.harness.store.results import Results, collector_paused, refuse_foreign_report
from uvcg.harness.util.files import write_atomically
from uvcg.harness.util.wording import escape_markdown, plain

FEW = 6
"""The terminal and the LaTeX hold no more headlines than this."""


def table(results: Results, against: str | None = None) -> list[dict[str, Any]]:
    """Return the rows of leaderboard.csv: one for each protector in each setting.

    A figure that is unknown is None.

    Args:
        against: the name of a further entry to compare the others with.
    """
    board = build_leaderboard(results, against)
    timings = [measure for measure in board.measures.values() if measure.source == SECONDS]
    machines = [
        "; ".join(f"{m.tag} {m.origin}".strip() for m, has in zip(timings, row, strict=True) if has)
        for row in board.means[[measure.name for measure in timings]].notna().to_numpy()
    ]
    own = board.standings.join(DataFrame({"hardware": machines}, board.means.index))
    own = own.astype({"rank": "Int64", "size": "Int64"})
    for optional in "editor", "surrogate", "victim", "size", "ranked_by", "hardware", "judge":
        own[optional] = own[optional].where(own[optional].astype(bool))
    parts = [own.loc[:, "protector":"size"], board.means]
    parts.append(own[["rank", "ranked_by", "effect_low", "effect_high"]])
    for name, found in board.differences.groupby("reference", sort=False):
        if name != RUNNER_UP:
            gains = found.set_index("standing")[["mean", "conclusion"]]
            parts.append(gains.set_axis([f"gain_over_{name}", f"against_{name}"], axis=1))
    parts += [own[["clips", "clips_attempted"]], own.loc[:, "cells_ok":"shared_device"]]
    parts.append(own[["hardware", "self_reported", "role", "optimises_ranking", "judge"]])
    return _dictionaries(concat([part.reindex(own.index) for part in parts], axis=1))


def _dictionaries(frame: DataFrame) -> list[dict[Any, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _csv(rows: list[dict[str, Any]]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
        if not isinstance(value, str):
            return value
        text = plain(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    lines = [map(inert, line) for line in (rows[0], *(row.values() for row in rows))]
    return DataFrame(lines, dtype=object).to_csv(index=False, header=False, lineterminator="\n")


def _json(board: Leaderboard, rows: list[dict[str, Any]]) -> bytes:
    """Return leaderboard.json: the CSV's rows with their statistics, and the cells they lack."""

    def identify(record: Record) -> dict[str, object]:
        return {"id": record.id, "protector": name_protector(record), "cell": name_cell(record)}

    entries: dict[int, dict[str, Any]] = {
        index: row | {"clips_by_column": {}, "differences": {}}
        for index, row in zip(board.standings.index, rows, strict=True)
    }
    for index, name, clips in board.by_clip.groupby(level=[0, 1]).size().reset_index().to_numpy():
        entries[index]["clips_by_column"][name] = clips
    names, results = board.standings["name"].to_dict(), board.results
    tested = board.differences[board.differences["reference"] != RUNNER_UP]
    for found in _dictionaries(tested.dropna(subset="conclusion")):
        entries[found["standing"]]["differences"][found["reference"]] = {
            "against": names[found["rival"]],
            "mean": found["mean"],
            "interval": None if found["low"] is None else (found["low"], found["high"]),
            **{key: int(found[key]) for key in ("clips", "wins", "losses")},
            **{key: found[key] for key in ("p_value", "conclusion")},
        }
    content = {
        "format": FORMAT,
        "columns": {n: {"better": m.better, "origin": m.origin} for n, m in board.measures.items()},
        "entries": list(entries.values()),
        "unfinished": [
            identify(record) | {"status": record.status, "reason": record.reason}
            for record in results.records
            if record.status != "ok"
        ],
        "overridden": [
            identify(old) | {"created": old.created, "scores": old.scores, "kept": new.scores}
            for old, new in results.overridden
        ],
        "paper_reported": quoted_tables(results),
    }
    return to_json(content, indent=1, inf_nan_mode="strings") + b"\n"


def _title(results: Results) -> str:
    return f"Leaderboard: {', '.join(sorted({record.suite for record in results.records}))}"


@collector_paused()
def write_reports(results: Results, out: Path, against: str | None = None, **site: Any) -> None:
    """Write the leaderboard in each format, its plots, frames.png and index.html.

    Args:
        against: the name of a further entry to compare the others with.
        site: what index.html shows as a public page: its picture, invitations and repository.
    """
    refuse_foreign_report(out)
    board, rows = build_leaderboard(results, against), table(results, against)
    tables, title, answers = Tables(board), _title(results), budget_answers(results.records)
    descriptions = dict.fromkeys(manifest.description.strip() for manifest in results.manifests)
    about = " ".join([*(f"{d.removesuffix('.')}." for d in descriptions if d), progress(board)])
    headline, *others = map(tables.headline, tables.families)
    parts = {"Other settings": others, "Checks": appendices(tables), "Rankings": tables.rankings()}
    sections = {heading: found for heading, part in parts.items() if (found := list(part))}
    blocks = [*map(escape_markdown, [title, *answers, about]), markdown_table(headline)]
    for heading, found in sections.items():
        blocks += [f"## {heading}", *map(markdown_table, found)]
    floats = [
        latex_table(tables.for_paper(family), f"tab:uvcg-{number or 'headline'}")
        for number, family in enumerate(tables.families[:FEW])
    ]
    files: dict[str, Any] = {
        "leaderboard.json": _json(board, rows),  # First, because it marks the folder as a report's.
        "leaderboard.csv": _csv(rows),
        "leaderboard.md": "# " + "\n\n".join(blocks) + "\n",
        "leaderboard.tex": "\n".join(floats),
        **plots.draw_all(tables),
    }
    for name, content in files.items():
        if content:
            write_atomically(out / name, content)
        else:  # An earlier report's picture would pass for this one's.
            (out / name).unlink(missing_ok=True)
    text = {"title": title, "answers": answers, "about": about, "sections": sections}
    drawn = [kind for kind in plots.KINDS if files[f"plot-{kind}.svg"]]
    page = index_page(board, out, files=files, plots=drawn, headline=headline, site=site, **text)
    write_atomically(out / "index.html", page)


def print_leaderboard(results: Results, console: Console, against: str | None = None) -> None:
    """Print the budget's answer, each editor's headline, and whatever needs attention."""
    tables = Tables(build_leaderboard(results, against))
    for line in *budget_answers(results.records), f"{_title(results)}. {progress(tables.board)}":
        console.print(Text(plain(line)))
    said: set[str] = set()  # A footnote is printed once, unless it excuses an unranked table.
    for each in *map(tables.headline, tables.families[:FEW]), *appendices(tables):
        print_table(replace(each, notes=[note for note in each.notes if note not in said]), console)
        said.update(note for note in each.notes if not note.startswith("Nothing"))
