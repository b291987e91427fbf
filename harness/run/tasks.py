"""Cells grouped into tasks, and the workers that do those tasks on this machine."""

import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal

import torch

from uvcg.harness.models.device import describe_device, device, require_usable_gpu, synchronise
from uvcg.harness.models.resident import release_models
from uvcg.harness.run.evaluation import clean_branch, run_cell, unfinished
from uvcg.harness.run.isolation import ChildProcess, Placement, notify
from uvcg.harness.run.protection import needs_running, time_protection
from uvcg.harness.run.stages import Editing
from uvcg.harness.store.records import Cost
from uvcg.harness.store.results import ResultFolder
from uvcg.harness.suite.cells import Cell
from uvcg.harness.util.errors import InputError, ProcessLostError, refusing_exit

Stage = Literal["protect", "edit", "score"]


@dataclass(frozen=True)
class Notice:
    """A worker's message about how far its task has got."""

    share: float
    cell_ids: list[str] | None = None
    """Set as new work begins: the cells that a crash would now fail."""


@dataclass(frozen=True, eq=False)
class Task:
    """Protecting a clip, editing a clean clip, or editing a protected one and scoring it."""

    stage: Stage
    cells: list[Cell]
    """The cells that depend on it."""
    fresh_rounds: int = 0
    """How many times to time a protection anew. With 0, one from the cache will do."""

    @property
    def models(self) -> Hashable:
        """A value that tasks have in common if they can share a process. Protections never can."""
        cell = self.cells[0]
        return self if self.stage == "protect" else cell.editor and cell.editor.model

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
        subject = cell.protection.footage.info.name if self.stage == "edit" else cell.protection
        return f"{cell.editor or 'scoring'}: {subject} after {cell.countermeasure}"


def arrange(cells: list[Cell], fresh: bool = False) -> list[list[Task]]:
    """Three rounds of tasks. Within a round they are independent, and edits are sorted by model."""

    def clean_edit(cell: Cell) -> Hashable:
        return cell.protection.footage, cell.protection.seed, cell.countermeasure, cell.editor

    def scoring(cell: Cell) -> Hashable:
        return cell.protection, cell.countermeasure, cell.editor, cell.judge

    groupings: dict[Stage, tuple[Iterable[Cell], Callable[[Cell], Hashable]]] = {
        "protect": (cells, lambda cell: cell.protection.inputs),
        "edit": ([cell for cell in cells if cell.editor], clean_edit),
        "score": (cells, scoring),
    }
    rounds = []
    for stage, (members, key) in groupings.items():
        tasks = [Task(stage, group, int(fresh)) for group in _grouped(members, key)]
        rounds.append(tasks if stage == "protect" else sorted(tasks, key=lambda t: str(t.models)))
    return rounds


def perform(
    task: Task, folder: ResultFolder, shared_device: bool, notify: Callable[[Notice], None]
) -> list[Cost]:
    """Do a task in this process. A failure becomes a record, and the task's other cells go on.

    Returns:
        The costs that it timed.
    """
    cells, editing, costs = task.pending(folder), Editing(shared_device), []

    def on_progress(share: float) -> None:
        notify(Notice(share))

    def step(cell: Cell) -> None:
        if task.stage == "protect":
            costs.extend(
                time_protection(cell.protection, on_progress, shared_device, task.fresh_rounds)
            )
        elif task.stage == "edit":
            clean_branch(cell, editing)
        else:
            folder.write(run_cell(cell, editing, folder.path, shared_device))

    groups = _grouped(cells, lambda cell: task.stage == "protect" or id(cell.prompt))
    for number, group in enumerate(groups):
        notify(Notice(number / len(groups), [cell.id for cell in group]))
        try:
            with refusing_exit():
                step(group[0])
        except Exception as error:
            for cell in group:
                folder.write(unfinished(cell, error))
            _require_working_device(task)
    return costs


def _require_working_device(task: Task) -> None:
    """Give the process up after a CUDA error that would fail every later call too."""
    try:
        synchronise()
    except RuntimeError as error:
        raise ProcessLostError(f"{task} left the GPU unusable to this process") from error


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], Hashable]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return list(groups.values())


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


