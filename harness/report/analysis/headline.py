"""The table to quote: each protector's worst case over the countermeasures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from uvcg.harness.report.analysis.contest import PATTERN, Contest, hold_contest, strength
from uvcg.harness.report.analysis.entries import Entry
from uvcg.harness.report.analysis.measures import Measure
from uvcg.harness.report.analysis.names import Setting, Variant, grouped
from uvcg.harness.report.analysis.ranking import Ranking

BEST_PATTERN = Variant("best pattern")


@dataclass(frozen=True)
class Summary:
    """One protector across rankings. The patterns' summary takes the best pattern of each."""

    protector: Variant
    entry: Entry
    """Its worst case if it is complete, and otherwise its first entry."""
    complete: bool
    """Whether it is comparable under every countermeasure. If not, it may have missed its worst."""
    lossless: Entry | None
    unseen: Entry | None
    """Its weakest lossless entry on an encoder that it was not made with."""


@dataclass(frozen=True)
class Headline:
    """The rankings of one editor, ε and frame size, summed up."""

    setting: Setting
    rankings: list[Ranking]
    """Those that the worst case is taken over."""
    left_out: list[Ranking]
    summaries: list[Summary]
    """Strongest first."""
    contest: Contest

    @property
    def measure(self) -> Measure | None:
        """What all of its rankings rank by."""
        return self.rankings[0].measure

    @property
    def countermeasures(self) -> list[Variant]:
        """Those that the worst case is taken over, besides lossless frames."""
        settings = (ranking.setting for ranking in self.rankings)
        return [s.countermeasure for s in settings if s.countermeasure and not s.lossless]


def build_headlines(rankings: Sequence[Ranking], against: str | None) -> list[Headline]:
    """One for each editor, ε and frame size, with the one that a report opens with first."""
    victims = grouped(rankings, lambda ranking: ranking.setting.any_victim())
    families = grouped(rankings, lambda ranking: ranking.setting.any_countermeasure())
    headlines = []
    for setting, family in families.items():
        # Encoders that were scored with no edit count beside the editor's other models.
        home = family[0].setting.any_victim()
        alike = dict.fromkeys([home, home._replace(editor=None)] if home.lossless else [])
        others = [ranking for each in alike for ranking in victims.get(each, [])]
        headlines.append(_headline(setting, family, others, against))
    return sorted(headlines, key=_prominence, reverse=True)


def _prominence(headline: Headline) -> tuple[object, ...]:
    defences = [summary.entry for summary in headline.summaries if not summary.entry.is_control]
    return (
        not all(record.is_transfer for record in headline.rankings[0].records),
        bool(headline.contest.ranks),
        headline.rankings[0].prompted,
        len(defences),
        sum(entry.shares_encoder is True for entry in defences),
        len(headline.rankings),
        headline.setting.size or 0,
        headline.setting.epsilon,
    )


def _row_of(entry: Entry, ranking: Ranking) -> Variant:
    return BEST_PATTERN if entry is ranking.best_pattern else entry.protector


def _headline(
    setting: Setting, family: list[Ranking], victims: list[Ranking], against: str | None
) -> Headline:
    rankings = _worth_including(family)
    measure = rankings[0].measure
    placed = [(_row_of(entry, ranking), entry) for ranking in family for entry in ranking.shown]
    settings = {ranking.setting for ranking in rankings}
    unseen = grouped(
        (
            (_row_of(entry, ranking), entry)
            for ranking in victims
            if ranking.measure is measure and not ranking.obstacle
            for entry in ranking.shown
            if entry.comparable and _never_saw_victim(entry, ranking, setting)
        ),
        lambda pair: pair[0],
    )

    def weakest(entries: list[Entry]) -> Entry:
        return min(entries, key=lambda entry: strength(entry, measure) if measure else 0)

    summaries = []
    for row, members in grouped(placed, lambda pair: pair[0]).items():
        entries = [entry for _, entry in members]
        scored = [entry for entry in entries if entry.comparable and entry.setting in settings]
        complete = len(scored) == len(rankings)
        summaries.append(
            Summary(
                protector=row,
                entry=weakest(scored) if complete else entries[0],
                complete=complete,
                lossless=next((entry for entry in entries if entry.setting.lossless), None),
                unseen=weakest([entry for _, entry in unseen[row]]) if row in unseen else None,
            )
        )
    summaries.sort(
        key=lambda s: (not s.complete, -strength(s.entry, measure) if s.complete and measure else 0)
    )
    contest = Contest()
    if measure and not rankings[0].obstacle:
        # Every comparison makes the others harder to pass, so the usual references stay out.
        worst_cases = [summary.entry for summary in summaries if summary.complete]
        contest = hold_contest(worst_cases, measure, against, roles=[PATTERN])
    left_out = [ranking for ranking in family if ranking not in rankings]
    return Headline(setting, rankings, left_out, summaries, contest)


def _worth_including(family: list[Ranking]) -> list[Ranking]:
    """Those that rank by the usual measure, and that at least half of the protectors ran."""
    ranked = [ranking for ranking in family if not ranking.obstacle] or family[:1]
    ((measure, _),) = Counter(ranking.measure for ranking in ranked).most_common(1)
    alike = [ranking for ranking in ranked if ranking.measure is measure]
    fullest = max(len(ranking.shown) for ranking in alike)
    return [ranking for ranking in alike if 2 * len(ranking.shown) >= fullest]


def _never_saw_victim(entry: Entry, ranking: Ranking, home: Setting) -> bool:
    """A control has no encoder, so it is shown on the other victims that a defence never saw."""
    if entry.is_control and ranking.setting.victim != home.victim:
        return any(other.shares_encoder is False for other in ranking.entries)
    return entry.shares_encoder is False
