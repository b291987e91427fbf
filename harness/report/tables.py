"""Lays a leaderboard out as tables: the headline, each setting's ranking, and the rest."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
from pandas import DataFrame, Series

from uvcg.harness.report.formats import SECTION, Table
from uvcg.harness.report.frame import (
    COSTS,
    EDIT_MEMORY,
    EDIT_SECONDS,
    EVALUATIONS,
    LOSSLESS,
    MEMORY,
    SECONDS,
    Measure,
    name_cell,
    name_hardware,
    name_protector,
)
from uvcg.harness.report.ranking import (
    BEST_PATTERN,
    PATTERN,
    RUNNER_UP,
    Leaderboard,
    at_equal_visibility,
    preference,
    unseen_encoders,
)
from uvcg.harness.report.statistics import MIN_CLIPS, summarise
from uvcg.harness.store.records import SECOND_SEED, Record, ReportedTable
from uvcg.harness.store.results import Results
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.wording import GIGABYTE, counted

SCORE_NOTES = {
    "prompt": "Scores are the drop in prompt consistency, over the edits that worked unprotected.",
    "scene": "Scores are the share of the scene that an edit loses to the protection.",
    "erasure": "Scores are the share of a clip's latents that is replaced. No edit was judged, "
    "and a high score may leave the scene plain to see.",
}
"""What the ranking measure means, by its metric's role."""
UNPROMPTED_NOTE = "With no prompt, an editor only redraws the clip."
OTHER_SCORE_NOTE = "These scores count any visible texture as protection."
NOTES = {
    "Worst case": "Ranks go by the worst case over the countermeasures.",
    "After ": "Ranks go by a protector's weakest score.",
    "Beats pattern": "The best pattern is a control made with no model, chosen for each "
    "countermeasure. A defence must beat it under each, and an unproven lead may be chance.",
    "Against ": "A gain in parentheses may be chance.",
    "Scored clips": "Means cover only the clips that every ranked protector finished.",
    "incomplete": "An incomplete protector shares too few scores with the rest to be ranked.",
    SECOND_SEED: f"{SECOND_SEED} protects nothing: it shows what chance alone does.",
    "*": "* Optimises this score itself, so judge it by other scores too.",
    "†": "† Timed beside other work.",
    "‡": "‡ Reported by the entry's authors, not measured here.",
}
"""The footnote of any headline or ranking that has the key in a heading or a row."""
COST_HEADINGS = {SECONDS: "Seconds", EVALUATIONS: "Gradients", MEMORY: "Peak GB"}
EDIT_HEADINGS = {EDIT_SECONDS: "Edit seconds", EDIT_MEMORY: "Edit GB"}
VERDICTS = {0: "no", 1: "unproven", 2: "yes"}


def figure(value: float, sign: str = "", limits: Iterable[int] = (10, 100, 1000)) -> str:
    """Write a measurement, with a decimal for each of `limits` that it is under."""
    decimals = sum(abs(value) < limit for limit in limits)
    return "" if np.isnan(value) else f"{value:{sign}z,.{decimals}f}"


def heading(measure: Measure, title: str = "") -> str:
    """Write a measure's name, or another title, with an arrow that points towards better."""
    return (title or measure.name) + {"higher": " ↑", "lower": " ↓", None: ""}[measure.better]


def visibility_measures(measures: Mapping[str, Measure]) -> list[Measure]:
    """Choose pixel error and deep features, since each alone can be gamed. Failing both, any."""
    seen = [measure for measure in measures.values() if measure.aspect == "visibility"]
    return [m for role in ("fidelity", "perceptual") for m in seen if m.role == role] or seen[:1]


def sweeps(board: Leaderboard) -> Iterator[tuple[Measure, DataFrame]]:
    """Yield the ranked standings of the settings that differ only in ε, with their measure."""
    ranked = board.standings[board.standings["ranked_by"].ne("") & board.standings["comparable"]]
    for _, sweep in ranked.groupby(["editing", "delivery", "size", "ranked_by"], sort=False):
        yield board.measures[sweep["ranked_by"].iloc[0]], sweep


