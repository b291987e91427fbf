"""`uvcg protect` from start to end: check, estimate, and then deliver each output in turn."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TextIO

from pydantic import TypeAdapter
from rich.console import Console

from uvcg.harness.media.clip import Clip, open_clip
from uvcg.harness.media.write import (
    check_output,
    check_timing_and_sound,
    is_lossless,
    remove_partial,
)
from uvcg.harness.models.device import describe_device, require_usable_gpu
from uvcg.harness.models.vae import vae_checkpoint
from uvcg.harness.protect.delivery import Delivery, deliver
from uvcg.harness.protect.estimate import Estimate, Estimator
from uvcg.harness.protect.inputs import Inputs
from uvcg.harness.protect.target import pick_target
from uvcg.harness.protect.task import Request, Task
from uvcg.harness.protect.unfinished import Notes, Unfinished
from uvcg.harness.run.protection import Journal, ProtectorRun
from uvcg.harness.store import cache
from uvcg.harness.util.files import digest, file_digest, folder_digest
from uvcg.harness.util.progress import ProgressBar, clock
from uvcg.harness.util.wording import counted, plain

_PLANNED_SHARE = 0.85
"""Of the time limit. The rest is for the estimate's error."""
_DELIVERY = TypeAdapter(Delivery)


class Command:
    """Making one checks all that can be checked, and prints the plan. It writes no output."""

    def __init__(
        self, open_inputs: Callable[[], Inputs], request: Request, file: TextIO | None = None
    ) -> None:
        """The plan and the progress go to `file`, or to standard error."""
        self._start, self._request = perf_counter(), request
        self._console = Console(
            file=file,
            stderr=True,
            quiet=request.quiet,
            markup=False,
            highlight=False,
            soft_wrap=True,
        )
        with ProgressBar(self._console, 1) as bar:
            bar.update(0, "opening")
            self.inputs = open_inputs()
            self._target = None if request.target is None else open_clip(request.target)
            self._unfinished = Unfinished(self._key())
            self._notes = self._earlier_notes()
            self._delivered = self._notes.delivered if self._notes else {}
            self._steps = self._notes.steps if self._notes else 0
            pairs = [pair for pair in self.inputs.pairs if _place(pair[1]) not in self._delivered]
            for clip, output in pairs:
                self._check(clip, output)
                bar.advance(1 / len(pairs))
        require_usable_gpu()
        self.estimates = self._estimate(pairs) if pairs else []
        """For each output that is not finished yet."""
        self.seconds = perf_counter() - self._start + sum(each.seconds for each in self.estimates)
        """The estimate for the whole command, with the time spent so far."""
        self._announce()

    def run(self) -> Iterator[Delivery]:
        """Deliver the outputs one by one, in the order of the inputs."""
        notes = Notes(steps=self._steps, time=self._request.time, delivered=self._delivered)
        estimates = {_place(estimate.task.output): estimate for estimate in self.estimates}

        def note_partial(partial: Path) -> None:
            self._unfinished.write(replace(notes, partial=str(partial)))

        with cache.lock(self._unfinished.key):
            if (earlier := self._unfinished.read()) and earlier.partial:
                remove_partial(Path(earlier.partial))
            self._unfinished.write(notes)
            for place in (_place(output) for _, output in self.inputs.pairs):
                if estimate := estimates.get(place):
                    journal = self._journal_if_room(estimate.task)
                    delivery = deliver(estimate, journal, self._console, note_partial)
                    notes.delivered[place] = _DELIVERY.dump_python(delivery)
                    self._unfinished.write(notes)
                    if journal:
                        journal.discard()
                    yield delivery
                else:
                    yield _DELIVERY.validate_python(
                        notes.delivered[place] | {"output": Path(place)}
                    )
            self._unfinished.discard()

    def _key(self) -> str:
        """The same for a repeat of the command, whatever its time limit."""
        request = replace(self._request, time=1, overwrite=False, quiet=False, target=None)
        clips = [(_content(clip), is_lossless(output)) for clip, output in self.inputs.pairs]
        return digest(repr(request), clips, self._target and _content(self._target))

    def _earlier_notes(self) -> Notes | None:
        """An interrupted run's notes, unless it finished nothing and the time limit is new."""
        if not (notes := self._unfinished.read()):
            return None
        notes.delivered = {key: kept for key, kept in notes.delivered.items() if Path(key).exists()}
        has_work = notes.delivered or self._unfinished.holds_frames()
        return notes if has_work or notes.time == self._request.time else None

    def _check(self, clip: Clip, output: str | Path) -> None:
        count = clip.shape(self._request.frames, self._request.size)[0]
        for kept in filter(None, (clip, self._target)):
            check_output(output, kept.path, self._request.overwrite, frames=count)
        check_timing_and_sound(output, clip, count)

    def _estimate(self, pairs: Sequence[tuple[Clip, str | Path]]) -> list[Estimate]:
        request = self._request
        kinds = {not is_lossless(output) for _, output in pairs}
        chosen = {kind: request.choose_protector(kind, self._steps) for kind in kinds}
        tasks = []
        for clip, output in pairs:
            protector, target = chosen[not is_lossless(output)], None
            if protector.method.needs_target:
                target = self._target or open_clip(pick_target(clip))
            tasks.append(Task(request, clip, output, protector, target))
        if judge := tasks[0].judge:
            vae_checkpoint(judge).fetch()
        self._say(f"Timing this machine: {describe_device()}.")
        with ProgressBar(self._console, 1) as bar:
            bar.update(0, "loading and timing")
            estimator = Estimator(tasks, self._start + _PLANNED_SHARE * request.time)
            if request.leaves_steps_open and not self._notes:
                self._steps = estimator.most_steps()
                tasks = estimator.with_steps(self._steps)
            return [self._less_finished(estimate) for estimate in estimator.estimates(tasks)]

    def _less_finished(self, estimate: Estimate) -> Estimate:
        if not (self._notes and estimate.protecting):
            return estimate
        share = self._journal(estimate.task).frames_done() / estimate.task.shape[0]
        return replace(estimate, protecting=estimate.protecting * (1 - share))

    def _announce(self) -> None:
        request = self._request
        for path in self.inputs.passed_over:
            self._say(f"Passed over {path}: it is not one of the folder's photos or frames.")
        for estimate in self.estimates:
            self._say(*estimate.task.in_words())
            if self._notes and (done := self._journal(estimate.task).frames_done()):
                self._say(f"  Resuming after frame {done}.")
        if self._notes:
            self._say(
                f"This continues an interrupted run, with its settings and "
                f"{counted(len(self._delivered), 'finished output')}. "
                f"To start afresh, delete {self._unfinished.folder}"
            )
        phases = {
            "protecting": sum(each.protecting or 0 for each in self.estimates),
            "reading and writing": sum(each.checking + each.writing for each in self.estimates),
            "measuring": sum(each.measuring for each in self.estimates),
        }
        listed = ", ".join(f"{name} {clock(time)}" for name, time in phases.items() if time)
        self._say(f"This will take about {clock(self.seconds)} in all ({listed}).")
        if any(each.protecting is None for each in self.estimates):
            self._say("The protector could not be timed in advance, so its time comes on top.")
        if self.seconds <= request.time:
            return
        if not request.leaves_steps_open:
            self._say("It runs as asked, and Ctrl-C keeps the finished frames.")
        elif not self._steps:
            self._say(
                f"Even one pass takes longer than {clock(request.time)}. That is what is done."
            )

    def _journal(self, task: Task) -> Journal:
        request, method = task.request, task.protector.method
        run = ProtectorRun(
            method, task.clip.name, task.shape[0], task.frames, None, request.epsilon, request.seed
        )
        clip = digest(_content(task.clip), task.shape, task.view_size)
        key = run.key(task.protector, clip, _content(task.target) if task.target else None)
        return Journal(key, self._unfinished.folder)

    def _journal_if_room(self, task: Task) -> Journal | None:
        if self._unfinished.is_writable():
            journal = self._journal(task)
            frames = task.shape[0] - journal.frames_done()
            if self._unfinished.has_room(3 * frames * math.prod(task.view_size)):
                return journal
        self._say(
            f"There is no room to keep frames in {self._unfinished.folder}: this run cannot resume."
        )
        return None

    def _say(self, *lines: str) -> None:
        self._console.print(*map(plain, lines), sep="\n")


def _content(clip: Clip) -> str:
    return folder_digest(clip.path) if clip.path.is_dir() else file_digest(clip.path)


def _place(output: str | Path) -> str:
    return str(Path(output).expanduser().absolute())
