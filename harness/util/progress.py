"""Reporting work as it is done: the counts that a protector tallies, and the progress bar.

rich is imported only for a bar, since an encoder tallies on machines that lack it too.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from uvcg.harness.util.errors import ContractError

if TYPE_CHECKING:
    from rich.console import Console

GRADIENT_EVALUATIONS = "gradient_evaluations"
"""The count of one frame's backward passes, summed over frames. `Encoder` tallies it by itself."""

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


_SECONDS_BETWEEN_LINES = 15


def clock(seconds: float) -> str:
    """A duration as hours, minutes and seconds, such as 1:02:03."""
    return str(timedelta(seconds=round(seconds)))


class ProgressBar:
    """A bar with an ETA for `total` units of work. Without a terminal it prints a line at times."""

    def __init__(self, console: "Console", total: float, has_eta: bool = True) -> None:
        """`has_eta` is false where equal shares of the total take very unequal times."""
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
        from rich.table import Column

        self._console, self._total, self._has_eta = console, total, has_eta
        self._start = time.monotonic()
        self._text = "starting"
        self.done = 0.0
        self._ended = threading.Event()
        rest_of_line = Column(no_wrap=True, ratio=1)
        self._bar = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False, table_column=rest_of_line),
            expand=True,
            console=console,
            transient=True,
            refresh_per_second=1,
        )
        self._task = self._bar.add_task(self._text, total=total)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        else:
            threading.Thread(target=self._print_lines, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._console.is_terminal:
            self._bar.stop()

    def update(self, done: float, description: str) -> None:
        """Set the work done so far, and what is under way."""
        self.done, self._text = min(done, self._total), description
        if self._has_eta and self.done:
            left = (time.monotonic() - self._start) * (self._total - self.done) / self.done
            self._text = f"ETA {clock(left)}  {self._text}"
        self._bar.update(self._task, completed=self.done, description=self._text)

    def _print_lines(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_LINES):
            share = self.done / self._total if self._total else 0
            self._console.print(f"{share:4.0%}  {self._text}", markup=False, highlight=False)
