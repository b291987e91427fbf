"""Cells grouped into tasks, clip by clip, and the workers that do those tasks on this machine."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, zip_longest
from typing import Literal

import torch

from uvcg.harness.models.device import describe_device, device, require_usable_gpu, synchronise
from uvcg.harness.models.resident import release_models
from uvcg.harness.run.branches import Editing
from uvcg.harness.run.isolation import ChildProcess, Placement, can_isolate, notify, sent_by_value
from uvcg.harness.run.protection import needs_running, time_protection
from uvcg.harness.run.stages import run_cell, unfinished
from uvcg.harness.store.records import Cost
from uvcg.harness.store.results import ResultFolder
from uvcg.harness.suite.cells import Cell
from uvcg.harness.suite.footage import Footage
from uvcg.harness.util.errors import InputError, ProcessLostError, refusing_exit
from uvcg.harness.util.grouping import grouped

Notice = tuple[float, list[str] | None]
"""The share of a task that is done and, as new work begins, the cells that a crash would fail."""


@dataclass(frozen=True, eq=False)
class Task:
    """Protecting a clip, editing a clean clip, or editing a protected one and scoring it."""

    stage: Literal["protect", "edit", "score"]
    cells: list[Cell]
    """The cells that depend on it."""
    fresh_rounds: int = 0
    """How many times to time a protection anew. With 0, one from the cache will do."""

    @property
    def footage(self) -> Footage:
        """The clip that it works on."""
        return self.cells[0].protection.footage

    @property
    def models(self) -> Hashable:
        """A value that tasks have in common if they can share a process. Protections never can.

        Each clip starts a new one, so that its clean edits are measured with no metric loaded.
        """
        editor = self.cells[0].editor
        return self if self.stage == "protect" else editor and (editor.model, self.footage)

    def pending(self, folder: ResultFolder) -> list[Cell]:
        """Its cells that have no record yet."""
        return [cell for cell in self.cells if not folder.record_path(cell.id).exists()]

    def has_work(self, folder: ResultFolder, is_timed: bool = True) -> bool:
        """Whether any cell waits for it. `is_timed` is false where no cost would be stored."""
        if not self.pending(folder):
            return False
        protection = self.cells[0].protection
        return self.stage != "protect" or needs_running(protection, self.fresh_rounds > 0, is_timed)

    def __str__(self) -> str:
        cell = self.cells[0]
        if self.stage == "protect":
            return str(cell.protection)
        subject = self.footage.info.name if self.stage == "edit" else cell.protection
        return f"{cell.editor or 'scoring'}: {subject} after {cell.countermeasure}"


def arrange(cells: list[Cell], fresh: bool = False) -> list[Task]:
    """The tasks in order, clip by clip. Each comes after those whose output it needs.

    The smallest clip leads, and meets every editor before it is protected, so that a fault in one
    shows within minutes.
    """
    clips = list(grouped(cells, lambda cell: cell.protection.footage).values())
    first = min(clips, key=lambda clip: clip[0].protection.footage.pixel_count, default=None)
    ordered: list[Task] = []
    for clip in sorted(clips, key=lambda clip: clip is not first):
        edited = [cell for cell in clip if cell.editor]
        protections = grouped(clip, lambda c: c.protection.inputs)
        clean_edits = grouped(edited, lambda c: (c.protection.seed, c.countermeasure, c.editor))
        # Rows that share a protection share its edits, which last only as long as their task.
        scorings = grouped(clip, lambda c: (c.protection.inputs, c.countermeasure, c.editor))
        edits = [Task("edit", group) for group in clean_edits.values()]
        scores = [Task("score", group) for group in scorings.values()]
        ordered += _by_model(edits) if clip is first else []
        ordered += [Task("protect", group, int(fresh)) for group in protections.values()]
        ordered += _by_model(scores if clip is first else edits + scores)
    return ordered


def _by_model(tasks: list[Task]) -> list[Task]:
    return [task for group in grouped(tasks, lambda task: task.models).values() for task in group]


class Pace:
    """Estimates the time left, from the seconds that the finished clips took for each pixel."""

    def __init__(self, tasks: list[Task], workers: int) -> None:
        self._workers = workers
        self._unfinished = grouped(tasks, lambda task: task.footage)
        self._seconds: dict[Footage, float] = dict.fromkeys(self._unfinished, 0)
        self._last_heard: dict[Task, float] = {}

    def seconds_left(self, task: Task, share: float) -> float | None:
        """Take in a task's progress, and give the estimate. There is none before a clip is done."""
        now = time.monotonic()
        self._seconds[task.footage] += now - self._last_heard.get(task, now)
        self._last_heard[task] = now
        if share == 1 and task in self._unfinished[task.footage]:
            self._unfinished[task.footage].remove(task)
        if not (done := [clip for clip, tasks in self._unfinished.items() if not tasks]):
            return None
        rate = sum(self._seconds[clip] for clip in done) / sum(clip.pixel_count for clip in done)
        left = sum(rate * clip.pixel_count - spent for clip, spent in self._seconds.items())
        return max(0, left) / self._workers


