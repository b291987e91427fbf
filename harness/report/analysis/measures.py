"""Gives every figure in a record its column, so that unlike figures never share one."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from uvcg.harness.report.analysis.names import name_hardware, variant_of
from uvcg.harness.store.records import MetricInfo, Record
from uvcg.harness.util.terms import Direction

Aspect = Literal["effect", "drop", "defeated", "clean", "unedited", "visibility", "cost"]
"""What a figure is of. `Record.scores` explains most, and `edits` explains "defeated"."""

SECONDS = "protect_seconds"
GPU_SECONDS = "gpu_seconds"
EVALUATIONS = "gradient_evaluations"
MEMORY = "peak_memory_bytes"


@dataclass(frozen=True, eq=False)
class Measure:
    """A column of like figures."""

    source: str
    """The metric's name, or the field of `Cost`."""
    aspect: Aspect
    better: Direction | None
    origin: str = ""
    """The metric's variant, or the hardware."""
    tag: str = ""
    """Such as "@2", where the results hold this figure from several origins."""
    scope: str = ""
    role: str | None = None
    """The metric's role."""

    @property
    def key(self) -> str:
        """Its name in `Record.scores`, or in `Cost`."""
        return self.source if self.aspect in ("effect", "cost") else f"{self.source}-{self.aspect}"

    @property
    def name(self) -> str:
        """Its name in tables and in the CSV."""
        return self.key + self.tag

    @property
    def sign(self) -> int:
        """The factor that makes more mean better."""
        return -1 if self.better == "lower" else 1


class Measures:
    """The columns that a set of records needs."""

    def __init__(self, records: Iterable[Record]) -> None:
        variants: dict[str, dict[str, MetricInfo]] = defaultdict(dict)
        machines = set()
        for record in records:
            if record.status == "ok":
                for name, metric in record.metrics.items():
                    variants[name].setdefault(variant_of(metric), metric)
                if record.cost:
                    machines.add(name_hardware(record.cost.hardware))
        self._scores = {
            (name, variant): {m.key: m for m in _of_metric(name, metrics[variant], variant, tag)}
            for name, metrics in variants.items()
            for variant, tag in _tags(metrics).items()
        }
        evaluations = Measure(EVALUATIONS, "cost", "lower")  # The same on any hardware.
        self._costs = {
            machine: [
                evaluations if name == EVALUATIONS else Measure(name, "cost", "lower", machine, tag)
                for name in (SECONDS, GPU_SECONDS, EVALUATIONS, MEMORY)
            ]
            for machine, tag in _tags(machines).items()
        }
        scores = [measure for columns in self._scores.values() for measure in columns.values()]
        costs = [measure for columns in self._costs.values() for measure in columns]
        order = get_args(Aspect)
        self.all = sorted(dict.fromkeys(scores + costs), key=lambda m: order.index(m.aspect))

    def read(self, record: Record) -> dict[Measure, float]:
        """A successful record's figures. Those that are unknown are left out."""
        figures = {
            measure: score
            for name, metric in record.metrics.items()
            for key, measure in self._scores[name, variant_of(metric)].items()
            if not math.isnan(score := record.scores.get(key, math.nan))
        }
        costs = self._costs[name_hardware(record.cost.hardware)] if record.cost else []
        return figures | {m: v for m in costs if (v := getattr(record.cost, m.source)) is not None}

    def sibling(self, measure: Measure, aspect: Aspect) -> Measure:
        """Another aspect of the same variant of the same metric."""
        return self._scores[measure.source, measure.origin][f"{measure.source}-{aspect}"]


def _tags(origins: Iterable[str]) -> dict[str, str]:
    ordered = sorted(origins)
    return {origin: f"@{i}" if len(ordered) > 1 else "" for i, origin in enumerate(ordered, 1)}


def _of_metric(name: str, metric: MetricInfo, variant: str, tag: str) -> list[Measure]:
    weaker: Direction = "lower" if metric.stronger == "higher" else "higher"
    better: dict[Aspect, Direction | None] = {
        "effect": metric.stronger,
        "drop": weaker,
        "defeated": "higher",
        "clean": None,
        "unedited": None,
        "visibility": weaker,
    }
    return [
        Measure(name, aspect, direction, variant, tag, metric.scope, metric.role)
        for aspect, direction in better.items()
    ]


def with_role(measures: Iterable[Measure], role: str, aspect: Aspect) -> list[Measure]:
    """That aspect of the metrics that declare `role`."""
    return [m for m in measures if (m.role, m.aspect) == (role, aspect)]


def choose_ranking(holders: Counter[Measure], prompted: bool) -> Measure | None:
    """What to rank by, given how many cells hold each measure.

    That is the drop in prompt consistency if there are prompts, and otherwise the content erased.
    Records that lack those fall back on a perceptual difference, and then on any other. A metric of
    the approach to a target never ranks, because it favours the methods that have one.
    """
    effects = [m for m in holders if m.aspect == "effect" and m.role != "aim"]
    candidates = (
        (with_role(holders, "prompt", "drop") if prompted else [])
        or with_role(effects, "erasure", "effect")
        or with_role(effects, "perceptual", "effect")
        or sorted(effects, key=lambda measure: ("pair", "latent", "clip").index(measure.scope))
    )
    variants = [measure for measure in candidates if measure.source == candidates[0].source]
    return min(variants, key=lambda measure: (-holders[measure], measure.origin), default=None)


def ranking_measure(records: Sequence[Record]) -> Measure | None:
    """What the records of one setting are ranked by."""
    measures = Measures(records)
    holders = Counter(m for r in records if r.status == "ok" for m in measures.read(r))
    return choose_ranking(holders, prompted=any(record.prompt for record in records))
