"""Tables that cut across rankings: equal visibility, transfer, and whether the proxies hold."""

from collections.abc import Callable, Iterator
from functools import partial

from uvcg.harness.report.analysis.contest import PATTERN, strength
from uvcg.harness.report.analysis.entries import Entry
from uvcg.harness.report.analysis.leaderboard import Leaderboard
from uvcg.harness.report.analysis.measures import Measure
from uvcg.harness.report.analysis.names import Setting, Variant, grouped, name_setting
from uvcg.harness.report.analysis.ranking import Ranking
from uvcg.harness.report.analysis.statistics import interval
from uvcg.harness.report.analysis.visibility import EqualVisibility, at_equal_visibility
from uvcg.harness.report.render import fields
from uvcg.harness.report.render.fields import Layout, Names, lay_out
from uvcg.harness.report.tables import BLANK, Column, Field, Table, bracket, label, number
from uvcg.harness.util.wording import counted

MIN_CORRELATED = 3
"""Any two protectors are in perfect agreement or perfect disagreement."""


def across(
    leaderboard: Leaderboard, ignoring: Callable[[Setting], Setting]
) -> Iterator[tuple[Setting, Measure, list[Ranking]]]:
    """The rankings whose settings `ignoring` makes equal, and that rank by the same measure."""
    ranked = (ranking for ranking in leaderboard.rankings if not ranking.obstacle)
    groups = grouped(ranked, lambda ranking: (ignoring(ranking.setting), ranking.measure))
    yield from (
        (setting, measure, group) for (setting, measure), group in groups.items() if measure
    )


def equal_visibility_tables(leaderboard: Leaderboard) -> Iterator[Table]:
    """One for each sweep over ε."""
    for setting, measure, rankings in across(leaderboard, Setting.any_epsilon):
        entries = [entry for ranking in rankings for entry in ranking.entries if entry.comparable]
        seen = fields.visibility_measures(fields.held_by(entries, leaderboard.measures))
        sweeps = [at_equal_visibility(entries, measure, m) for m in seen if len(rankings) > 1]
        if levels := list(filter(None, sweeps)):
            yield _equal_visibility(setting, measure, entries, levels)


def _equal_visibility(
    setting: Setting, measure: Measure, entries: list[Entry], levels: list[EqualVisibility]
) -> Table:
    def score(found: EqualVisibility, entry: Entry) -> Field:
        if not (mean := found.scores.get(entry)):
            return Field("out of range")
        field = number(mean.value, bracket(interval(mean.by_clip.values())))
        return field._replace(strong=found.ranks.get(entry) == 1)

    def rank(found: EqualVisibility, entry: Entry) -> Field:
        return fields.rank_field(found.ranks.get(entry))

    layout: Layout[Entry] = [(label("Protector"), Names(entries, measure).field)]
    notes = [f"Scores are {measure.name}, interpolated between values of ε within each clip."]
    for found in levels:
        level = f"{fields.visibility_name(found.visibility)} {found.level:g}"
        layout.append((Column("Rank"), partial(rank, found)))
        layout.append((Column(f"At {level}", better=measure.better), partial(score, found)))
        clips = max((len(mean.by_clip) for mean in found.scores.values()), default=0)
        notes.append(f"{level} is compared on {counted(clips, 'clip')}.")
        if all(entry.role != PATTERN for entry in found.ranks):
            notes.append("No pattern control spans that level.")
    notes.append("Nothing is extrapolated: a sweep that does not reach a level is out of range.")
    firsts = [sweep[0] for sweep in grouped(entries, lambda entry: entry.protector).values()]
    shown = [
        entry
        for entry in firsts
        if entry.role != "unprotected"
        and (entry.role != PATTERN or any(entry in found.ranks for found in levels))
    ]
    if patterns := sum(entry.role == PATTERN for entry in firsts):
        notes.append(f"Of {counted(patterns, 'pattern')}, only the best in range is shown.")
    shown.sort(key=lambda entry: [found.ranks.get(entry, len(firsts)) for found in levels])
    notes += fields.explain_marks(shown, measure, costs=False)
    return lay_out(name_setting(setting), layout, shown, notes=notes)


def transfer_tables(leaderboard: Leaderboard) -> Iterator[Table]:
    """Protectors against victims, wherever the surrogate and the victim vary or differ."""
    for setting, measure, rankings in across(leaderboard, Setting.any_victim):
        entries = [entry for ranking in rankings for entry in ranking.shown]
        pairs = {(e.protector.model, e.setting.victim) for e in entries if e.protector.model}
        if (setting.editor and len(pairs) > 1) or any(e.shares_encoder is False for e in entries):
            yield _transfer(setting, measure, rankings, Names(entries, measure))


def _transfer(setting: Setting, measure: Measure, rankings: list[Ranking], names: Names) -> Table:
    def score(entries: dict[Variant, Entry], row: Entry) -> Field:
        field = fields.score_field(entry := entries.get(row.protector), measure)
        if not (entry and entry.comparable and entry.shares_encoder is not None):
            return field
        return field._replace(detail="same encoder" if entry.shares_encoder else "other encoder")

    layout: Layout[Entry] = [(label("Protector"), names.field)]
    for ranking in rankings:
        column = Column(f"Victim: {ranking.setting.victim or 'unnamed'}", better=measure.better)
        layout.append((column, partial(score, {e.protector: e for e in ranking.entries})))
    rows = {entry.protector: entry for ranking in rankings for entry in ranking.shown}.values()
    note = (
        f"Scores are {measure.name}, from each victim's ranking. Where surrogate and victim have "
        "the same encoder, judged from its weights, a score is no evidence of transfer."
    )
    ordered = sorted(rows, key=lambda entry: (entry.is_control, entry.protector))
    return lay_out(name_setting(setting), layout, ordered, notes=[note])


def correlation_tables(leaderboard: Leaderboard) -> Iterator[Table]:
    """How well the latent measures predict the order that prompted edits give."""
    prompted = [r for r in leaderboard.rankings if r.edits and r.measure and not r.obstacle]
    latent = [m for m in leaderboard.measures if (m.scope, m.aspect) == ("latent", "effect")]
    layout: Layout[Ranking] = [(label("Setting"), lambda r: Field(name_setting(r.setting)))]
    layout += [(Column(m.name, better="higher"), partial(_correlation, m)) for m in latent]
    note = (
        "Spearman's correlation, over protectors, between each latent measure and the drop in "
        "prompt consistency. 1 means that both put the protectors in the same order. Unprotected "
        "controls are left out, since any measure puts them last."
    )
    table = lay_out("Rank correlation with prompted edits", layout, prompted, notes=[note])
    if len(table.columns) > 1:
        yield table


def _correlation(latent: Measure, ranking: Ranking) -> Field:
    from scipy.stats import spearmanr  # Slow to import, and only prompted runs get here.

    pairs = [
        (strength(entry, latent), strength(entry, ranking.measure))
        for entry in ranking.entries
        if ranking.measure and entry.comparable and latent in entry.means
        if entry.role != "unprotected"
    ]
    sides = list(zip(*pairs, strict=True))
    if len(pairs) < MIN_CORRELATED or any(len(set(side)) == 1 for side in sides):
        return BLANK
    return number(float(spearmanr(*sides).statistic), counted(len(pairs), "protector"))