def _span(values: Iterable[int]) -> str:
    low, *others = sorted(set(values))
    return f"{low}–{others[-1]}" if others else str(low)


def _interval(low: float, high: float) -> str:
    return "" if np.isnan(low) else f"[{figure(low)}, {figure(high)}]"


def _gains(differences: DataFrame, reference: str | None) -> Series:
    """Write each standing's gain over a reference, in parentheses if it may be chance."""
    found = differences[differences["reference"] == reference].dropna(subset="conclusion")
    forms = np.where(found["conclusion"].isin(["stronger", "weaker"]), "{}", "({})")
    texts = list(map(str.format, forms, (figure(gain, "+") for gain in found["mean"])))
    return Series(texts, found["standing"], object)


def _mean_texts(board: Leaderboard) -> DataFrame:
    """Write every mean, with the marks that qualify it."""
    standings, clips, texts = board.standings, board.by_clip.groupby(level=[0, 1]).size(), {}
    for name, measure in board.measures.items():
        values = board.means[name].dropna()
        own, covered = standings.loc[values.index], clips.xs(name, level="measure")[values.index]
        if sharing := {SECONDS: "shared_device", EDIT_SECONDS: "shared_edits"}.get(measure.source):
            text = values.map(lambda value: figure(value, limits=(10, 100)))
            text += np.where(own[sharing], "†", "")
        elif measure.source in (MEMORY, EDIT_MEMORY):
            text = (values / GIGABYTE).map("{:.2f}".format)
        elif measure.source == EVALUATIONS:
            text = values.map("{:,.0f}".format)
        else:
            text = values.map("{:.0%}".format if measure.aspect == "defeated" else figure)
        text += np.where(own["self_reported"] & (measure.source in COSTS), "‡", "")
        fewer = covered.map(lambda count: f" ({counted(count, 'clip')})")
        texts[name] = text + fewer.where(covered < own["clips"], "")
    return DataFrame(texts, index=standings.index)


