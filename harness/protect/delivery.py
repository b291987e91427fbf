"""Protecting one clip, writing it and measuring it, in constant memory."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from uvcg.harness.media.write import open_writer
from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.protect.estimate import Estimate
from uvcg.harness.protect.measure import Remaining, measure
from uvcg.harness.protect.target import spooled
from uvcg.harness.protect.view import enlarge_protection, shrink
from uvcg.harness.run.protection import Journal, ProtectorRun, protected_windows
from uvcg.harness.store.records import Cost
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.progress import ProgressBar
from uvcg.harness.util.wording import counted, plain


@dataclass(frozen=True)
class Delivery:
    """A protected file, and what is known of it."""

    output: Path
    protector: str
    target: str | None
    frames: int
    epsilon: int
    cost: Cost
    remaining: Remaining | None
    """None for a control, for flat frames, and for the files of a batch that were not measured."""
    model: str | None
    """Whose encoder measures it. None for a control, which is not called protection."""

    def facts(self) -> dict[str, object]:
        """Its fields and those of its cost, side by side, for `--json`."""
        own = {key: value for key, value in vars(self).items() if key != "cost"}
        return own | self.cost.model_dump()

    def in_words(self) -> list[str]:
        """What was written, and how strong it is."""
        done = f"Wrote {self.output}: {counted(self.frames, 'frame')} with {self.protector}."
        if self.model is None:
            return [done, f"{self.protector} is a control, not a defence. Nothing was measured."]
        if self.remaining is None:
            return [f"{done} It was not measured."]
        return [done, *self.remaining.in_words(self.output.name, self.frames)]


def deliver(
    estimate: Estimate, journal: Journal | None, console: Console, on_open: Callable[[Path], None]
) -> Delivery:
    """Carry out a task, showing the progress of each phase.

    Args:
        journal: It keeps the protected frames, and may hold some already.
        on_open: Gets the hidden path at which the output is being written.
    """
    task, sampling, remaining = estimate.task, estimate.sampling, None
    if estimate.checking:
        with _phase(console, f"Checking {task.clip.name} for damage", task.shape[0]) as bar:
            for _ in task.frames():
                bar.advance(1)
    with _phase(console, f"Protecting and writing {task.output}", 1) as bar:
        cost, originals = _write(estimate, journal, bar, on_open)
    if sampling:
        with _phase(console, f"Measuring {task.output}", len(sampling.excerpts)) as bar:
            remaining = measure(task, sampling, originals, lambda: bar.advance(1))
    return Delivery(
        output=Path(task.output),
        protector=str(task.protector),
        target=task.target.name if task.target else None,
        frames=task.shape[0],
        epsilon=task.request.epsilon,
        cost=cost,
        remaining=remaining,
        model=task.judge and public_name(task.judge),
    )


def _phase(console: Console, description: str, total: int) -> ProgressBar:
    console.print(plain(f"{description}."))
    bar = ProgressBar(console, total)
    bar.update(0, description.partition(" ")[0].lower())
    return bar


def _write(
    estimate: Estimate, journal: Journal | None, bar: ProgressBar, on_open: Callable[[Path], None]
) -> tuple[Cost, list[Pixels]]:
    """Write each frame as soon as it is protected. Returns also the originals to be measured."""
    task, request = estimate.task, estimate.task.request
    sampled = estimate.sampling.indices if estimate.sampling else set()
    waiting: deque[tuple[Pixels, Pixels]] = deque()
    originals = []

    def views() -> Iterator[Pixels]:
        for frame in task.frames():
            waiting.append((frame, shrink(frame, task.edit_size)))
            yield waiting[-1][1]

    with ExitStack() as stack:
        count, target = task.shape[0], None
        if task.target:
            target = stack.enter_context(spooled(task.target, count, request.size, *task.view_size))
        method, name = task.protector.method, task.clip.name
        run = ProtectorRun(method, name, count, views, target, request.epsilon, request.seed)
        writer = stack.enter_context(open_writer(task.output, task.clip, request.overwrite))
        on_open(writer.partial)
        for window, cost in protected_windows(run, journal, bar.update):  # noqa: B007 (it is returned)
            for protected in window:
                frame, view = waiting.popleft()
                if writer.count in sampled:
                    originals.append(frame)
                writer.write(enlarge_protection(frame, view, protected, request.epsilon))
    return cost, originals
