"""Lays the rankings out as tables: a short headline for each editor, and one for each setting."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pandas import DataFrame, Series

from uvcg.harness.report import frame
from uvcg.harness.report.formats import Table, figure
from uvcg.harness.report.frame import LOSSLESS, SECONDS, Measure, name_method, name_protector
from uvcg.harness.report.ranking import BEST_PATTERN, PATTERN, RUNNER_UP, Leaderboard, preference
from uvcg.harness.report.statistics import MIN_CLIPS
from uvcg.harness.store.records import SECOND_SEED
from uvcg.harness.util.wording import GIGABYTE, counted

Columns = dict[str, Iterable[Any]]

SCORES = {
    "prompt": ("Drop in prompt consistency", "Only edits that worked on the clean clip count."),
    "scene": ("Share of the scene lost", "At 0 the edit is unharmed, and at 1 no shape is left."),
    "erasure": ("Share of the latents erased", "A high score may leave the scene plain to see."),
}
"""The title and the footnote of the ranking measure, by its metric's role."""
UPLOAD, WORST = "After an upload", "Worst case"
NOTES = {
    "Lossless": "Lossless: the protected frames arrive unchanged.",
    UPLOAD: "After an upload: they are first shrunk and compressed.",
    BEST_PATTERN: "The best pattern is a control made with no model, which a defence must beat.",
    "Beats pattern": "An unproven lead over the best pattern may be chance.",
    "±": "± spans the 95% interval of the mean over clips.",
    "Unseen encoder": "An unseen encoder is one that the protector was not made with.",
    "Against ": "A gain in parentheses may be chance. A headline's is in the row's worst case.",
    "Scored clips": "Means cover only the clips that every ranked protector finished.",
    "incomplete": "An incomplete protector shares too few scores with the rest to be ranked.",
    "Second seed": "The second seed protects nothing: it shows what chance alone does.",
    " = ": "Models joined by = share an encoder, and so one protection.",
    "*": "* Optimises this score itself, so judge it by other scores too.",
    "†": "† Timed beside other work, or on another machine.",
    "‡": "‡ Reported by whoever published the row, not measured here.",
}
"""The footnote of any table that has the key in a heading or a row."""
COST_TITLES = {SECONDS: "Seconds", frame.EVALUATIONS: "Gradients", frame.MEMORY: "Peak GB"}
COST_TITLES |= {frame.EDIT_SECONDS: "Edit seconds", frame.EDIT_MEMORY: "Edit GB"}
VERDICTS = {0: "no", 1: "unproven", 2: "yes"}


def noted(title: str, columns: Mapping[Any, Iterable[Any]], notes: Iterable[str] = ()) -> Table:
    """Make a table with these notes, and with those of `NOTES` that it needs."""
    table = Table.of(title, columns, notes)
    text = "\n".join(map("\n".join, [table.columns, *table.rows]))
    return replace(table, notes=[*table.notes, *(NOTES[key] for key in NOTES if key in text)])


def heading(measure: Measure, title: str = "") -> str:
    """Write a measure's name, or another title, with an arrow that points towards better."""
    return (title or measure.name) + {"higher": " ↑", "lower": " ↓", None: ""}[measure.better]


def describe_score(measure: Measure) -> tuple[str, str]:
    """Return the title and the footnote of a ranking measure."""
    texture = measure.name.upper(), "This score counts any visible texture as protection."
    return SCORES.get(measure.role or "", texture)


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
        if "seconds" in name and measure.aspect == "cost":
            is_shared = own["shared_edits" if name.startswith("edit") else "shared_device"]
            text = values.map(lambda v: figure(v, limits=(10, 100))) + np.where(is_shared, "†", "")
        elif frame.MEMORY in name:
            text = (values / GIGABYTE).map("{:.2f}".format)
        else:
            form = {"cost": "{:,.0f}", "defeated": "{:.0%}"}.get(measure.aspect)
            text = values.map(form.format if form else figure)
        if measure.source in frame.COSTS:
            text = text.mask(own["self_reported"], text.str.rstrip("†") + "‡")
        fewer = covered.map(lambda count: f" ({counted(count, 'clip')})")
        texts[name] = text + fewer.where(covered < own["clips"], "")
    return DataFrame(texts, index=standings.index, dtype=object)