class Tables:
    """The tables and the opening lines of a report.

    Args:
        compact: leave out the columns and footnotes that a terminal has no room for.
    """

    def __init__(self, board: Leaderboard, compact: bool = False) -> None:
        self._board, self._compact, self._means = board, compact, _mean_texts(board)
        standings = board.standings
        has_several = standings["surrogate"][standings["surrogate"] != ""].nunique() > 1
        names = standings["name" if has_several else "label"]
        pattern = board.differences[board.differences["reference"] == PATTERN].dropna(subset="mean")
        pattern = pattern.set_index("standing")
        verdicts = pattern["mean"].gt(0).astype(int) + pattern["conclusion"].eq("stronger")
        self._standings = standings.assign(
            display=names + np.where(standings["optimises_ranking"], "*", ""),
            score_text=standings["score"].map(figure).where(standings["comparable"], "incomplete"),
            verdict=verdicts.reindex(standings.index).mask(standings["is_control"]),
            compared=standings["clips"].where(standings["comparable"], 0),
        )
        self._shown = self._standings[standings["shown"]]

    @property
    def title(self) -> str:
        """The report's title, which names its suites."""
        return f"Leaderboard: {', '.join(sorted({r.suite for r in self._board.results.records}))}"

    @property
    def summary(self) -> str:
        """How many cells are done, and which metrics gave no score."""
        results = self._board.results
        states: Counter[str] = Counter(record.status for record in results.records)
        planned = {cell for manifest in results.manifests for cell in manifest.cells}
        states["not yet run"] = len(planned - results.attempted)
        states["overridden"] = len(results.overridden)
        parts = [f"{counted(states.pop('ok', 0), 'cell')} done"]
        parts += [f"{count:,} {state}" for state, count in sorted(states.items()) if count]
        asked = {name for r in results.records if r.status == "ok" for name in r.metrics}
        unscored = ", ".join(sorted(asked - {m.source for m in self._board.measures.values()}))
        gap = f" No score of {unscored}: no cell had the editor, prompt, target or motion for it."
        return f"{', '.join(parts)}.{gap if unscored else ''}"

    def headlines(self) -> Iterator[Table]:
        """Cross protectors with editors, in a table for each measure, frame size and ε.

        The first has the preferred measure, the largest frames and the largest ε.
        """

        def prominence(own: DataFrame) -> tuple[bool, int, int, int]:
            first = own.iloc[0]
            measure = self._board.measures.get(first["measure"])
            place = preference(measure) if measure else 0
            return not any(own["ranked_by"]), place, -first["size"], -first["epsilon"]

        own = self._shown[self._shown["counts"]]
        # The scores of `transfer` models appear in the column of unseen encoders.
        own = own if own["is_transfer"].all() else own[~own["is_transfer"]]
        groups = [group for _, group in own.groupby(["measure", "scale"], sort=False)]
        return map(self._headline, sorted(groups, key=prominence))

    def _headline(self, own: DataFrame) -> Table:
        board, first = self._board, own.iloc[0]
        measure, has_several = board.measures.get(first["measure"]), own["editing"].nunique() > 1
        # A row shows its worst case, or its first standing if it has none.
        lines = own.assign(
            section=own.groupby("editing")["place"].transform("min"),
            worst=own["strength"].where(own["is_worst"]),
        ).sort_values(["section", "worst"], ascending=[True, False])
        lines = lines.drop_duplicates(["editing", "row"])
        keys = lines.set_index(["editing", "row"]).index
        rows, means = own.groupby(["editing", "row"]), self._means.loc[lines.index]
        columns: dict[str, Iterable[Any]] = {
            SECTION: lines["editing"] if has_several else [],
            "#": lines["worst_rank"].map("{:.0f}".format, na_action="ignore"),
            "Protector": lines["display"].mask(lines["row"] == BEST_PATTERN, BEST_PATTERN),
            "Scored clips": _scored_clips(own, rows["clips_finished"].min()[keys]),
        }
        notes = list(self._notes(own, board.worst_differences))
        if measure:
            scores = own.pivot(index=["editing", "row"], columns="delivery", values="score_text")
            has_few = len(scores.columns) <= 2
            for delivery in own["delivery"].unique():
                if has_few or delivery == LOSSLESS:
                    title = delivery[0].upper() + delivery[1:]
                    columns[heading(measure, title)] = scores[delivery][keys]
            if not has_few:
                worst = lines["score_text"].where(lines["is_worst"], "incomplete")
                under = lines["delivery"].str.removeprefix("after ").where(lines["is_worst"])
                columns[heading(measure, "Worst case")] = worst
                columns["Under"] = [] if self._compact else under
            # A defence is held against the best pattern of each countermeasure in turn.
            verdicts = rows["verdict"].min()[keys].map(VERDICTS)
            columns["Beats pattern"] = verdicts.where(lines["is_worst"].to_numpy())
            unseen = {
                (home["editing"], found["row"]): found
                for _, home in own.drop_duplicates("editing").iterrows()
                for found in unseen_encoders(self._standings, home).to_dict("records")
            }
            texts = [unseen[key]["score_text"] if key in unseen else "" for key in keys]
            columns[heading(measure, "Unseen encoder")] = texts
            if victims := sorted({found["victim"] or found["judge"] for found in unseen.values()}):
                notes.append(f"Unseen encoder: {', '.join(victims)}, lossless.")
            for scene in (m for m in board.measures.values() if m.role == "scene"):
                if scene.aspect == "effect" and scene != measure:
                    columns[heading(scene)] = means[scene.name]
            columns["Edits defeated ↑"] = means.get(replace(measure, aspect="defeated").name, ())
        gains = _gains(board.worst_differences, board.against)
        columns[f"Against {board.against}"] = gains.reindex(lines.index)
        if seen := {m.source.upper() + m.tag: m for m in visibility_measures(board.measures)}:
            columns |= {heading(m, title): means[m.name] for title, m in seen.items()}
            notes.append(f"Visibility is shown by {' and '.join(seen)}.")
        frames = _span(record.clip.frames for record in own["records"].explode())
        frames += " frame" if frames == "1" else " frames"
        for source, title in COST_HEADINGS.items():
            costs = [measure for measure in board.measures.values() if measure.source == source]
            # A cost that nobody measured is unknown, which is not zero.
            is_unknown = means[[cost.name for cost in costs]].isna().all(axis=1)
            is_unknown &= lines["cells_ok"].gt(0) & lines["protector"].ne(SECOND_SEED)
            for cost in [] if self._compact and source == EVALUATIONS else costs:
                marked = means[cost.name].astype(object).mask(is_unknown, "unknown")
                columns[heading(cost, title + cost.tag)] = marked
                if source == SECONDS and means[cost.name].count():
                    notes.append(f"Cost{cost.tag} is of protecting {frames}, on {cost.origin}.")
        related = self._shown[self._shown["family"].isin(own["family"])]
        if left_out := "; ".join(related["setting"][~related["counts"]].unique()):
            notes.append(f"Left out, for want of comparable scores: {left_out}.")
        clips = _span(own.groupby("setting")["compared"].max())
        what = f"{measure.name} on {clips} clip{'s' * (clips != '1')}: " if measure else ""
        return _noted(what + first["scale" if has_several else "family"], columns, notes)

    def rankings(self) -> Iterator[Table]:
        """Rank each setting, with its other scores beside the one that ranks."""
        board, is_full = self._board, not self._compact
        references = self._shown["protector"][self._shown["role"] == "reference"].unique()
        gains = {name: _gains(board.differences, name) for name in [*references, board.against]}
        edit_costs = EDIT_HEADINGS if is_full else [EDIT_SECONDS]
        beside = [
            measure
            for measure in board.measures.values()
            if measure.aspect == "effect" or (measure.role == "prompt" and measure.better)
            if is_full or measure.scope != "latent"
        ]
        # With no editor, a compact ranking would only repeat the headline.
        shown = self._shown if is_full else self._shown[self._shown["editor"] != ""]
        for setting, own in shown.groupby("setting", sort=False):
            columns: dict[str, Iterable[Any]] = {
                "#": own["rank"].map("{:.0f}".format, na_action="ignore"),
                "Protector": own["display"],
                "Scored clips": _scored_clips(own, own["clips_finished"]),
            }
            if measure := board.measures.get(own["measure"].iloc[0]):
                columns[heading(measure)] = own["score_text"]
            if is_full:
                lows = own["effect_low"].where(own["comparable"])
                columns["95% interval"] = list(map(_interval, lows, own["effect_high"]))
                columns |= {f"Against {name}": gains[name].reindex(own.index) for name in gains}
            columns["Beats pattern"] = own["verdict"].map(VERDICTS)
            means = self._means.loc[own.index[own["comparable"]]].reindex(own.index)
            columns |= {heading(m): means[m.name] for m in beside if m != measure}
            for cost in (m for m in board.measures.values() if m.source in edit_costs):
                columns[heading(cost, EDIT_HEADINGS[cost.source] + cost.tag)] = means[cost.name]
            if is_full:
                yield _noted(str(setting), columns, self._notes(own, board.differences))
            else:
                yield Table.of(str(setting), columns)

    def _notes(self, own: DataFrame, differences: DataFrame) -> Iterator[str]:
        """Yield the footnotes that depend on these standings' figures."""
        board, settings = self._board, own.drop_duplicates("setting")
        if measure := board.measures.get(own["measure"].iloc[0]):
            yield SCORE_NOTES.get(measure.role or "", OTHER_SCORE_NOTE)
        if (own["editor"].ne("") & ~own["is_prompted"]).any():
            yield UNPROMPTED_NOTE
        leads = differences[differences["reference"] == RUNNER_UP].dropna(subset="conclusion")
        for first in settings.drop_duplicates("editing").to_dict("records"):
            where = f"{first['editing']}: " if own["editing"].nunique() > 1 else ""
            members = own[own["editing"] == first["editing"]]
            if first["obstacle"]:
                yield f"{where}Nothing is ranked, because {first['obstacle']}."
            elif (clips := members.groupby("setting")["compared"].max().min()) < MIN_CLIPS:
                yield f"Showing that a lead is real takes {MIN_CLIPS} clips, not {clips}."
            else:
                for lead in leads[leads["standing"].isin(members.index)].to_dict("records"):
                    pair = " against ".join(own["display"][[lead["standing"], lead["rival"]]])
                    yield f"{where}{pair}: {lead['conclusion']}, p = {lead['p_value']:.2g}."
            if len(set().union(*members["editor_weights"])) > 1:
                yield f"{where}These records come from different revisions of the editor's weights."
        if len(settings) == 1:
            yield settings["edits"].iloc[0]
            for decibels in settings["fidelity"].dropna():
                yield f"On lossless frames, the victim reproduces the clips at {decibels:.1f} dB."
        for name in own["name"][own["is_mixed"]]:
            yield f"{name} mixes records from different code or weights."
        for m in board.measures.values():
            if m.tag and m.aspect != "cost":
                yield f"{m.source}{m.tag} is {m.origin or 'the default variant'}."

    def others(self) -> dict[str, Iterable[Table]]:
        """Return the remaining tables by their heading, the most urgent first."""
        results = self._board.results
        return {
            "Missing cells": _missing_cells(results),
            "Budget": _budgets(results.records),
            "History": _history(results),
            "Equal visibility": self._equal_visibility(),
            "Paper-reported figures": [] if self._compact else map(_quoted, quoted_tables(results)),
        }

    def _equal_visibility(self) -> Iterator[Table]:
        board = self._board
        for measure, sweep in (each for each in sweeps(board) if each[1]["epsilon"].nunique() > 1):
            own = self._standings.loc[sweep.index].drop_duplicates("name").set_index("name")
            for seen in visibility_measures(board.measures):
                level, scores = at_equal_visibility(sweep, board.by_clip, measure, seen)
                if scores.empty:
                    continue
                # A pattern that is out of range is listed only if they all are.
                roles = {"unprotected"} | ({PATTERN} & set(own["role"][scores.index]))
                absent = own.index[~own["role"].isin(roles)].difference(scores.index)
                found = summarise(scores).reindex([*scores.index, *absent])
                ranks = (measure.sign * found["mean"]).rank(method="min", ascending=False)
                columns: dict[str, Iterable[Any]] = {
                    "#": ranks.map("{:.0f}".format, na_action="ignore"),
                    "Protector": own["display"][found.index],
                    heading(measure): found["mean"].map(figure).replace("", "out of range"),
                    "95% interval": list(map(_interval, found["low"], found["high"])),
                }
                where = f"{own['editing'].iloc[0]}, {own['delivery'].iloc[0]}"
                note = f"Scores are interpolated within {counted(scores.shape[1], 'clip')}."
                title = f"At {seen.source.upper()}{seen.tag} {level:g}: {where}"
                yield _noted(title, columns, [note])


