"""Running a suite's cells into a result folder. Repeating a run resumes it."""

from collections.abc import Callable, Iterable
from pathlib import Path

from rich.console import Console

from uvcg.harness.contracts import Method
from uvcg.harness.models.device import device
from uvcg.harness.models.resident import release_models
from uvcg.harness.run.cell import unfinished
from uvcg.harness.run.cluster import Slurm
from uvcg.harness.run.isolation import can_isolate, can_send, sent_by_value
from uvcg.harness.run.slurm import run_on_slurm
from uvcg.harness.run.tasks import Task, arrange
from uvcg.harness.run.workers import OnTaskProgress, run_in_this_process, run_on_workers
from uvcg.harness.store.folder import ResultFolder
from uvcg.harness.store.records import Cost, Record
from uvcg.harness.suite.cells import Cell, breaches, plan_cells
from uvcg.harness.suite.methods import ResolvedMethod
from uvcg.harness.suite.schema import Suite
from uvcg.harness.util.errors import ContractError, IncompatibleError, InputError
from uvcg.harness.util.progress import ProgressBar


def default_folder(suite: Suite) -> Path:
    """Where a suite's results go unless the user says otherwise."""
    return Path("runs") / suite.name


def plan_here(
    suite: Suite, slurm: Slurm | None = None, console: Console | None = None
) -> list[Cell]:
    """The suite's cells, with a budget's workload shortened where no GPU will run it."""
    has_gpu = slurm.gpus > 0 if slurm else device().type != "cpu"
    return plan_cells(suite, has_gpu, console)


def execute(
    cells: list[Cell],
    folder: ResultFolder,
    console: Console,
    workers: int | None = None,
    slurm: Slurm | None = None,
    fresh: bool = False,
) -> None:
    """Give a record to each of the cells that has none."""
    for cell in cells:
        if reasons := [choice.skip_reason for choice in cell.choices if choice.skip_reason]:
            folder.write(unfinished(cell, IncompatibleError(reasons[0])))
    rounds = arrange([cell for cell in cells if not folder.record_path(cell.id).exists()], fresh)
    work = {task.number: task.work() for tasks in rounds for task in tasks}
    folder.announce([work[number] for number in sorted(work)])

    with ProgressBar(console, sum(work.values())) as bar:
        shares: dict[Task, float] = {}

        def on_progress(task: Task, share: float) -> None:
            gained = max(0, share - shares.get(task, 0))
            shares[task] = shares.get(task, 0) + gained
            bar.update(bar.done + gained * work[task.number], str(task))

        def on_tick() -> None:
            activity = folder.activity()
            bar.update(activity.work_done, "; ".join(activity.running) or "waiting")

        if slurm:
            run_on_slurm(rounds, folder, slurm, on_tick)
        else:
            _run_locally(rounds, folder, console, workers, on_progress)


def time_afresh(
    cells: list[Cell],
    folder: ResultFolder,
    on_progress: Callable[[float], None] = lambda _: None,
    rounds: int = 1,
) -> list[Cost]:
    """Time the protection that these cells share, in a fresh process. `execute` then scores them.

    Args:
        on_progress: Gets the share that is done, from 0 to 1.
        rounds: How often to time it there. Its records will hold the fastest round's time and the
            first round's memory.

    Returns:
        Each round's cost, or none for a protector whose cost cannot be measured.

    Raises:
        ContractError, IncompatibleError: with the reason, once the cells' records hold it.
    """
    for cell in cells:
        folder.supersede(cell.id)
    task, silent = Task(0, "protect", cells, rounds), Console(quiet=True)
    costs = _run_locally([[task]], folder, silent, None, lambda _, share: on_progress(share))
    if record := folder.read(cells[0].id):
        raise (IncompatibleError if record.status == "skipped" else ContractError)(record.reason)
    return costs


def problems(records: Iterable[Record]) -> list[str]:
    """What makes a run fail: failed cells and broken budgets."""
    records = list(records)
    failures = [
        f"{record.protector.name} on {record.clip.name} failed: {record.reason}"
        for record in records
        if record.status == "failed"
    ]
    broken = [breach for record in records for breach in breaches(record)]
    return list(dict.fromkeys(failures + broken))


def _run_locally(
    rounds: list[list[Task]],
    folder: ResultFolder,
    console: Console,
    workers: int | None,
    on_progress: OnTaskProgress,
) -> list[Cost]:
    cells = [cell for tasks in rounds for task in tasks for cell in task.cells]
    needs_children = workers or any(cell.settings.cell_seconds for cell in cells)
    release_models()
    if not (needs_children or can_isolate()):
        return run_in_this_process(rounds, folder, on_progress)
    objects = _objects(cells)
    with sent_by_value(choice.spec.instance for choice in objects):
        if not (stuck := {choice for choice in objects if not can_send(choice.spec.instance)}):
            return run_on_workers(rounds, folder, workers, on_progress)
        problem = f"{min(choice.info.name for choice in stuck)} cannot be sent to another process"
        if needs_children:
            raise InputError(f"{problem}: name it as file.py:Class")
        console.print(f"{problem}, so peak memory includes this one's: name it as file.py:Class.")
        # The other protections are still timed apart, or the cache would keep inflated peaks.
        apart = [task for task in rounds[0] if not stuck & _objects(task.cells)]
        costs = run_on_workers([apart], folder, None, on_progress)
    rest = [[task for task in rounds[0] if task not in apart], *rounds[1:]]
    return costs + run_in_this_process(rest, folder, on_progress)


def _objects(cells: list[Cell]) -> set[ResolvedMethod[Method]]:
    """The methods that Python code handed over ready made."""
    return {choice for cell in cells for choice in cell.choices if choice.spec.instance}