class Tables:
    """The rankings of a leaderboard, as tables.

    Attributes:
        standings: the leaderboard's, with the text of their names and scores.
        families: the standings of each headline: one editor, frame size and ε. The first has the
            preferred measure, the largest frames and the largest ε.
        visibility: the measures of it, by deep features and then by pixel error.
        timings: the times to protect, with the machine that most rows were timed on first.
    """

    def __init__(self, board: Leaderboard) -> None:
        self.board, self._means = board, _mean_texts(board)
        own, measures = board.standings, board.measures.values()
        firsts = own["records"].str[0]
        if len(set(" = ".join(own["surrogate"]).split(" = ")) - {""}) > 1:
            names = firsts.map(lambda record: name_protector(record, "protector"))
        else:
            names = firsts.map(lambda r: name_method(r.protector, r.surrogate, "protector"))
        pattern = board.differences[board.differences["reference"] == PATTERN].dropna(subset="mean")
        pattern = pattern.set_index("standing")
        verdicts = pattern["mean"].gt(0).astype(int) + pattern["conclusion"].eq("stronger")
        scores, margins = own["score"].map(figure), own["effect_high"] - own["score"]
        intervals = scores + (" ± " + margins.map(figure)).where(margins.notna(), "")
        deliveries = own["delivery"].str[0].str.upper() + own["delivery"].str[1:]
        self.standings = own = own.assign(
            display=names + np.where(own["optimises_ranking"], "*", ""),
            score_text=scores.where(own["comparable"], "incomplete"),
            interval_text=intervals.where(own["comparable"], "incomplete"),
            verdict=verdicts.reindex(own.index).mask(own["is_control"]),
            compared=own["clips"].where(own["comparable"], 0),
            column=deliveries.mask(deliveries == "After upload", UPLOAD),
        )
        own["line"] = own["display"].mask(own["row"] == BEST_PATTERN, BEST_PATTERN)
        families = own[own["shown"] & own["counts"]].groupby("family", sort=False)
        self.families = sorted((family for _, family in families), key=self._prominence)
        seen = [m for m in measures if m.aspect == "visibility"]
        usual = [m for role in ("perceptual", "fidelity") for m in seen if m.role == role]
        self.visibility = usual or seen[:1]
        timings = [measure for measure in measures if measure.source == SECONDS]
        self.timings = sorted(timings, key=lambda m: -board.means[m.name].count())

    def _prominence(self, family: DataFrame) -> tuple[bool, int, int, int]:
        place = preference(measure) if (measure := self.measure(family)) else 0
        return not any(family["ranked_by"]), place, -family["size"].max(), -family["epsilon"].max()

    def measure(self, own: DataFrame) -> Measure | None:
        """Return the measure that ranks a family or a setting."""
        return self.board.measures.get(own["measure"].iloc[0])

    def title(self, own: DataFrame) -> str:
        """Say what a family's scores are, and under which editor."""
        score = describe_score(measure)[0] if (measure := self.measure(own)) else "No score"
        has_several = self.standings["scale"].nunique() > 1
        return f"{score}: {own['family' if has_several else 'editing'].iloc[0]}"

    def _workload(self, own: DataFrame) -> str:
        clips = counted(own["compared"].max(), "clip")
        low, *longer = sorted(set().union(*own["frames"]))
        frames = f"{low}–{longer[-1]} frames" if longer else counted(low, "frame")
        size, epsilon = own[["size", "epsilon"]].iloc[0]
        budget = f"with no pixel changed by more than {epsilon} of 255 levels"
        return f"{clips} of {frames}{f' at {size}×{size}' if size else ''}, {budget}"

    def _lines(self, own: DataFrame, text: str = "score_text") -> tuple[DataFrame, Columns]:
        """Return each protector's worst standing, and the columns of its rank, name and scores."""
        ordered = own.assign(worst=own["strength"].where(own["is_worst"]))
        lines = ordered.sort_values("worst", ascending=False, kind="stable").drop_duplicates("row")
        finished = own.groupby("row")["clips_finished"].min()[lines["row"]]
        columns = _names(lines["worst_rank"], lines["line"], finished, own)
        if measure := self.measure(own):
            scores = own.pivot(index="row", columns="column", values=text).loc[lines["row"]]
            columns |= {heading(measure, name): scores[name] for name in own["column"].unique()}
        return lines, columns

    def _price(self, lines: DataFrame) -> tuple[Columns, str]:
        """Return the columns Visibility and Cost, and a clause that explains them."""
        columns: Columns = {}
        clauses, means = [], self._means.loc[lines.index]
        for measure in self.visibility[:1]:
            columns[heading(measure, "Visibility")] = means[measure.name]
            clauses.append(f"visibility is {measure.source.upper()} against the original")
        if self.timings:
            here, *elsewhere = (means[measure.name] for measure in self.timings)
            for times in elsewhere:
                here = here.fillna(times.replace(r"(?<=\d)$", "†", regex=True))
            # A cost that nobody measured is unknown, which is not zero.
            is_unknown = here.isna() & lines["cells_ok"].gt(0) & lines["protector"].ne(SECOND_SEED)
            times = here.replace(r"^[\d.,]+", r"\g<0> s", regex=True)
            columns["Cost ↓"] = times.mask(is_unknown, "unknown")
            clauses.append(f"cost is the time to protect a clip on {self.timings[0].origin}")
        return columns, ", and ".join(clauses)

    def headline(self, own: DataFrame) -> Table:
        """Make a family's short table: Lossless, After an upload, Visibility and Cost."""
        lines, columns = self._lines(own)
        is_usual = own["is_upload"] | own["delivery"].eq(LOSSLESS)
        if (measure := self.measure(own)) and own["column"].nunique() > 2:
            for hidden in own["column"][~is_usual].unique():
                del columns[heading(measure, hidden)]
            # The worst case is shown where the order of the rows cannot be told without it.
            weakest = own[is_usual].groupby("row")["strength"].min().reindex(lines["row"])
            if not (own["is_upload"].any() and weakest.is_monotonic_decreasing):
                worst = lines["score_text"].where(lines["is_worst"], "incomplete")
                columns[heading(measure, WORST)] = worst
        gains = _gains(self.board.differences, self.board.against)
        columns[f"Against {self.board.against}"] = gains.reindex(lines.index)
        price, clause = self._price(lines)
        notes = [f"On {self._workload(own)}.", *self._notes(own)]
        notes.append(f"{clause[0].upper()}{clause[1:]}." if clause else "")
        return noted(self.title(own), columns | price, notes)

    def for_paper(self, own: DataFrame) -> Table:
        """Make a family's table with intervals and every countermeasure, under a whole caption."""
        lines, columns = self._lines(own, "interval_text")
        price, clause = self._price(lines)
        means = "Scores are means" + " ± 95% intervals" * any(own["effect_high"].notna())
        caption = f"{self.title(own)}, on {self._workload(own)}. {means}{clause and '; '}{clause}."
        table = noted(caption, columns | price)
        return replace(table, notes=[note for note in table.notes if note[0] in "*†‡"])

    def rankings(self) -> Iterator[Table]:
        """Rank each setting, with its other scores and its costs beside the score that ranks."""
        board, shown = self.board, self.standings[self.standings["shown"]]
        references = [*shown["protector"][shown["role"] == "reference"].unique(), board.against]
        gains = {f"Against {name}": _gains(board.differences, name) for name in references}
        measures = board.measures.values()
        beside = [m for m in measures if m.aspect == "effect" or (m.role == "prompt" and m.better)]
        titles = {m: m.name for m in beside + self.visibility}
        titles |= {m: COST_TITLES[m.source] + m.tag for m in measures if m.source in COST_TITLES}
        origins = [f"{title}: {m.origin or 'the default'}." for m, title in titles.items() if m.tag]
        leads = board.differences[board.differences["reference"] == RUNNER_UP].dropna(subset="mean")
        for setting, own in shown.groupby("setting", sort=False):
            columns = _names(own["rank"], own["display"], own["clips_finished"], own)
            if measure := self.measure(own):
                columns[heading(measure)] = own["interval_text"]
            columns |= {title: texts.reindex(own.index) for title, texts in gains.items()}
            columns["Beats pattern"] = own["verdict"].map(VERDICTS)
            unseen = own["shares_encoder"].map({True: "no", False: "yes"})
            columns["Unseen encoder"] = unseen.mask(own["self_reported"] & unseen.eq("yes"), "yes‡")
            means = self._means.loc[own.index[own["comparable"]]].reindex(own.index)
            columns |= {heading(m, t): means[m.name] for m, t in titles.items() if m != measure}
            notes = [*self._notes(own), own["edits"].iloc[0], *origins]
            for lead in leads[leads["standing"].isin(own.index)].to_dict("records"):
                pair = " against ".join(own["display"][[lead["standing"], lead["rival"]]])
                notes.append(f"{pair}: {lead['conclusion']}, p = {lead['p_value']:.2g}.")
            yield noted(str(setting), columns, notes)

    def _notes(self, own: DataFrame) -> list[str]:
        """Return the footnotes that depend on these standings."""
        first, measure = own.iloc[0], self.measure(own)
        notes = [describe_score(measure)[1]] if measure else []
        if first["editor"] and not first["is_prompted"]:
            notes.append("This editor follows no prompt: it only redraws the clip.")
        if own["setting"].nunique() > 1:
            notes.append(f"Ranks go by the weakest of: {', '.join(own['delivery'].unique())}.")
        if first["obstacle"]:
            notes.append(f"Nothing is ranked, because {first['obstacle']}.")
        elif (clips := own.groupby("setting")["compared"].max().min()) < MIN_CLIPS:
            notes.append(f"Showing that a lead is real takes {MIN_CLIPS} clips, not {clips}.")
        if len(set().union(*own["editor_weights"])) > 1:
            notes.append("These records come from different revisions of the editor's weights.")
        mixed = own["name"][own["is_mixed"]]
        return notes + [f"{name} mixes records from different code or weights." for name in mixed]


def _names(ranks: Series, names: Series, finished: Series, own: DataFrame) -> Columns:
    """Return a table's first columns. Where clips are missing, they show who lacks them."""
    attempted = own["clips_attempted"].max()
    counts = [f"{count}/{attempted}" for count in finished if finished.min() < attempted]
    places = ranks.map("{:.0f}".format, na_action="ignore")
    return {"#": places, "Protector": names, "Scored clips": counts}