def _noted(title: str, columns: Mapping[str, Iterable[Any]], notes: Iterable[str]) -> Table:
    table = Table.of(title, columns, notes)
    text = "\n".join(map("\n".join, [table.columns, *table.rows]))
    return replace(table, notes=[*table.notes, *(NOTES[key] for key in NOTES if key in text)])


def _scored_clips(own: DataFrame, finished: Series) -> list[str]:
    """Count each row's own clips, where some are missing. It shows who cost the others theirs."""
    attempted = own["clips_attempted"].max()
    return [f"{count}/{attempted}" for count in finished] if finished.min() < attempted else []


def _missing_cells(results: Results) -> Iterator[Table]:
    """List the cells that failed or were skipped, and the records that a merge overrode."""
    missing = [(r, f"{r.status}: {r.reason}") for r in results.records if r.status != "ok"]
    for old, new in results.overridden:
        missing.append((old, f"overridden: {new.suite} had other scores on {new.created[:10]}"))
    causes = grouped(missing, lambda item: (name_protector(item[0]), item[1]))
    rows = [[*key, f"{len(own):,}", name_cell(own[0][0])] for key, own in sorted(causes.items())]
    if rows:
        yield Table("Cells with no score", ["Protector", "Reason", "Cells", "The first"], rows)


