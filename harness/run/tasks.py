"""Cells grouped into tasks, in an order that protects and edits nothing twice."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

from uvcg.harness.models.device import synchronise
from uvcg.harness.run.cell import clean_branch, run_cell, unfinished
from uvcg.harness.run.planned import needs_timing, time_protection
from uvcg.harness.run.stages import Editing
from uvcg.harness.store.folder import ResultFolder
from uvcg.harness.store.records import Cost
from uvcg.harness.suite.cells import Cell
from uvcg.harness.util.errors import ProcessLostError, refusing_exit

Stage = Literal["protect", "edit", "score"]

# For the ETA: a frame's edit and its scores, in gradient evaluations of that frame.
_RECONSTRUCT_WORK, _PROMPTED_WORK, _SCORE_WORK = 2, 100, 3


@dataclass(frozen=True)
class Notice:
    """How far a task has got."""

    share: float
    at_stake: list[str] | None = None
    """Set as new work begins: the ids of the cells that a crash would now fail."""


@dataclass(frozen=True, eq=False)
class Task:
    """Protecting a clip, editing a clean clip, or editing a protected one and scoring it."""

    number: int
    stage: Stage
    cells: list[Cell]
    """The cells that depend on it."""
    fresh_rounds: int = 0
    """How many times to time a protection anew. With 0, one from the cache will do."""

    @property
    def models(self) -> Hashable:
        """Equal for tasks that can share a process. A protection shares with nothing."""
        cell = self.cells[0]
        return self.number if self.stage == "protect" else cell.editor and cell.editor.model

    def pending(self, folder: ResultFolder) -> list[Cell]:
        """Its cells that have no record yet."""
        return [cell for cell in self.cells if not folder.record_path(cell.id).exists()]

    def has_work(self) -> bool:
        """False for a protection that is at hand already."""
        protection = self.cells[0].protection
        return self.stage != "protect" or needs_timing(protection, self.fresh_rounds > 0)

    def work(self) -> float:
        """Its size for the ETA, in gradient evaluations of one pixel."""
        cell = self.cells[0]
        clip = cell.protection.footage.info
        if self.stage == "protect":
            planned = cell.protection.protector.method.planned_evaluations(clip.frames)
            return self.has_work() * max(planned, clip.frames) * clip.height * clip.width
        edit = _PROMPTED_WORK if cell.prompt else _RECONSTRUCT_WORK if cell.editor else 0
        each = edit + _SCORE_WORK * (self.stage == "score")
        prompts = len({cell.prompt and cell.prompt.text for cell in self.cells})
        return each * prompts * clip.frames * clip.height * clip.width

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
    rounds, count = [], 0
    for stage, (members, key) in groupings.items():
        groups = enumerate(_grouped(members, key), count)
        tasks = [Task(number, stage, group, int(fresh)) for number, group in groups]
        rounds.append(tasks if stage == "protect" else sorted(tasks, key=lambda t: str(t.models)))
        count += len(tasks)
    return rounds


def perform(
    task: Task, folder: ResultFolder, shared_device: bool, notify: Callable[[Notice], None]
) -> list[Cost]:
    """Do a task in this process. A failure becomes a record, and the task's other cells go on.

    Returns:
        The costs that it timed.
    """
    cells, editing, costs = task.pending(folder), Editing(), []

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
    """After some CUDA errors, every later call in the same process fails too."""
    try:
        synchronise()
    except RuntimeError as error:
        raise ProcessLostError(f"{task} left the GPU unusable to this process") from error


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], Hashable]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return list(groups.values())
