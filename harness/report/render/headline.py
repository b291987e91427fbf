"""The table that a report opens with, and the sentence under it."""

from collections.abc import Iterator, Sequence
from functools import partial

from uvcg.harness.report.analysis.contest import Contest
from uvcg.harness.report.analysis.entries import Entry, count_clips
from uvcg.harness.report.analysis.headline import BEST_PATTERN, Headline, Summary
from uvcg.harness.report.analysis.leaderboard import Leaderboard
from uvcg.harness.report.analysis.measures import EVALUATIONS, SECONDS, Measure, with_role
from uvcg.harness.report.analysis.names import name_setting
from uvcg.harness.report.analysis.statistics import MIN_CLIPS
from uvcg.harness.report.render import fields
from uvcg.harness.report.render.fields import Layout, Names, lay_out, mean_field, score_field
from uvcg.harness.report.render.notes import conclude, explain_measure
from uvcg.harness.report.tables import BLANK, Column, Field, Table, label, number
from uvcg.harness.util.wording import counted

NAMED_COUNTERMEASURES = 3


def headline_table(headline: Headline, leaderboard: Leaderboard) -> Table:
    """A row for each protector: its lossless score, worst case, transfer, visibility and cost."""
    contest, measure = headline.contest, headline.measure
    entries = [summary.entry for summary in headline.summaries]
    names, held = Names(entries, measure), fields.held_by(entries, leaderboard.measures)
    better = measure.better if measure else None

    def protector(summary: Summary) -> Field:
        if summary.protector == BEST_PATTERN:
            return Field(BEST_PATTERN.name, essential=True)
        return names.field(summary.entry)

    layout: Layout[Summary] = [
        (Column("#"), lambda summary: fields.rank_field(contest.ranks.get(summary.entry))),
        (label("Protector"), protector),
        (Column("Lossless", better=better), lambda summary: score_field(summary.lossless, measure)),
        (Column("Worst case", better=better), partial(_worst_case, headline)),
        (Column("Beats pattern"), lambda summary: fields.pattern_field(contest, summary.entry)),
        (Column("Unseen encoder", better=better), lambda s: score_field(s.unseen, measure)),
    ]
    for defeated in with_role(held, "prompt", "defeated"):
        layout.append((Column("Edits defeated", better="higher"), partial(_mean, defeated)))
    if against := leaderboard.against:
        layout.append((Column(f"Against {against}"), partial(_gain, contest, against)))
    for seen in fields.visibility_measures(held):
        column = Column(fields.visibility_name(seen), better=seen.better)
        layout.append((column, partial(_mean, seen)))
    layout.append((Column("Seconds", better="lower"), lambda summary: _cost(summary.entry)))
    notes = [*_on_columns(headline, held), *_on_gaps(headline, names, against)]
    notes += fields.explain_marks(entries, measure)
    scope = " in the worst case" if headline.countermeasures else ""
    conclusion = conclude(headline.rankings[0], contest, names, scope)
    return lay_out(
        _title(headline), layout, headline.summaries, notes=notes, keys=2, conclusion=conclusion
    )


def _title(headline: Headline) -> str:
    if not headline.measure:
        return name_setting(headline.setting)
    fewest, *others = sorted({count_clips(ranking.common) for ranking in headline.rankings})
    clips = f"{fewest}–{others[-1]} clips" if others else counted(fewest, "clip")
    return f"{headline.measure.name} on {clips}: {name_setting(headline.setting)}"


def _worst_case(headline: Headline, summary: Summary) -> Field:
    if not headline.countermeasures:
        return BLANK
    if not summary.complete:
        return fields.INCOMPLETE
    entry = summary.entry
    name = entry.records[0].countermeasure.name
    is_swept = sum(other.name == name for other in headline.countermeasures) > 1
    under = str(entry.setting.countermeasure) if is_swept else name
    return mean_field(entry, headline.measure)._replace(
        detail="lossless" if entry.setting.lossless else under,
        strong=headline.contest.ranks.get(entry) == 1,
    )


def _gain(contest: Contest, against: str, summary: Summary) -> Field:
    if (difference := contest.against(summary.entry, against)) is None:
        return BLANK
    gain = number(difference.mean, difference.conclusion, signed=True)
    is_real = difference.conclusion in ("stronger", "weaker")
    return gain._replace(text=gain.text if is_real else f"({gain.text})")


def _mean(measure: Measure, summary: Summary) -> Field:
    return mean_field(summary.entry, measure)


def _cost(entry: Entry) -> Field:
    times = [measure for measure in entry.means if measure.source == SECONDS]
    if not times:
        return fields.UNKNOWN if entry.figures and not entry.is_second_seed else BLANK
    text = " ".join(fields.cost_field(entry, measure).text + measure.tag for measure in times)
    counts = [mean.value for measure, mean in entry.means.items() if measure.source == EVALUATIONS]
    detail = f"{counts[0]:,.0f} gradients" if counts and counts[0] else ""
    return Field(text, entry.means[times[0]].value, detail if counts else "gradients unknown")


def _on_columns(headline: Headline, held: Sequence[Measure]) -> Iterator[str]:
    contest, countermeasures = headline.contest, headline.countermeasures
    if headline.measure:
        yield explain_measure(headline.rankings[0])
    if contest.ranks and (fidelity := headline.rankings[0].reproduction("fidelity")):
        yield f"The victim reproduces the clean clips at {fidelity[1]:.1f} dB."
    if countermeasures:
        is_long = len(countermeasures) > NAMED_COUNTERMEASURES
        named = " and ".join(map(str, countermeasures))
        included = f"{len(countermeasures)} countermeasures" if is_long else named
        yield f"Ranks go by the worst case, which includes {included}."
    else:
        yield "No countermeasure is ranked, so there is no worst case."
    if contest.has_pattern:
        anew = ", chosen anew for each countermeasure" if countermeasures else ""
        yield f"The best pattern is a control made with no model{anew}."
    if victims := sorted({s.unseen.setting.victim for s in headline.summaries if s.unseen}):
        yield f"Unseen encoder: {', '.join(victims)}, lossless."
    else:
        yield "There is no score on an unseen encoder."
    if seen := fields.visibility_measures(held):
        yield f"Visibility is shown by {' and '.join(map(fields.visibility_name, seen))}."
    yield from (f"Seconds{m.tag} are per clip, on {m.origin}." for m in held if m.source == SECONDS)


def _on_gaps(headline: Headline, names: Names, against: str | None) -> Iterator[str]:
    contest = headline.contest
    clips = min(count_clips(ranking.common) for ranking in headline.rankings)
    if contest.ranks and clips < MIN_CLIPS:
        yield f"Showing that a lead is real takes {MIN_CLIPS} clips, not {clips}."
    if short := {e.protector: e for ranking in headline.rankings for e in ranking.short_of_clips}:
        yield f"Every mean leaves out the clips that these lack: {names.listed([*short.values()])}."
    if incomplete := [summary.entry for summary in headline.summaries if not summary.complete]:
        yield f"Not ranked, for missing scores: {names.listed(incomplete)}."
    if left_out := [str(ranking.setting.countermeasure) for ranking in headline.left_out]:
        yield f"Left out of the worst case, for want of comparable scores: {', '.join(left_out)}."
    if any(against in compared for compared in contest.references.values()):
        yield "A gain in parentheses may be chance."
    elif against:
        yield f"Nothing is compared against {against}, which is not ranked here."