def _budgets(records: Iterable[Record]) -> Iterator[Table]:
    """For each kind of hardware, set each protection's cost against its suite's budget."""
    words, rows = {True: "within", False: "OVER", None: "no verdict"}, {}
    for record in records:
        if (cost := record.cost) and (verdict := record.verdict):
            seconds, memory = verdict.limit_seconds, verdict.limit_memory_bytes / GIGABYTE
            # Every editor's cell repeats its protection's verdict.
            protection = name_protector(record), record.clip.sha256, record.epsilon, record.seed
            rows[name_hardware(cost), protection] = {
                "Protector": name_protector(record),
                "Clip": f"{record.clip.name}, {record.clip.workload}",
                "Measured seconds": figure(cost.protect_seconds) + "†" * cost.shared_device,
                "Projected seconds": figure(verdict.projected_seconds or np.nan),
                "Time": f"{words[verdict.within_time]} ({seconds:,.10g} s)",
                "Peak GB": f"{cost.peak_memory_bytes / GIGABYTE:.2f}",
                "Memory": f"{words[verdict.within_memory]} ({memory:.3g} GB)",
            }
    note = "There is no verdict on a changed workload, nor on a time that was projected or shared."
    for hardware, keys in grouped(rows, lambda key: key[0]).items():
        yield _noted(f"Budget on {hardware}", dict(DataFrame([rows[key] for key in keys])), [note])