def perform(
    task: Task, folder: ResultFolder, shared_device: bool, notify: Callable[[Notice], None]
) -> list[Cost]:
    """Do a task in this process. A failure becomes a record, and the task's other cells go on.

    Returns:
        The costs that it timed.
    """
    editing, costs = Editing(shared_device), []
    groups = grouped(
        task.pending(folder),
        lambda cell: {"protect": None, "edit": id(cell.prompt), "score": cell}[task.stage],
    )
    for number, group in enumerate(groups.values()):
        notify((number / len(groups), [cell.id for cell in group]))
        try:
            with refusing_exit():
                if task.stage == "protect":
                    job, rounds = group[0].protection, task.fresh_rounds
                    costs = time_protection(job, lambda s: notify((s, None)), shared_device, rounds)
                elif task.stage == "edit":
                    editing.clean_branch(group[0])
                else:
                    folder.write(run_cell(group[0], editing, folder.path))
        except Exception as error:
            fail_pending(group, folder, error)
            try:
                synchronise()
            except RuntimeError as lost:  # A CUDA error that would fail every later call too.
                raise ProcessLostError(f"{task} left the GPU unusable to this process") from lost
    editing.drop_scored()
    return costs


OnTaskProgress = Callable[[Task, float], None]
"""Gets a task and the share of it that is done, which is 1 once it has ended."""


def divide_machine(workers: int) -> list[Placement]:
    """A GPU for each worker, as far as they go round, and an equal share of the cores."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    cores = cores or list(range(os.cpu_count() or 1))
    gpus: list[str | None] = [None]
    if device().type == "cuda":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = [*(visible.split(",") if visible else map(str, range(torch.cuda.device_count())))]
    each = max(1, len(cores) // workers)
    return [
        Placement(
            gpu=gpus[number % len(gpus)],
            cores=tuple(cores[(number * each + n) % len(cores)] for n in range(each)),
            # Workers on one CPU share its caches and memory, however the cores are split.
            shares_device=workers > len(gpus),
        )
        for number in range(workers)
    ]


def run_tasks(
    tasks: list[Task],
    folder: ResultFolder,
    workers: int | None = None,
    on_progress: OnTaskProgress = lambda *_: None,
) -> list[Cost]:
    """Do arranged tasks on this machine, and return the costs that they timed.

    Args:
        workers: How many to divide the machine between. None leaves one all of it, unpinned.
    """
    cells = [cell for task in tasks for cell in task.cells]
    release_models()
    if not (can_isolate() or workers or any(cell.settings.cell_seconds for cell in cells)):
        _run_in_this_process(tasks, folder, on_progress)
        return []
    methods = {method for cell in cells for method in cell.methods}
    placements = divide_machine(workers) if workers else [Placement()]
    with ExitStack() as stack:
        stack.enter_context(sent_by_value([m.spec.instance for m in methods if m.spec.instance]))
        team = [stack.enter_context(closing(_Worker(p, folder, on_progress))) for p in placements]
        queue = deque(tasks)
        turns = [stack.enter_context(closing(each.work_through(queue, team))) for each in team]
        for busy in zip_longest(*turns):
            ChildProcess.wait_for_any(filter(None, busy))
    return [cost for worker in team for cost in worker.costs]


def _run_in_this_process(
    tasks: list[Task], folder: ResultFolder, on_progress: OnTaskProgress
) -> None:
    """Do the tasks without isolation, as a debugger needs. A crash ends the run."""

    def on_notice(notice: Notice) -> None:
        on_progress(task, notice[0])

    for alike in (list(run) for _, run in groupby(tasks, lambda task: task.models)):
        release_models()
        for task in alike:
            if task.has_work(folder, is_timed=False):
                with folder.working_on(str(task), [cell.id for cell in task.pending(folder)]):
                    perform(task, folder, False, on_notice)
            on_progress(task, 1)


def shards(cells: list[Cell], jobs: int) -> list[list[Cell]]:
    """The cells of each Slurm job: whole clips, or protections where there are too few clips."""
    units = list(grouped(cells, lambda cell: cell.protection.footage).values())
    units.sort(key=lambda clip: -clip[0].protection.footage.pixel_count)
    if len(units) < jobs:
        units = list(grouped(cells, lambda cell: cell.protection.inputs).values())
        units.sort(key=lambda unit: str(unit[0].protection.protector))
    # Dealt in turn from sorted units, the jobs get about equal work.
    return [[*chain(*units[first::jobs])] for first in range(min(jobs, len(units)))]


def run_shard(folder: ResultFolder, gpus: int, fresh: bool, cells: list[Cell]) -> None:
    """Run one Slurm job's cells, with a worker on each of its GPUs."""
    try:
        require_usable_gpu(expected=gpus > 0)
        print(f"Running on {describe_device()}.")
    except InputError as error:
        fail_pending(cells, folder, error)
        raise
    run_tasks(arrange(cells, fresh), folder, max(1, gpus))


