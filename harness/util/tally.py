"""Counts that a protector reports as it works."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from uvcg.harness.util.errors import ContractError

GRADIENT_EVALUATIONS = "gradient_evaluations"
"""One per frame per backward pass. The shared `Encoder` counts these by itself."""

# Not a context variable: autograd runs its hooks on threads of its own.
_listeners: list[Callable[[str, int], None]] = []


def tally(name: str, amount: int = 1) -> None:
    """Add to a count in the record of the protection under way.

    A count that is never tallied is unknown. Tally 0 to say that there were none.
    """
    if amount < 0:
        raise ContractError(f"a count cannot be negative, and {name} was given {amount}")
    for listener in _listeners:
        listener(name, amount)


@contextmanager
def counting(on_evaluations: Callable[[int], None] = lambda _: None) -> Iterator[Counter[str]]:
    """Collect the tallies made within the block."""
    counts: Counter[str] = Counter()

    def listen(name: str, amount: int) -> None:
        counts[name] += int(amount)
        if name == GRADIENT_EVALUATIONS:
            on_evaluations(int(amount))

    _listeners.append(listen)
    try:
        yield counts
    finally:
        _listeners.remove(listen)
