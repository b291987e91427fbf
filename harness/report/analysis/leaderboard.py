"""All the rankings of a set of results, and their rows as data."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from uvcg.harness.report.analysis.contest import PATTERN, answers_to
from uvcg.harness.report.analysis.entries import Entry, count_clips
from uvcg.harness.report.analysis.headline import Headline, build_headlines
from uvcg.harness.report.analysis.measures import SECONDS, Measure
from uvcg.harness.report.analysis.names import unknown_entry
from uvcg.harness.report.analysis.ranking import Ranking, rank_records
from uvcg.harness.report.analysis.statistics import interval
from uvcg.harness.store.records import spell
from uvcg.harness.store.results import Results

Row = dict[str, str | int | float | bool | None]

_ALWAYS_COMPARED = ("uvcg", "noise", "sign-noise", PATTERN)
"""Programs read these columns of the CSV, so they stay, empty, in a run without such an entry."""


@dataclass(frozen=True)
class Leaderboard:
    """Everything that a report shows of the scores."""

    measures: list[Measure]
    rankings: list[Ranking]
    headlines: list[Headline]
    against: str | None
    """The entry that the user asked to compare against."""

    def rows(self) -> list[Row]:
        """One for each entry, ranking by ranking."""
        named = (n for r in self.rankings for names in r.contest.references.values() for n in names)
        references = list(dict.fromkeys([*_ALWAYS_COMPARED, *named]))
        return [_row(e, r, self.measures, references) for r in self.rankings for e in r.entries]


def rows(results: Results, against: str | None = None) -> list[Row]:
    """One row for each entry, as in leaderboard.csv. A figure that is unknown is None.

    Args:
        against: the name of a further entry to compare the others with.
    """
    return build_leaderboard(results, against).rows()


@lru_cache(maxsize=1)  # A run's results are first written and then printed.
def build_leaderboard(results: Results, against: str | None = None) -> Leaderboard:
    """Rank the results. `against` names an entry, such as "uvcg" or "uvcg (steps=25)"."""
    measures, rankings = rank_records(results.records, against)
    entries = [entry for ranking in rankings for entry in ranking.shown]
    if against is not None and not any(answers_to(entry, against) for entry in entries):
        raise unknown_entry(against, (str(entry.protector) for entry in entries))
    return Leaderboard(measures, rankings, build_headlines(rankings, against), against)


def _row(entry: Entry, ranking: Ranking, measures: list[Measure], references: list[str]) -> Row:
    first, editor, contest = entry.records[0], entry.setting.editor, ranking.contest
    effect = entry.means.get(ranking.measure) if ranking.measure else None
    low, high = (interval(effect.by_clip.values()) if effect else None) or (None, None)
    row: Row = {
        "protector": entry.protector.name,
        "countermeasure": first.countermeasure.name,
        "editor": editor.name if editor else None,
        "surrogate": first.surrogate,
        "victim": first.victim,
        "parameters": entry.protector.settings,
        "countermeasure_parameters": spell(first.countermeasure.parameters),
        "editor_parameters": editor.settings if editor else "",
        "epsilon": first.epsilon,
        "size": entry.setting.size,
        **{m.name: entry.means[m].value if m in entry.means else None for m in measures},
        "rank": contest.ranks.get(entry),
        "ranked_by": ranking.measure.name if ranking.measure and not ranking.obstacle else None,
        "effect_low": low,
        "effect_high": high,
    }
    for name in references:
        difference = contest.against(entry, name)
        row[f"gain_over_{name}"] = difference.mean if difference else None
        row[f"against_{name}"] = difference.conclusion if difference else None
    statuses = Counter(record.status for record in entry.records)
    machines = [f"{m.tag} {m.origin}".strip() for m in entry.means if m.source == SECONDS]
    return row | {
        "clips": count_clips(entry.trials),
        "clips_attempted": ranking.clips,
        **{f"cells_{status}": statuses[status] for status in ("ok", "failed", "skipped")},
        "shares_encoder": entry.shares_encoder,
        "shared_device": entry.shared_device,
        "hardware": "; ".join(machines) or None,
        "self_reported": entry.self_reported,
        "role": entry.role,
        "optimises_ranking": entry.optimises(ranking.measure),
        "judge": entry.setting.judge or None,
    }