def run_on_workers(
    rounds: list[list[Task]],
    folder: ResultFolder,
    workers: int | None = None,
    on_progress: OnTaskProgress = lambda *_: None,
) -> list[Cost]:
    """Do the tasks in child processes, a round at a time, and return the costs that they timed.

    Args:
        workers: How many to divide the machine between. None leaves one all of it, unpinned.
    """
    placements = divide_machine(workers) if workers else [Placement()]
    with ExitStack() as stack:
        team = [stack.enter_context(closing(_Worker(p, folder, on_progress))) for p in placements]
        for tasks in rounds:
            queue = deque(tasks)
            while queue or any(worker.task for worker in team):
                for worker in team:
                    while queue and not worker.task:
                        worker.start(queue.popleft())
                if busy := [worker.process for worker in team if worker.task and worker.process]:
                    ChildProcess.wait_for_any(busy)
                queue.extendleft(filter(None, [worker.attend() for worker in team]))
    return [cost for worker in team for cost in worker.costs]


def run_in_this_process(
    rounds: list[list[Task]], folder: ResultFolder, on_progress: OnTaskProgress
) -> None:
    """Do the tasks without isolation, as a debugger needs. A crash ends the run."""

    def on_notice(task: Task, notice: Notice) -> None:
        on_progress(task, notice.share)

    models: Hashable = None
    for task in chain.from_iterable(rounds):
        if task.has_work(folder, is_timed=False):
            if task.models != models:
                release_models()
                models = task.models
            with folder.working_on(str(task), [cell.id for cell in task.pending(folder)]):
                perform(task, folder, False, partial(on_notice, task))
        on_progress(task, 1)


def run_shard(folder: ResultFolder, gpus: int, tasks: list[Task]) -> None:
    """Do one Slurm job's tasks, with a worker on each of its GPUs."""
    try:
        require_usable_gpu(expected=gpus > 0)
        print(f"Running on {describe_device()}.")
    except InputError as error:
        fail_pending(tasks, folder, error)
        raise
    run_on_workers([tasks], folder, max(1, gpus))


def fail_pending(tasks: list[Task], folder: ResultFolder, error: Exception) -> None:
    """Record the error for each of the tasks' cells that has no record."""
    for task in tasks:
        for cell in task.pending(folder):
            folder.write(unfinished(cell, error))


class _Worker:
    """Hands tasks to a child process, which it replaces for other models or after a crash."""

    def __init__(
        self, placement: Placement, folder: ResultFolder, on_progress: OnTaskProgress
    ) -> None:
        self._placement, self._folder, self._on_progress = placement, folder, on_progress
        self.task: Task | None = None
        self.process: ChildProcess | None = None
        self.costs: list[Cost] = []
        self._models: Hashable = None
        self._marker = ExitStack()
        self._cell_ids: list[str] = []
        self._began: float | None = None

    def start(self, task: Task) -> None:
        """Take a task on. One with nothing left to do ends at once."""
        if not task.has_work(self._folder):
            self._on_progress(task, 1)
            return
        self.task, self._began = task, None
        self._cell_ids = [cell.id for cell in task.pending(self._folder)]
        self._marker.enter_context(self._folder.working_on(str(task), self._cell_ids))
        self._on_progress(task, 0)
        if not (self.process and self.process.is_alive() and task.models == self._models):
            self._end_process()
            self.process, self._models = ChildProcess(self._placement), task.models
        self.process.submit(
            partial(perform, task, self._folder, self._placement.shares_device, notify)
        )

    def attend(self) -> Task | None:
        """Follow the task under way. Returns it if its process was lost and cells are left."""
        if not ((task := self.task) and self.process):
            return None
        try:
            if self.process.poll(partial(self._note, task)):
                self.costs += self.process.result
                if task.stage == "protect":
                    self._end_process()
                self._finish(task)
            else:
                self._check_time(task)
        except ProcessLostError as error:
            self._end_process()
            for cell in task.pending(self._folder):
                if cell.id in self._cell_ids:
                    self._folder.write(unfinished(cell, error))
            self._finish(task)
            return task if task.pending(self._folder) else None
        return None

    def close(self) -> None:
        """End its process, whatever that is doing."""
        self._end_process()
        self._marker.close()

    def _note(self, task: Task, notice: Notice) -> None:
        if notice.cell_ids:
            self._cell_ids, self._began = notice.cell_ids, time.monotonic()
        self._on_progress(task, notice.share)

    def _check_time(self, task: Task) -> None:
        limit = task.cells[0].settings.cell_seconds
        rounds = max(1, task.fresh_rounds)
        if limit and self._began and time.monotonic() - self._began > limit * rounds:
            raise ProcessLostError(
                f"it was stopped at the suite's time limit of {limit:g} s (`cell_seconds`)"
            )

    def _finish(self, task: Task) -> None:
        self._marker.close()
        self.task = None
        self._on_progress(task, 1)

    def _end_process(self) -> None:
        if self.process:
            self.process.close()
            self.process = None
