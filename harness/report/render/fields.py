"""How tables show an entry's name, scores and cost, and the marks that qualify them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from uvcg.harness.report.analysis.contest import Contest
from uvcg.harness.report.analysis.entries import Entry, count_clips
from uvcg.harness.report.analysis.measures import EVALUATIONS, MEMORY, SECONDS, Measure, with_role
from uvcg.harness.report.analysis.statistics import Difference
from uvcg.harness.report.tables import BLANK, Column, Field, Table, bracket, number
from uvcg.harness.util.wording import GIGABYTE, counted

Subject = TypeVar("Subject")
Layout = list[tuple[Column, Callable[[Subject], Field]]]
"""Each column of a table, with what makes its field from the subject of a row."""

UNKNOWN = Field("unknown")
INCOMPLETE = Field("incomplete")


def lay_out(title: str, layout: Layout[Subject], subjects: Iterable[Subject], **rest: Any) -> Table:
    """A table with a row for each subject and no blank column. `rest` are fields of `Table`."""
    rows = [[make(subject) for _, make in layout] for subject in subjects]
    return Table(title, [column for column, _ in layout], rows, **rest).without_blank_columns()


class Names:
    """Names for the entries of one table, with surrogates only where they differ."""

    def __init__(self, entries: Iterable[Entry], measure: Measure | None) -> None:
        self._with_model = len({entry.protector.model for entry in entries} - {""}) > 1
        self._measure = measure

    def __call__(self, entry: Entry) -> str:
        """For a sentence."""
        return entry.protector.in_full if self._with_model else str(entry.protector)

    def listed(self, entries: Sequence[Entry], most: int = 8) -> str:
        """Several for a sentence, with a count of those that would make it too long."""
        others = f" and {len(entries) - most:,} more" if len(entries) > most else ""
        return ", ".join(map(self, entries[:most])) + others

    def field(self, entry: Entry) -> Field:
        """For a table."""
        protector = entry.protector
        model = f"on {protector.model}" if self._with_model and protector.model else ""
        details = [protector.brief_settings, model, "control" if entry.is_control else ""]
        mark = "*" if entry.optimises(self._measure) else ""
        return Field(protector.name + mark, detail=", ".join(filter(None, details)))


def rank_field(rank: int | None) -> Field:
    """An entry's place, if it has one."""
    return Field(str(rank), rank) if rank else BLANK


def mean_field(entry: Entry | None, measure: Measure | None) -> Field:
    """An entry's mean, which says so if it covers fewer clips than its others."""
    if not (entry and measure and (mean := entry.means.get(measure))):
        return BLANK
    clips = len(mean.by_clip)
    field = number(mean.value, counted(clips, "clip") if clips < count_clips(entry.trials) else "")
    return field._replace(text=f"{mean.value:.0%}") if measure.aspect == "defeated" else field


def score_field(entry: Entry | None, measure: Measure | None) -> Field:
    """A mean for a table that shows no coverage, where one over other clips would mislead."""
    return INCOMPLETE if entry and not entry.comparable else mean_field(entry, measure)


def cost_field(entry: Entry, measure: Measure) -> Field:
    """A cost with its marks. One that nobody measured is unknown, which is not zero."""
    field = mean_field(entry, measure)
    if field.value is None:
        elsewhere = any(other.source == measure.source for other in entry.means)
        expected = measure.source in (SECONDS, EVALUATIONS) and not entry.is_second_seed
        return UNKNOWN if entry.figures and expected and not elsewhere else BLANK
    if measure.source == MEMORY:
        text = f"{field.value / GIGABYTE:.2f}"
    elif measure.source == EVALUATIONS:
        text = f"{field.value:,.0f}"
    else:
        text = f"{field.value:,.{2 if field.value < 10 else 1}f}" + "†" * entry.shared_device
    return field._replace(text=text + "‡" * entry.self_reported)


def pattern_field(contest: Contest, entry: Entry) -> Field:
    """Whether a defence beats the best pattern."""
    answer = None if entry.is_control else contest.beats_pattern(entry)
    return Field(answer.upper() if answer == "no" else answer) if answer else BLANK


def difference_field(difference: Difference | None) -> Field:
    """A gain, with how far to trust it."""
    if difference is None:
        return BLANK
    gain = number(difference.mean, f"{wins(difference)}: {difference.conclusion}", signed=True)
    return gain._replace(text=f"{gain.text} {bracket(difference.interval)}".strip())


def wins(difference: Difference) -> str:
    """Such as "ahead on 5 of 6 clips"."""
    return f"ahead on {difference.wins} of {counted(difference.clips, 'clip')}"


def visibility_measures(measures: Sequence[Measure]) -> list[Measure]:
    """By pixel error and by deep features, since each alone can be gamed. Failing both, any."""
    chosen = [
        m for role in ("fidelity", "perceptual") for m in with_role(measures, role, "visibility")
    ]
    return chosen or [measure for measure in measures if measure.aspect == "visibility"][:1]


def visibility_name(measure: Measure) -> str:
    """Such as "PSNR"."""
    return measure.source.upper() + measure.tag


def explain_marks(
    entries: Sequence[Entry], measure: Measure | None, costs: bool = True
) -> Iterator[str]:
    """A note for each mark that these entries bear, in a table with or without their costs."""
    if measure and any(entry.optimises(measure) for entry in entries):
        yield f"* Optimises {measure.source} itself, so judge it by other scores too."
    if costs and any(entry.shared_device for entry in entries):
        yield "† Timed beside other work."
    if costs and any(entry.self_reported for entry in entries):
        yield "‡ Reported by the entry's authors, not measured here."


def held_by(entries: Iterable[Entry], measures: Sequence[Measure]) -> list[Measure]:
    """Those of `measures` that any of the entries has."""
    held = {measure for entry in entries for measure in entry.means}
    return [measure for measure in measures if measure in held]
