"""A leaderboard's entries, and how they are averaged over the same clips."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from uvcg.harness.report.analysis.measures import MEMORY, Measure, Measures
from uvcg.harness.report.analysis.names import (
    Setting,
    Trial,
    Variant,
    grouped,
    protector_of,
    setting_of,
    trial_of,
)
from uvcg.harness.report.analysis.statistics import mean
from uvcg.harness.store.records import SECOND_SEED, EncoderInfo, Record
from uvcg.harness.util.terms import CONTROL_ROLES

Test = TypeVar("Test")


class Mean(NamedTuple):
    """A measure over clips. For peak memory it is their largest, since that is what must fit."""

    value: float
    by_clip: dict[str, float]


@dataclass(eq=False)
class Entry:
    """One protector in one setting. Its ranking fills in the last three fields."""

    protector: Variant
    setting: Setting
    records: list[Record]
    attempted: frozenset[Trial]
    figures: list[tuple[Trial, dict[Measure, float]]]
    """Those of each cell that succeeded."""
    comparable: bool = False
    """Whether it has all the trials that its ranking compares on."""
    trials: frozenset[Trial] = frozenset()
    """What its means cover: the ranking's trials if it is comparable, and else its own."""
    means: dict[Measure, Mean] = field(default_factory=dict)

    @property
    def role(self) -> str:
        """The protector's role."""
        return self.records[0].protector.role or "defence"

    @property
    def is_control(self) -> bool:
        """Whether it is there to be compared with, rather than to protect anything."""
        return self.role in CONTROL_ROLES

    @property
    def is_second_seed(self) -> bool:
        """Whether it is the clean clip under another seed, which shows what chance does."""
        return self.protector.name == SECOND_SEED

    @cached_property
    def shares_encoder(self) -> bool | None:
        """Whether the protector saw the victim's encoder, where that is known."""
        answers = {record.shares_encoder for record in self.records} - {None}
        return answers.pop() if len(answers) == 1 else None

    @cached_property
    def shared_device(self) -> bool:
        """Whether any of its timings was taken beside other work."""
        return any(record.cost and record.cost.shared_device for record in self.records)

    @cached_property
    def self_reported(self) -> bool:
        """Whether any of its costs is only its submitter's claim."""
        return any(record.cost and record.cost.self_reported for record in self.records)

    def optimises(self, measure: Measure | None) -> bool:
        """Whether the protector's objective is built from that measure's metric."""
        return measure is not None and measure.source in self.records[0].protector.optimises

    def finished(self, measure: Measure | None = None) -> frozenset[Trial]:
        """The trials that succeeded, and that have a figure for `measure` if one is given."""
        return frozenset(t for t, figures in self.figures if not measure or measure in figures)

    def average(self) -> None:
        """Fill in `means`. Prompts and seeds are averaged first, so a clip counts once."""
        values: dict[Measure, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for trial, figures in self.figures:
            if trial in self.trials:
                for measure, value in figures.items():
                    values[measure][trial.clip].append(float(value))
        for measure, clips in values.items():
            combine = max if measure.source == MEMORY else mean
            by_clip = {clip: combine(clips[clip]) for clip in sorted(clips)}
            self.means[measure] = Mean(combine(by_clip.values()), by_clip)


def gather_entries(records: Sequence[Record], measures: Measures) -> list[Entry]:
    """Group records by protector and setting."""
    # The same pixels under two names are one clip.
    names = {r.clip.sha256: r.clip.name for r in sorted(records, key=lambda r: r.clip.name)}
    placed = zip(records, _settings(records), strict=True)
    entries = []
    for key, members in grouped(placed, lambda pair: (protector_of(pair[0]), pair[1])).items():
        attempts = [(trial_of(r, names[r.clip.sha256]), r) for r, _ in members]
        attempts.sort(key=lambda attempt: attempt[0])
        figures = [(trial, measures.read(r)) for trial, r in attempts if r.status == "ok"]
        trials, own = zip(*attempts, strict=True)
        entries.append(Entry(*key, list(own), frozenset(trials), figures))
    return entries


def _settings(records: Sequence[Record]) -> list[Setting]:
    """Each record's setting with its judge. One that scored no latents joins its editor's."""
    names = _name_judges({record.judge for record in records if record.judge})
    pairs = [(setting_of(record), record.judge and names[record.judge]) for record in records]
    usual = {setting.editor: judge for setting, judge in pairs if judge}
    return [s._replace(judge=judge or usual.get(s.editor, "")) for s, judge in pairs]


def _name_judges(judges: Collection[EncoderInfo]) -> dict[EncoderInfo, str]:
    """One name for each encoder, however many models share it or encoders share a model's name."""
    known: dict[str, set[str]] = defaultdict(set)
    for judge in judges:
        known[judge.name] |= {judge.fingerprint} if judge.fingerprint else set()

    def fingerprint(judge: EncoderInfo) -> str:
        """Format 1 recorded none, so its name has to tell."""
        options = known[judge.name]
        return judge.fingerprint or (min(options) if len(options) == 1 else "unknown " + judge.name)

    names: dict[EncoderInfo, str] = {}
    for digest, members in grouped(judges, fingerprint).items():
        name = min(judge.name for judge in members)
        names |= dict.fromkeys(members, f"{name} ({digest[:7]})" if len(known[name]) > 1 else name)
    return names


def common_ground(coverage: Mapping[Entry, frozenset[Test]]) -> tuple[frozenset[Test], set[Entry]]:
    """The tests to compare entries on, and the entries that took all of those.

    An entry is left out rather than cost the others half of their tests or more. Yet one that
    ran more seeds or clips than the rest must not unseat them, so each entry's tests are tried as
    the starting point, and the one that allows most comparisons wins.
    """
    fullest_first = sorted(coverage, key=lambda entry: (-len(coverage[entry]), entry.protector))

    def starting_from(shared: frozenset[Test]) -> tuple[frozenset[Test], set[Entry]]:
        half, members = len(shared) / 2, set()
        for entry in fullest_first:
            if len(shared & coverage[entry]) > half:
                shared &= coverage[entry]
                members.add(entry)
        return shared, members

    starts = dict.fromkeys(coverage[entry] for entry in fullest_first)
    return max(map(starting_from, starts), key=lambda found: len(found[0]) * (len(found[1]) - 1))


def count_clips(trials: Iterable[Trial]) -> int:
    """How many clips the trials were made on."""
    return len({trial.clip for trial in trials})