def fail_pending(cells: list[Cell], folder: ResultFolder, error: Exception) -> None:
    """Record the error for each of the cells that has no record."""
    for cell in cells:
        if not folder.record_path(cell.id).exists():
            folder.write(unfinished(cell, error))


@dataclass
class _Worker:
    """Hands tasks to a child process, which it replaces for other models or after a crash."""

    placement: Placement
    folder: ResultFolder
    on_progress: OnTaskProgress
    costs: list[Cost] = field(default_factory=list)
    _process: ChildProcess | None = None
    _models: Hashable = None
    _preparing: list[Cell] = field(default_factory=list)
    """The cells whose protection or clean edit it is making. They cannot be scored yet."""

    def work_through(
        self, queue: deque[Task], team: list["_Worker"]
    ) -> Generator[ChildProcess | None, None, None]:
        """Take tasks until the queue is empty, and yield its process whenever it has to wait."""
        while queue:
            awaited = {cell for worker in team for cell in worker._preparing}
            ready = (t for t in queue if t.stage != "score" or awaited.isdisjoint(t.cells))
            if (task := next(ready, None)) is None:
                yield None
                continue
            queue.remove(task)
            if task.has_work(self.folder):
                self._preparing = [] if task.stage == "score" else task.cells
                yield from self._attempt(task, queue)
                self._preparing = []
            self.on_progress(task, 1)
        self.close()

    def close(self) -> None:
        """End its process, whatever that is doing."""
        if self._process:
            self._process.close()
            self._process = None

    def _attempt(self, task: Task, queue: deque[Task]) -> Generator[ChildProcess, None, None]:
        """Do a task. If the process is lost, the cells under way fail and the rest queue again."""
        under_way, deadline = [cell.id for cell in task.pending(self.folder)], math.inf
        limit = task.cells[0].settings.cell_seconds or math.inf

        def on_notice(notice: Notice) -> None:
            nonlocal under_way, deadline
            share, begun = notice
            if begun:
                under_way, deadline = begun, time.monotonic() + limit * max(1, task.fresh_rounds)
            self.on_progress(task, share)

        def check_time() -> None:
            if time.monotonic() > deadline:
                raise ProcessLostError(
                    f"it was stopped at the suite's time limit of {limit:g} s (`cell_seconds`)"
                )

        self.on_progress(task, 0)
        if not (self._process and self._process.is_alive() and task.models == self._models):
            self.close()
            self._process, self._models = ChildProcess(self.placement), task.models
        call = partial(perform, task, self.folder, self.placement.shares_device, notify)
        with self.folder.working_on(str(task), under_way):
            try:
                self.costs += yield from self._process.calling(call, on_notice, check_time)
            except ProcessLostError as error:
                self.close()
                fail_pending([c for c in task.cells if c.id in under_way], self.folder, error)
                queue.appendleft(task)
        if task.stage == "protect":
            self.close()
