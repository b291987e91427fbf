"""Ranks the protectors of each setting."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from uvcg.harness.report.analysis.contest import PATTERN, Contest, hold_contest, strength
from uvcg.harness.report.analysis.edits import Edits, judge_edits
from uvcg.harness.report.analysis.entries import Entry, common_ground, count_clips, gather_entries
from uvcg.harness.report.analysis.measures import Measure, Measures, choose_ranking, with_role
from uvcg.harness.report.analysis.names import Setting, Trial, grouped
from uvcg.harness.store.records import Record

MIN_FIDELITY_DB = 19
"""A victim that reproduces clean clips worse than this fails by itself, and nothing is ranked.

docs/reports.md has the measurements: Stable Diffusion's VAE falls short at 32×32, but not at 64×64.
"""


@dataclass(eq=False)
class Ranking:
    """The entries of one setting."""

    setting: Setting
    entries: list[Entry]
    """Strongest first, with every pattern."""
    measure: Measure | None
    """What ranks them, unless there is an obstacle."""
    common: frozenset[Trial]
    """The trials that they are compared on."""
    edits: Edits | None
    obstacle: str = ""
    """Why nothing is ranked."""
    contest: Contest = field(default_factory=Contest)

    @cached_property
    def records(self) -> list[Record]:
        """Those of all its entries."""
        return [record for entry in self.entries for record in entry.records]

    @cached_property
    def clips(self) -> int:
        """How many were attempted."""
        return count_clips(trial for entry in self.entries for trial in entry.attempted)

    @property
    def prompted(self) -> bool:
        """Whether the editor was given prompts."""
        return any(record.prompt for record in self.records)

    @cached_property
    def best_pattern(self) -> Entry | None:
        """The one with the strongest mean."""
        patterns = (entry for entry in self.entries if entry.role == PATTERN and entry.comparable)
        return next(patterns, None) if self.measure else None

    @cached_property
    def shown(self) -> list[Entry]:
        """The entries, with the best pattern standing for all patterns."""
        best = self.best_pattern
        return [entry for entry in self.entries if entry.role != PATTERN or best in (None, entry)]

    @property
    def short_of_clips(self) -> list[Entry]:
        """The compared entries that lack another's clip, and so take it out of all the means."""
        finished = {e: e.finished(self.measure) for e in self.entries if e.comparable}
        clips = count_clips(trial for trials in finished.values() for trial in trials)
        return [entry for entry, trials in finished.items() if count_clips(trials) < clips]

    def reproduction(self, role: str) -> tuple[Measure, float] | None:
        """How well an unprompted victim gives the clean clip back, by the metric of that role."""
        for entry in [] if self.prompted else self.entries:
            for measure in with_role(entry.means, role, "unedited"):
                return measure, entry.means[measure].value
        return None


def rank_records(
    records: Sequence[Record], against: str | None
) -> tuple[list[Measure], list[Ranking]]:
    """The measures that the records hold, and a ranking for each setting."""
    measures = Measures(records)
    entries = gather_entries(records, measures)
    settings = grouped(entries, lambda entry: entry.setting)
    rankings = [_agree_on_trials(settings[key], measures) for key in sorted(settings, key=_order)]
    for entry in entries:
        entry.average()
    for ranking in rankings:
        _sort(ranking)
    lossless = {r.setting.any_countermeasure(): r for r in rankings if r.setting.lossless}
    for ranking in rankings:
        # No victim reproduces added noise, which is no fault of the victim's.
        clean = lossless.get(ranking.setting.any_countermeasure(), ranking)
        ranking.obstacle = _obstacle(ranking, clean.reproduction("fidelity"))
        if ranking.measure and not ranking.obstacle:
            comparable = [entry for entry in ranking.shown if entry.comparable]
            ranking.contest = hold_contest(comparable, ranking.measure, against)
    held = {measure for entry in entries for measure in entry.means}
    return [measure for measure in measures.all if measure in held], rankings


def _order(setting: Setting) -> tuple[object, ...]:
    """Edits before latents alone, lossless first, and crf=5 before crf=23."""
    delivery = re.sub(r"\d+", lambda digits: digits[0].zfill(9), str(setting.countermeasure))
    victim = setting.size or 0, setting.editor is None, setting.editor or (), setting.judge
    return victim, not setting.lossless, delivery, -(setting.epsilon or 0)


def _agree_on_trials(entries: list[Entry], measures: Measures) -> Ranking:
    holders = Counter(m for entry in entries for _, figures in entry.figures for m in figures)
    measure = choose_ranking(holders, prompted=bool(entries[0].records[0].prompt))
    is_drop = measure and measure.aspect == "drop"
    edits = judge_edits(entries, measure, measures) if measure and is_drop else None

    def usable(trials: frozenset[Trial]) -> frozenset[Trial]:
        return trials & edits.worked if edits and edits.worked else trials

    common, members = common_ground({entry: usable(entry.finished(measure)) for entry in entries})
    for entry in entries:
        entry.comparable = entry in members
        entry.trials = common if entry.comparable else usable(entry.finished())
    return Ranking(entries[0].setting, entries, measure, common, edits)


def _sort(ranking: Ranking) -> None:
    def place(entry: Entry) -> tuple[object, ...]:
        score = strength(entry, ranking.measure) if ranking.measure and entry.comparable else 0
        return not entry.comparable, -score, entry.protector

    ranking.entries.sort(key=place)


def _obstacle(ranking: Ranking, fidelity: tuple[Measure, float] | None) -> str:
    if not any(entry.figures for entry in ranking.entries):
        return "no cell succeeded"
    if ranking.measure is None:
        return "no score here measures protection without favouring a method"
    if ranking.edits and not ranking.edits.worked:
        return "no edit worked even on the clean clip"
    if fidelity and fidelity[1] < MIN_FIDELITY_DB:
        return (
            f"the victim fails by itself: it reproduces the clean clips at {fidelity[1]:.1f} dB, "
            f"and a ranking needs {MIN_FIDELITY_DB}. Try larger frames"
        )
    return ""
