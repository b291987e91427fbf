"""Whether scores that were computed again agree with those that were claimed."""

import math
from collections.abc import Iterator, Mapping

from uvcg.harness.store.identity import distinguishing, prompt_of, spell
from uvcg.harness.store.records import Record


def name_trial(record: Record) -> str:
    """What a record's protected clip went through: its countermeasure, victim and prompt."""
    methods = filter(None, (record.countermeasure, record.editor))
    parts = [f"{method.name} {spell(distinguishing(method))}".strip() for method in methods]
    if record.is_transfer:
        parts.append(f"latents of {record.victim}")
    return "; ".join(filter(None, [*parts, *prompt_of(record)]))


def disagreements(
    claimed: Mapping[str, float], found: Mapping[str, float], tolerance: float
) -> Iterator[str]:
    """Each claimed score that was not found again, in words.

    The tolerance is a share of the score, or of 1 for a score below 1.
    """
    for column, claim in claimed.items():
        if column not in found:
            yield f"{column} is claimed as {claim:.4g}, and was not computed"
        elif not math.isclose(claim, found[column], rel_tol=tolerance, abs_tol=tolerance):
            yield f"{column} is claimed as {claim:.4g}, and comes out as {found[column]:.4g}"
