"""The tables of one setting: its ranking, its paired differences and every score."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from uvcg.harness.report.analysis import measures as kinds
from uvcg.harness.report.analysis.entries import Entry, count_clips
from uvcg.harness.report.analysis.measures import Measure, with_role
from uvcg.harness.report.analysis.names import name_setting
from uvcg.harness.report.analysis.ranking import Ranking
from uvcg.harness.report.analysis.statistics import MIN_CLIPS, interval
from uvcg.harness.report.render import fields
from uvcg.harness.report.render.fields import Layout, Names, lay_out, mean_field
from uvcg.harness.report.render.notes import (
    conclude,
    describe_workload,
    origin_notes,
    ranking_notes,
)
from uvcg.harness.report.tables import Column, Field, Section, Table, bracket, label
from uvcg.harness.util.wording import counted

COST_TITLES = {
    kinds.SECONDS: "Seconds",
    kinds.GPU_SECONDS: "GPU seconds",
    kinds.EVALUATIONS: "Gradient evals",
    kinds.MEMORY: "Peak GB",
}


def ranking_section(ranking: Ranking, measures: list[Measure], detailed: bool) -> Section:
    """A setting's ranking and, if `detailed`, the tables behind it."""
    measures = fields.held_by(ranking.entries, measures)
    names = Names(ranking.entries, ranking.measure)
    more = [*_paired(ranking, names), *_scores(ranking, measures, names)] if detailed else []
    table = _ranking(ranking, measures, names)
    return Section(name_setting(ranking.setting), [table], describe_workload(ranking), more)


def _means(measures: list[Measure], title: str = "{0.name}") -> Layout[Entry]:
    return [
        (Column(title.format(m), better=m.better), partial(mean_field, measure=m)) for m in measures
    ]


def _ranking(ranking: Ranking, measures: list[Measure], names: Names) -> Table:
    contest, measure = ranking.contest, ranking.measure
    layout: Layout[Entry] = [
        (Column("Rank"), lambda entry: fields.rank_field(contest.ranks.get(entry))),
        (label("Protector"), names.field),
        (Column("Clips"), partial(_coverage, ranking)),
    ]
    if measure:
        layout.append((Column(measure.name, better=measure.better), partial(_score, ranking)))
    layout += _means(with_role(measures, "prompt", "defeated"), "Edits defeated")
    layout.append((Column("Beats pattern"), partial(fields.pattern_field, contest)))
    beside = with_role(measures, "perceptual", "effect") + with_role(measures, "prompt", "drop")
    layout += _means([other for other in beside if other is not measure], "Effect: {0.name}")
    layout += _means(fields.visibility_measures(measures), "Visibility: {0.source}{0.tag}")
    costs = [measure for measure in measures if measure.aspect == "cost"]
    for source in kinds.SECONDS, kinds.EVALUATIONS:  # Shown even where no entry's is known.
        if all(cost.source != source for cost in costs):
            costs.append(Measure(source, "cost", "lower"))
    for cost in costs:
        column = Column(COST_TITLES[cost.source] + cost.tag, better="lower")
        layout.append((column, partial(fields.cost_field, measure=cost)))
    notes, conclusion = ranking_notes(ranking, measures, names), conclude(ranking, contest, names)
    return lay_out("Ranking", layout, ranking.shown, notes=notes, keys=3, conclusion=conclusion)


def _coverage(ranking: Ranking, entry: Entry) -> Field:
    clips = count_clips(entry.trials)
    lost = Counter(record.status for record in entry.records if record.status != "ok")
    return Field(f"{clips}/{ranking.clips}", clips, ", ".join(f"{n} {s}" for s, n in lost.items()))


def _score(ranking: Ranking, entry: Entry) -> Field:
    field = mean_field(entry, ranking.measure)
    if not (mean := ranking.measure and entry.means.get(ranking.measure)):
        return field
    detail = f"{bracket(interval(mean.by_clip.values()))} {field.detail}".strip()
    return field._replace(detail=detail, strong=ranking.contest.ranks.get(entry) == 1)


def _paired(ranking: Ranking, names: Names) -> Iterator[Table]:
    contest = ranking.contest
    if not (ranking.measure and contest.differences):
        return

    def gain(name: str, entry: Entry) -> Field:
        field = fields.difference_field(contest.against(entry, name))
        if field.value is None or (other := names(contest.references[entry][name])) == name:
            return field
        return field._replace(detail=f"{field.detail}; against {other}")

    layout: Layout[Entry] = [(label("Protector"), names.field)]
    for name in next(iter(contest.references.values())):
        layout.append((Column(f"Against {name}", better="higher"), partial(gain, name)))
    note = (
        f"The gain in {ranking.measure.name}, clip by clip; positive is stronger protection. An "
        f"entry is called stronger or weaker only on {MIN_CLIPS} clips or more, when the 95% "
        "interval excludes zero and a sign-flip test gives p < 0.05, corrected for "
        f"{counted(contest.comparisons, 'comparison')}."
    )
    table = lay_out("Paired differences", layout, contest.references, notes=[note])
    if len(table.columns) > 1:
        yield table


def _scores(ranking: Ranking, measures: list[Measure], names: Names) -> Iterator[Table]:
    """These list every pattern, where the ranking has only the best."""
    effects = [measure for measure in measures if measure.aspect not in ("visibility", "cost")]
    aims = [
        f"{aim.source} favours methods with a target, so never ranks."
        for aim in with_role(effects, "aim", "effect")
    ]
    seen = [measure for measure in measures if measure.aspect == "visibility"]
    meaning = ["The protected clip against the original. Arrows point towards less visible."]
    for title, columns, notes in ("All scores", effects, aims), ("Visibility", seen, meaning):
        if columns:
            layout = [(label("Protector"), names.field), *_means(columns)]
            yield lay_out(title, layout, ranking.entries, notes=notes + origin_notes(columns))
