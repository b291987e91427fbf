"""The parts of a report that rank no setting: its opening lines, budgets, gaps and cross-checks."""

from collections import Counter, defaultdict
from itertools import product

import numpy as np
from pandas import DataFrame, concat

from uvcg.harness.report.formats import Table, figure
from uvcg.harness.report.frame import PROPER_NAMES, name_cell, name_hardware, name_protector
from uvcg.harness.report.ranking import Leaderboard
from uvcg.harness.report.tables import Tables, noted
from uvcg.harness.store.records import Record, ReportedTable
from uvcg.harness.store.results import Results, SavedRun
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.wording import GIGABYTE, counted

_WITHIN = {False: "Over", None: "No verdict on", True: "Within"}


def budget_answers(records: list[Record]) -> list[str]:
    """Set each protector's worst cost against its suite's budget, in a sentence. Failures lead."""
    answers = []
    for record in records:
        if (cost := record.cost) and (verdict := record.verdict):
            name, projected = name_protector(record, "protector"), verdict.projected_seconds
            state = min(map(list(_WITHIN).index, [verdict.within_time, verdict.within_memory]))
            answer = (
                f"{[*_WITHIN.values()][state]} the budget of {verdict.limit_seconds:,.10g} s and "
                f"{verdict.limit_memory_bytes / GIGABYTE:.3g} GB: {name} "
                + (f"would take about {projected:,.0f} s, since a few steps " if projected else "")
                + f"took {figure(cost.protect_seconds)} s{' among other work' * cost.shared_device}"
                f" and {cost.peak_memory_bytes / GIGABYTE:.2f} GB for {record.clip.workload}, "
                f"on {name_hardware(cost)}."
            )
            answers.append((state, -cost.protect_seconds, answer, (name, cost.hardware)))
    worst_first = sorted(answers, key=lambda found: found[:3])
    return [own[0][2] for own in grouped(worst_first, lambda found: found[3]).values()]


def progress(board: Leaderboard) -> str:
    """Say how many cells are done, and which metrics gave no score."""
    results = board.results
    states: Counter[str] = Counter(record.status for record in results.records)
    planned = {cell for manifest in results.manifests for cell in manifest.cells}
    states["not yet run"] = len(planned - results.attempted)
    states["overridden"] = len(results.overridden)
    parts = [f"{counted(states.pop('ok', 0), 'cell')} done"]
    parts += [f"{count:,} {state}" for state, count in sorted(states.items()) if count]
    asked = {name for r in results.records if r.status == "ok" for name in r.metrics}
    unscored = ", ".join(sorted(asked - {m.source for m in board.measures.values()}))
    gap = f" No score of {unscored}: no cell had the editor, prompt, target or motion for it."
    return f"{', '.join(parts)}.{gap if unscored else ''}"


def appendices(tables: Tables) -> list[Table]:
    """Return the remaining tables that have any rows, the most urgent first."""
    results = tables.board.results
    papers = (quoted(table, tables) for table in quoted_tables(results))
    runs = results.history if len(results.history) > 1 else []
    found = _missing_cells(results), *papers, _agreement(tables.standings), _history(runs)
    return [table for table in found if table.rows]


def _missing_cells(results: Results) -> Table:
    """List the cells that failed or were skipped, and the records that a merge overrode."""
    missing = [(r, f"{r.status}: {r.reason}") for r in results.records if r.status != "ok"]
    for old, new in results.overridden:
        missing.append((old, f"overridden: {new.suite} had other scores on {new.created[:10]}"))
    causes = grouped(missing, lambda item: (name_protector(item[0]), item[1]))
    rows = [[*key, f"{len(own):,}", name_cell(own[0][0])] for key, own in sorted(causes.items())]
    return Table("Cells with no score", ["Protector", "Reason", "Cells", "The first"], rows)


