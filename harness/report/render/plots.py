"""What each plot shows. `drawing` turns these descriptions into pictures."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from uvcg.harness.report import budget
from uvcg.harness.report.analysis.contest import PATTERN
from uvcg.harness.report.analysis.entries import Entry, count_clips
from uvcg.harness.report.analysis.leaderboard import Leaderboard
from uvcg.harness.report.analysis.measures import EVALUATIONS, SECONDS, Measure
from uvcg.harness.report.analysis.names import Setting, Variant, grouped, name_setting
from uvcg.harness.report.analysis.ranking import Ranking
from uvcg.harness.report.render.crossings import across
from uvcg.harness.report.render.fields import held_by, visibility_measures
from uvcg.harness.report.tables import Column
from uvcg.harness.store.records import MethodInfo, distinguishing, spell
from uvcg.harness.store.results import SavedRun
from uvcg.harness.util.terms import PAPER_MEMORY_BYTES, PAPER_SECONDS
from uvcg.harness.util.wording import GIGABYTE

KINDS = ("visibility", "time", "evaluations", "crf", "history-time", "history-memory")
PLOTS_OF_A_KIND = 4
"""Drawing takes longer than all the tables, and a sweep can have hundreds of settings."""

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    """A line and its markers."""

    name: str
    points: list[Point]
    dashed: bool = False


@dataclass(frozen=True)
class Plot:
    """One picture. `limit` is a labelled horizontal line."""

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
    """The first few plots of each kind."""
    plots = [*_trade_offs(leaderboard), *_against_crf(leaderboard), *_history(history)]
    kinds = grouped((plot for plot in plots if plot.series), lambda plot: plot.kind)
    return [plot for group in kinds.values() for plot in group[:PLOTS_OF_A_KIND]]


def _series(
    entries: Iterable[Entry], effect: Measure, x: Callable[[Entry], float], swept: str = ""
) -> list[Series]:
    """A line for each protector, which joins its values of the parameter `swept`."""
    # Infinite PSNR has no place on an axis, and nor has a figure that is unknown.
    points = [(e, (x(e), e.means[effect].value)) for e in entries if e.comparable]
    finite = [(entry, point) for entry, point in points if all(map(math.isfinite, point))]
    with_model = len({entry.protector.model for entry, _ in points} - {""}) > 1

    def name(entry: Entry) -> str:
        variant = _apart_from(swept, entry.records[0].protector, entry.protector.model)
        model = entry.protector.model if with_model else ""
        return "best pattern" if entry.role == PATTERN else variant._replace(model=model).in_full

    return [
        Series(title, sorted(point for _, point in members), dashed=members[0][0].is_control)
        for title, members in grouped(finite, lambda item: name(item[0])).items()
    ]


def _apart_from(parameter: str, method: MethodInfo, model: str = "") -> Variant:
    settings = distinguishing(method, model)
    return Variant(method.name, spell({k: v for k, v in settings.items() if k != parameter}))


def _axis(measure: Measure) -> str:
    return Column(measure.name, better=measure.better).heading


def _mean(measure: Measure, entry: Entry) -> float:
    mean = entry.means.get(measure)
    return mean.value if mean and len(mean.by_clip) == count_clips(entry.trials) else math.nan


def _trade_offs(leaderboard: Leaderboard) -> Iterator[Plot]:
    sweeps = sorted(across(leaderboard, Setting.any_epsilon), key=lambda s: not s[0].lossless)
    for setting, effect, rankings in sweeps[:PLOTS_OF_A_KIND]:
        entries = [entry for ranking in rankings for entry in ranking.shown]
        stepless = {
            (_apart_from("steps", e.records[0].protector), e.protector.model) for e in entries
        }
        swept = "ε" if len(rankings) > 1 else "steps" if len(stepless) < len(entries) else ""
        where = name_setting(setting if swept == "ε" else rankings[0].setting)
        where += f". Lines join a protector's values of {swept}" if swept else ""
        held = held_by(entries, leaderboard.measures)
        shared = ", some or all on a shared device" * any(entry.shared_device for entry in entries)
        axes = [("visibility", _axis(measure), measure) for measure in visibility_measures(held)]
        for measure in held:
            if measure.source == SECONDS:
                axes.append(("time", f"Seconds to protect a clip{shared} ↓", measure))
            elif measure.source == EVALUATIONS and swept == "steps":
                axes.append(("evaluations", "Gradient evaluations for a clip ↓", measure))
        for kind, x_label, measure in axes:
            series = _series(entries, effect, partial(_mean, measure), swept)
            on = f" on {measure.origin}" if kind == "time" else ""
            caption = f"Score against {kind}{on}: {where}."
            yield Plot(kind, caption, x_label, _axis(effect), series, log_x=kind != "visibility")


def _crf(ranking: Ranking) -> tuple[str, float] | None:
    """The codec or chain apart from its CRF, and that CRF."""
    countermeasure = ranking.records[0].countermeasure
    for key, value in countermeasure.parameters.items():
        if key.rpartition(".")[2] == "crf" and isinstance(value, int | float):
            return str(_apart_from(key, countermeasure)), value
    return None


def _against_crf(leaderboard: Leaderboard) -> Iterator[Plot]:
    for setting, effect, rankings in across(leaderboard, Setting.any_countermeasure):
        coded = [(ranking, *crf) for ranking in rankings if (crf := _crf(ranking))]
        for codec, members in grouped(coded, lambda member: member[1]).items():
            if len(members) > 1:
                crfs = {entry: crf for ranking, _, crf in members for entry in ranking.shown}
                series = _series(crfs, effect, crfs.__getitem__)
                caption = f"Score against CRF: {name_setting(setting)}."
                yield Plot("crf", caption, f"CRF of {codec}", _axis(effect), series)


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
            ("time", "Seconds per clip", times, (PAPER_SECONDS, "budget: 2,100 s")),
            ("memory", "Peak GB", memory, (PAPER_MEMORY_BYTES / GIGABYTE, "budget: 17 GB")),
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
