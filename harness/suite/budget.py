"""Holding a protection to a suite's budget of time and memory."""

from dataclasses import dataclass

from uvcg.harness import registry
from uvcg.harness.contracts import Protector
from uvcg.harness.media.clip import open_clip
from uvcg.harness.store.records import Cost, Record, Reduction, Verdict
from uvcg.harness.suite.choice import Choice
from uvcg.harness.suite.methods import MethodSpec
from uvcg.harness.suite.schema import ClipSpec, Suite
from uvcg.harness.util.wording import GIGABYTE

_SHORT_STEPS = 3


@dataclass(frozen=True)
class BudgetCheck:
    """A suite's budget, as it applies to one protection."""

    seconds: float
    memory_bytes: int
    whole_evaluations: int | None = None
    """Set in the short form: the gradient evaluations that the whole workload would take."""
    reduced_by: tuple[Reduction, ...] = ()

    def verdict(self, cost: Cost) -> Verdict:
        """Hold a cost to the budget, as far as what ran allows."""
        is_real = not self.reduced_by
        projected = None
        if is_real and self.whole_evaluations is not None and cost.step_seconds is not None:
            projected = cost.step_seconds * self.whole_evaluations
        is_timed = is_real and self.whole_evaluations is None and not cost.shared_device
        return Verdict(
            limit_seconds=self.seconds,
            limit_memory_bytes=self.memory_bytes,
            projected_seconds=projected,
            within_time=cost.protect_seconds <= self.seconds if is_timed else None,
            within_memory=cost.peak_memory_bytes <= self.memory_bytes if is_real else None,
            reduced_by=list(self.reduced_by),
        )


def short_form(suite: Suite) -> Suite:
    """One frame and a few steps at the true size, which is enough to see memory and pace.

    Scores after so few steps would mean nothing, so only the cheapest is kept.
    """
    protectors = [
        spec.with_parameters({"steps": _SHORT_STEPS}) if spec.accepts("steps") else spec
        for spec in suite.protectors
    ]
    return suite.model_copy(
        update={
            "protectors": protectors,
            "clips": [clip.model_copy(update={"frames": 1}) for clip in suite.clips],
            "editors": [],
            "metrics": [MethodSpec("metric", registry.with_role("metric", "fidelity"))],
        }
    )


def budget_check(
    suite: Suite, label: str, protector: Choice[Protector], is_short: bool
) -> BudgetCheck | None:
    """The check of one protector on the clip called `label`. `suite` is never the short form."""
    if suite.budget is None:
        return None
    clip = next(clip for clip in suite.clips if clip.label == label)
    method = _unshortened(suite, protector) if is_short else protector.method
    frames, area = extent(suite, clip)
    reduced_by: list[Reduction] = []
    if (written := suite.as_written).budget == suite.budget:
        # A clip that replaces the suite's own must be as large as the least of them.
        clips = [own for own in written.clips if own.path == clip.path] or written.clips or [clip]
        lengths, areas = zip(*(extent(written, own) for own in clips), strict=True)
        paces = [own.planned_evaluations(frames) for own in _listed(written, protector.spec.name)]
        shortfalls: dict[Reduction, bool] = {
            "size": area < min(areas),
            "frames": frames < min(lengths),
            "steps": method.planned_evaluations(frames) < min(paces, default=0),
        }
        reduced_by = [name for name, is_less in shortfalls.items() if is_less]
    evaluations = method.planned_evaluations(frames) if is_short else None
    return BudgetCheck(
        suite.budget.seconds, suite.budget.memory_bytes, evaluations, tuple(reduced_by)
    )


def extent(suite: Suite, clip: ClipSpec) -> tuple[int, int]:
    """A clip's frames and the pixels of each: as the suite asks for them, where it is missing."""
    frames = suite.frames_of(clip)
    if not clip.path.exists():
        return frames or 0, (suite.size or 0) ** 2
    count, height, width, _ = open_clip(clip.path).shape(frames, suite.size)
    return count, height * width


def _listed(suite: Suite, name: str) -> list[Protector]:
    return [
        spec.create()
        for listed in suite.protectors
        if listed.name == name
        for spec in listed.expand()
    ]


def _unshortened(suite: Suite, protector: Choice[Protector]) -> Protector:
    """The protector as written; of several that differ only in their steps, the longest."""
    short = {**dict(protector.method), "steps": None}
    alike = [
        method
        for method in _listed(suite, protector.spec.name)
        if {**dict(method), "steps": None} == short
    ]
    return max(alike, key=lambda method: method.planned_evaluations(1))


def breaches(record: Record) -> list[str]:
    """The limits that a record's protection broke, in words."""
    verdict, cost = record.verdict, record.cost
    if verdict is None or cost is None:
        return []
    subject = f"{record.protector.name} on {record.clip.name}"
    found = []
    if verdict.within_time is False:
        found.append(
            f"{subject} took {cost.protect_seconds:,.1f} s, over {verdict.limit_seconds:,g} s"
        )
    if verdict.within_memory is False:
        found.append(
            f"{subject} peaked at {cost.peak_memory_bytes / GIGABYTE:.2f} GB, "
            f"over {verdict.limit_memory_bytes / GIGABYTE:g} GB"
        )
    return found