def _history(runs: list[SavedRun]) -> Table:
    """List the costs of saved runs, with like work on like hardware together."""
    series = defaultdict(list)
    for name, r, cost in ((run.name, r, r.cost) for run in runs for r in run.records if r.cost):
        series[name_hardware(cost), name_protector(r), r.clip.workload, name].append(cost)
    rows = []
    for key, costs in sorted(series.items(), key=lambda item: item[0][:3]):
        seconds = figure(float(np.mean([cost.protect_seconds for cost in costs])))
        peak = max(cost.peak_memory_bytes for cost in costs) / GIGABYTE
        rows.append([*key, seconds + "†" * any(c.shared_device for c in costs), f"{peak:.2f}"])
    headings = "Hardware", "Protector", "Workload", "Run", "Seconds", "Peak GB"
    return noted("History of saved runs", dict(DataFrame(rows, columns=headings)))


def quoted_tables(results: Results) -> list[ReportedTable]:
    """Return the figures that the suites quote from papers, each once."""
    tables = (table for manifest in results.manifests for table in manifest.reported)
    return list({table.model_dump_json(): table for table in tables}.values())


def quoted(table: ReportedTable, tables: Tables | None = None) -> Table:
    """Lay a paper's figures out. If its first column names editors, ours follow each editor's.

    The second column then names protectors, and a heading such as LPIPS gets the first metric whose
    name starts with it.
    """
    texts = [[v if isinstance(v, str) else f"{v:,.10g}" for v in row] for row in table.rows]
    rows = DataFrame([dict(zip(table.columns, row, strict=False)) for row in texts])
    notes = ["The paper's figures are quoted, not measured. Its clips and hardware are its own."]
    if tables and rows.shape[1] > 2:
        (editor, protector, *headings), means = rows.columns, tables.board.plain_means
        own = tables.standings.query("shown & is_prompted & cells_ok > 0 & column == 'Lossless'")
        ours = DataFrame({editor: own["editor"].map(PROPER_NAMES["editor"])})
        # Where an editor ran in several settings, each row says in which.
        has_several = own.groupby("editor")["family"].transform("nunique") > 1
        ours[protector] = "Ours: " + own["display"] + (", " + own["family"]).where(has_several, "")
        effects = [name for name, m in tables.board.measures.items() if m.aspect == "effect"]
        for title in headings:
            if found := [n for n in effects if n.startswith(title.lower().replace(" ", "-"))]:
                ours[title] = means[found[0]].apply(figure, limits=(1, 1, 1000, 1000))
                notes += [f"Our {title} is {found[0]}."] * (len(found) > 1)
        if len(ours := ours[ours[editor].isin(rows[editor])]):
            rows = concat(part for _, part in concat([rows, ours]).groupby(editor, sort=False))
            notes.append("Ours are means over every lossless edit, whether it worked or not.")
    return Table.of(table.title, dict(rows), notes)


def _agreement(standings: DataFrame) -> Table:
    """Say how well each editor that follows no prompt orders the protectors as the others do."""
    ranked = standings[standings["rank"].notna() & standings["editor"].ne("")]
    rows: list[list[str]] = []
    for (delivery, _), own in ranked.groupby(["delivery", "epsilon"], sort=False):
        scores = own.pivot_table("strength", index="row", columns="family")
        is_prompted = own.groupby("family")["is_prompted"].any()
        for real, stand_in in product(scores.columns[is_prompted], scores.columns[~is_prompted]):
            if len(both := scores[[real, stand_in]].dropna()) > 1:
                orders = np.sign(both.to_numpy()[:, None] - both.to_numpy())
                alike = (orders[..., 0] == orders[..., 1])[np.triu_indices(len(both), 1)]
                spearman = figure(both.corr("spearman").to_numpy()[0, 1], limits=(10, 10))
                pairs = f"{sum(alike)}/{len(alike)}"
                rows.append([f"{real}, {delivery}", stand_in, pairs, spearman])
    headings = "Editor", "Stand-in", "Pairs alike", "Rank correlation"
    note = "A pair of protectors, controls included, is alike if both rank it in one order."
    return Table("Agreement of the rankings with and without prompts", headings, rows, [note])