def _history(results: Results) -> Iterator[Table]:
    """For each kind of hardware, list the costs of the saved runs, if there are several."""
    runs = results.history if len(results.history) > 1 else []
    costs = [(r, run.name, r.cost) for run in runs for r in run.records if r.cost]
    for hardware, own in grouped(costs, lambda item: name_hardware(item[2])).items():
        series = grouped(own, lambda row: (name_protector(row[0]), row[0].clip.workload, row[1]))
        rows = []
        for key, members in sorted(series.items(), key=lambda item: item[0][:2]):
            seconds = figure(float(np.mean([cost.protect_seconds for *_, cost in members])))
            seconds += "†" * any(cost.shared_device for *_, cost in members)
            peak = max(cost.peak_memory_bytes for *_, cost in members)
            rows.append([*key, seconds, f"{peak / GIGABYTE:.2f}"])
        frame = DataFrame(rows, columns=["Protector", "Workload", "Run", "Seconds", "Peak GB"])
        yield _noted(f"History on {hardware}", dict(frame), [])


def quoted_tables(results: Results) -> list[ReportedTable]:
    """Return the figures that the suites quote from papers, each once."""
    tables = (table for manifest in results.manifests for table in manifest.reported)
    return list({table.model_dump_json(): table for table in tables}.values())


def _quoted(table: ReportedTable) -> Table:
    texts = [[v if isinstance(v, str) else f"{v:,.10g}" for v in row] for row in table.rows]
    columns, *rows = zip(*zip_longest(table.columns, *texts, fillvalue=""), strict=True)
    note = "Quoted from the paper, not measured here. Its workload and hardware are its own."
    return Table(f"{table.title} (paper-reported)", columns, rows, [note])
