"""What each plot shows. `drawing` turns these descriptions into pictures."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from uvcg.harness.records import MethodInfo
from uvcg.harness.report import budget
from uvcg.harness.report.crossings import across, any_countermeasure
from uvcg.harness.report.entries import Entry, comparable_means
from uvcg.harness.report.identity import Choice, grouped, name_editor, spell
from uvcg.harness.report.leaderboard import Leaderboard
from uvcg.harness.report.load import SavedRun
from uvcg.harness.report.measures import SECONDS, Measure, visibility_measure
from uvcg.harness.report.tables import GIGABYTE, Column

KINDS = ("visibility", "time", "crf", "history-time", "history-memory")
PLOTS_OF_A_KIND = 4
"""Drawing takes longer than all the tables, and a sweep can have hundreds of settings."""

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    name: str
    points: list[Point]
    dashed: bool = False


@dataclass(frozen=True)
class Plot:
    kind: str
    caption: str
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    log_y: bool = False
    limit: tuple[float, str] | None = None
    ticks: dict[int, str] = field(default_factory=dict)


def plan_plots(leaderboard: Leaderboard, history: Sequence[SavedRun]) -> list[Plot]:
    plots = [*_trade_offs(leaderboard), *_against_crf(leaderboard), *_history(history)]
    kinds = grouped((plot for plot in plots if plot.series), lambda plot: plot.kind)
    return [plot for group in kinds.values() for plot in group[:PLOTS_OF_A_KIND]]


def _series(points: Iterable[tuple[str, Entry, Point]]) -> list[Series]:
    """Infinite PSNR has no place on an axis."""
    finite = [item for item in points if all(map(math.isfinite, item[2]))]
    return [
        Series(name, [point for *_, point in members], dashed=members[0][1].is_control)
        for name, members in grouped(finite, lambda item: item[0]).items()
    ]


def _names(entries: Sequence[Entry]) -> dict[Choice, str]:
    several = len({entry.protector.model for entry in entries} - {""}) > 1
    return {e.protector: e.protector.in_full if several else str(e.protector) for e in entries}


def _axis(prefix: str, measure: Measure) -> str:
    return Column(f"{prefix}: {measure.source}{measure.tag}", better=measure.better).heading


def _trade_offs(leaderboard: Leaderboard) -> Iterator[Plot]:
    sweeps = across(leaderboard, lambda setting: setting._replace(epsilon=0))
    lossless_first = sorted(sweeps, key=lambda sweep: sweep[0].countermeasure.name != "none")
    for setting, entries, effect in islice(lossless_first, PLOTS_OF_A_KIND):
        where = f"{name_editor(setting.editor)}, countermeasure {setting.countermeasure}"
        if len({entry.setting.epsilon for entry in entries}) > 1:
            where += "; lines join each protector's values of ε"
        present = [m for m in leaderboard.measures if any(m in e.figures for e in entries)]
        if visible := visibility_measure(present):
            series = _effect_against(visible, effect, entries)
            caption, x_label = f"Effect against visibility: {where}", _axis("Visibility", visible)
            yield Plot("visibility", caption, x_label, _axis("Effect", effect), series)
        for seconds in (measure for measure in present if measure.source == SECONDS):
            alone = [entry for entry in entries if not entry.shared_device]
            series = _effect_against(seconds, effect, alone) if alone else []
            caption = f"Effect against time on {seconds.origin}: {where}"
            x_label = "Seconds to protect a clip ↓"
            yield Plot("time", caption, x_label, _axis("Effect", effect), series, log_x=True)


def _effect_against(other: Measure, effect: Measure, entries: list[Entry]) -> list[Series]:
    means, names = comparable_means(entries, effect), _names(entries)
    trials = frozenset.intersection(*(entry.trials(effect) for entry in means)) if means else ()
    return _series(
        (names[entry.protector], entry, (across_mean.value, mean.value))
        for entry, mean in means.items()
        if (across_mean := entry.mean(other, trials)) and across_mean.clips == mean.clips
    )


def _crf(countermeasure: MethodInfo) -> tuple[str, float] | None:
    """The codec or chain apart from its CRF, and that CRF."""
    for key, value in countermeasure.parameters.items():
        if key.rpartition(".")[2] == "crf" and isinstance(value, int | float):
            others = {name: v for name, v in countermeasure.overrides.items() if name != key}
            return str(Choice(countermeasure.name, spell(others))), value
    return None


def _against_crf(leaderboard: Leaderboard) -> Iterator[Plot]:
    for setting, entries, effect in across(leaderboard, any_countermeasure):
        coded = {e: crf for e in entries if (crf := _crf(e.records[0].countermeasure))}
        for codec, members in grouped(coded, lambda entry, of=coded: of[entry][0]).items():
            if len({coded[entry][1] for entry in members}) < 2:
                continue
            means, names = comparable_means(members, effect), _names(members)
            ordered = sorted((coded[e][1], index, e) for index, e in enumerate(means))
            series = _series((names[e.protector], e, (x, means[e].value)) for x, _, e in ordered)
            caption = f"Effect against CRF: {name_editor(setting.editor)}, ε {setting.epsilon}"
            yield Plot("crf", caption, f"CRF of {codec}", _axis("Effect", effect), series)


def _history(history: Sequence[SavedRun]) -> Iterator[Plot]:
    machines = grouped(budget.readings(history), lambda reading: reading.hardware)
    for hardware, readings in machines.items():
        times, memory = [], []
        for name, members in grouped(readings, lambda reading: reading.series).items():
            measured = [(r.position, r.seconds) for r in members if r.seconds is not None]
            projected = [(r.position, s) for r in members if (s := r.projected_seconds) is not None]
            times += [Series(name, [*measured]), Series(f"{name}, projected", [*projected], True)]
            memory.append(Series(name, [(r.position, r.memory_bytes / GIGABYTE) for r in members]))
        ticks = {reading.position: reading.run for reading in readings}
        for kind, y_label, series, limit in [
            ("time", "Seconds per clip", times, (budget.PAPER_SECONDS, "budget: 2,100 s")),
            ("memory", "Peak GB", memory, (budget.PAPER_MEMORY_BYTES / GIGABYTE, "budget: 17 GB")),
        ]:
            yield Plot(
                kind=f"history-{kind}",
                caption=f"History of {kind} on {hardware}. {budget.PAPER_BUDGET}",
                x_label="",
                y_label=y_label,
                series=[line for line in series if line.points],
                log_y=kind == "time",
                limit=limit,
                ticks=ticks,
            )
