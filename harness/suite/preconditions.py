"""What a metric requires of a clip, for suites and for `uvcg score` alike."""

from uvcg.harness.contracts import Metric
from uvcg.harness.suite.choice import Choice
from uvcg.harness.util.errors import InputError


def check_metric(metric: Choice[Metric], clip_name: str, height: int, width: int) -> None:
    """Raise `InputError` if the metric cannot run here, or not on frames of this size."""
    if metric.skip_reason:
        raise InputError(f"metric {metric}: {metric.skip_reason}")
    if min(height, width) < metric.method.min_side:
        raise InputError(
            f"{metric} needs frames of at least {metric.method.min_side} pixels a side, and "
            f"{clip_name} is {width}×{height}: raise `size`"
        )


def missing_needs(metric: Metric, frames: int, has_target: bool, has_prompt: bool) -> list[str]:
    """Which of the metric's `needs` a clip lacks: "motion", "prompt" or "target"."""
    present = {"motion": frames > 1, "prompt": has_prompt, "target": has_target}
    return [need for need in sorted(metric.needs) if not present[need]]
