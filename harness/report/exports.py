"""Gives a report to its readers: as rows in Python, as files in a folder, and in a terminal."""

import csv
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any

from pandas import DataFrame, concat
from pydantic_core import to_json
from rich.console import Console
from rich.text import Text

from uvcg.harness.report import plots
from uvcg.harness.report.formats import latex_table, markdown_table, print_table
from uvcg.harness.report.frame import SECONDS, name_cell, name_protector
from uvcg.harness.report.page import data_url, index_page
from uvcg.harness.report.ranking import RUNNER_UP, Leaderboard, build_leaderboard
from uvcg.harness.report.tables import Tables, quoted_tables
from uvcg.harness.store.records import FORMAT, Record
from uvcg.harness.store.results import Results, collector_paused, refuse_foreign_report
from uvcg.harness.util.files import write_atomically
from uvcg.harness.util.wording import escape_markdown, plain

FEW_RANKINGS = 8
"""A terminal shows each ranking, and the page unfolds it, where there are no more than this."""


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

    text = StringIO()
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(inert, line) for line in lines)
    return text.getvalue()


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


@collector_paused()
def write_reports(results: Results, out: Path, against: str | None = None) -> None:
    """Write the leaderboard in each format, its plots, frames.png and index.html.

    Args:
        against: the name of a further entry to compare the others with.
    """
    refuse_foreign_report(out)
    board, rows = build_leaderboard(results, against), table(results, against)
    # First, because it marks the folder as a report's.
    write_atomically(out / "leaderboard.json", _json(board, rows))
    write_atomically(out / "leaderboard.csv", _csv(rows))

    tables = Tables(board)
    descriptions = dict.fromkeys(manifest.description.strip() for manifest in results.manifests)
    summary = " ".join([*(f"{d.removesuffix('.')}." for d in descriptions if d), tables.summary])
    headline, *others = tables.headlines()
    parts = {"Other headlines": others, **tables.others(), "Rankings": tables.rankings()}
    sections = {heading: found for heading, part in parts.items() if (found := list(part))}
    blocks = [*map(escape_markdown, [tables.title, summary]), markdown_table(headline)]
    for heading, found in sections.items():
        blocks += [f"## {heading}", *map(markdown_table, found)]
    write_atomically(out / "leaderboard.md", "# " + "\n\n".join(blocks) + "\n")
    write_atomically(out / "leaderboard.tex", latex_table(headline, "tab:uvcg-headline"))

    for kind in plots.KINDS:
        for stale in out.glob(f"plot-{kind}-[0-9].svg"):
            stale.unlink(missing_ok=True)
    pictures = []
    for name, caption, svg in plots.draw_plots(board):
        write_atomically(out / name, svg)
        pictures.append((caption, data_url(name, svg)))
    if grid := plots.frame_grid(board):
        write_atomically(out / "frames.png", grid)
    text = {"title": tables.title, "summary": summary, "headline": headline, "sections": sections}
    page = index_page(board, out, plots=pictures, few=FEW_RANKINGS, **text)
    write_atomically(out / "index.html", page)


def print_leaderboard(results: Results, console: Console, against: str | None = None) -> None:
    """Print the headline, each setting's ranking if there are few, and whatever needs attention."""
    tables = Tables(build_leaderboard(results, against), compact=True)
    console.print(Text.assemble((plain(tables.title), "bold"), ". ", plain(tables.summary)))
    rankings = list(islice(tables.rankings(), FEW_RANKINGS + 1))
    others = [found for part in tables.others().values() for found in islice(part, FEW_RANKINGS)]
    for each in next(tables.headlines()), *rankings * (len(rankings) <= FEW_RANKINGS), *others:
        print_table(each, console)
