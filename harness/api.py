"""Running a suite into a result folder. Repeating a run resumes it."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from uvcg.harness.contracts import Protector
from uvcg.harness.models.device import describe_device, device, require_usable_gpu
from uvcg.harness.models.resident import release_models
from uvcg.harness.report.appendix import budget_answers
from uvcg.harness.report.exports import write_reports
from uvcg.harness.report.ranking import require_entry
from uvcg.harness.run.isolation import can_isolate
from uvcg.harness.run.slurm import Slurm, cancel_jobs, run_on_slurm
from uvcg.harness.run.stages import unfinished
from uvcg.harness.run.tasks import Pace, Task, arrange, fail_pending, run_shard, run_tasks, shards
from uvcg.harness.store.records import Cost, Manifest, Record
from uvcg.harness.store.results import ResultFolder, Results, load_results
from uvcg.harness.suite.cells import Cell, plan_cells
from uvcg.harness.suite.dry_run import require_room
from uvcg.harness.suite.load import load_suite
from uvcg.harness.suite.schema import Suite
from uvcg.harness.suite.stand_ins import (
    announce,
    describe_taken,
    entries_for,
    take_published,
    with_entries,
)
from uvcg.harness.util.errors import ContractError, IncompatibleError, InputError
from uvcg.harness.util.progress import ProgressBar, clock
from uvcg.harness.util.wording import counted, plain

_SECONDS_BETWEEN_REPORTS = 600


def run(
    suite: str | Path,
    out: str | Path | None = None,
    *,
    protectors: Iterable[str | Protector] = (),
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    quiet: bool = False,
    entries: str | Path | None = None,
    against: str | None = None,
) -> Results:
    """Do what `uvcg run` does. Failed cells are among the records, and raise nothing.

    Args:
        suite: A built-in name or a TOML file.
        protectors: Added to the suite's own: names, `file.py:Class`, or objects.
        settings: As `--set`, such as `{"size": 96, "uvcg.steps": 50}`.
        workers: Processes to divide the machine between.
        entries: A folder of entries to score in place of their protectors and of published results.
        against: The entry that the reports compare the others with.
    """
    loaded = load_suite(suite, protectors, settings)
    folder = Path(out) if out else default_folder(loaded)
    console = progress_console(quiet)
    return run_suite(loaded, folder, console, workers, entries=entries, against=against)


def progress_console(quiet: bool = False) -> Console:
    """The standard error stream, on which users' names and paths stay plain text."""
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)


def run_suite(
    suite: Suite,
    out: Path,
    console: Console,
    workers: int | None = None,
    slurm: Slurm | None = None,
    fresh: bool = False,
    entries: str | Path | None = None,
    against: str | None = None,
) -> Results:
    """Run what `out` does not hold yet, and write its reports. `run` describes the arguments.

    Args:
        fresh: Time every protection anew. A suite with a budget always does.
    """
    if slurm:
        slurm.check()
        if any(spec.instance for spec in suite.protectors):
            raise InputError("Slurm cannot be sent a protector object: name it as file.py:Class")
    else:
        require_usable_gpu()
    fresh = fresh or suite.budget is not None
    found = entries_for(suite.name, Path(entries) if entries else None, fresh)
    require_room(suite, out, console, computes_here=not slurm)
    cells = with_entries(plan_here(suite, slurm, console), found, console)
    taken = {} if fresh or entries else take_published(cells, ResultFolder(out))
    cells = [cell for cell in cells if cell.id not in taken]
    announce(cells, console)
    if against:
        names = {cell.protection.protector.info.name for cell in cells}
        require_entry(against, names | {record.protector.name for record in taken.values()})
    with opened(suite, cells, out, console, not fresh, against, taken.values()) as folder:
        console.print(f"Running {suite.name} on {slurm or describe_device()}.")
        execute(cells, folder, console, workers, slurm, fresh)
    return load_results([out])


@contextmanager
def opened(
    suite: Suite,
    cells: list[Cell],
    out: Path,
    console: Console,
    keep_finished: bool,
    against: str | None = None,
    taken: Collection[Record] = (),
) -> Iterator[ResultFolder]:
    """Lock a folder for these cells and published records. Write its reports as the block ends."""
    folder = ResultFolder(out.absolute())
    planned = {each.id: each.inputs for own in (cells, taken) for each in own}
    if origin := describe_taken(taken):
        console.print(origin)
    manifest = Manifest(
        suite=suite.name,
        description=f"{suite.description} {origin}".strip(),
        cells=list(planned),
        changed=suite.changed_inputs,
        reported=suite.reported,
    )
    with folder.claimed():
        cancel_jobs(folder.path)
        if moved := folder.begin(manifest, planned if keep_finished else {}):
            records = counted(moved, "earlier record")
            console.print(f"Moved {records} to {out / 'superseded'}", markup=False)
        for record in taken:
            folder.write(record)
        try:
            yield folder
        except KeyboardInterrupt:
            _report(folder, None)  # The entry to compare with may not have run yet.
            raise
        finally:
            folder.end()
            release_models()
        _report(folder, against)


def _report(folder: ResultFolder, against: str | None) -> None:
    if any((folder.path / "records").glob("*.json")):
        write_reports(load_results([folder.path]), folder.path, against)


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
    """Run each of the cells that has no record in the folder."""
    for cell in cells:
        if reasons := [method.skip_reason for method in cell.methods if method.skip_reason]:
            folder.write(unfinished(cell, IncompatibleError(reasons[0])))
    pending = [cell for cell in cells if not folder.record_path(cell.id).exists()]
    if slurm and pending:
        _run_on_cluster(pending, folder, console, slurm, fresh)
        return
    if not can_isolate():
        console.print("Isolation is off, so no cost is stored for what runs in this process.")
    tasks = arrange(pending, fresh)
    pace, reasons_seen = Pace(tasks, workers or 1), set()
    shares, reported = dict.fromkeys(tasks, 0.0), time.monotonic()
    with ProgressBar(console, len(tasks), has_eta=False) as bar:

        def on_progress(task: Task, share: float) -> None:
            nonlocal reported
            left = pace.seconds_left(task, share)
            # So that even a power cut leaves a table.
            if left and share == 1 and time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                _report(folder, None)
                reported = time.monotonic()
            eta = "after the first clip" if left is None else clock(left)
            bar.update(bar.done + share - shares[task], f"ETA {eta}  {task}")
            shares[task] = share
            # A failure is told at once, since the run may go on for days.
            for record in (folder.read(cell.id) for cell in task.cells if share == 1):
                if record and record.status == "failed" and record.reason not in reasons_seen:
                    reasons_seen.add(record.reason)
                    console.print(plain(f"{task} failed: {record.reason}"))

        run_tasks(tasks, folder, workers, on_progress)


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
    task = Task("protect", cells, rounds)
    costs = run_tasks([task], folder, None, lambda _, share: on_progress(share))
    if record := folder.read(cells[0].id):
        raise (IncompatibleError if record.status == "skipped" else ContractError)(record.reason)
    return costs


def problems(records: Collection[Record]) -> list[str]:
    """What makes a run fail: failed cells and broken budgets."""
    failed = (record for record in records if record.status == "failed")
    failures = {f"{r.protector.name} on {r.clip.name} failed: {r.reason}": None for r in failed}
    over = [r for r in records if (v := r.verdict) and False in (v.within_time, v.within_memory)]
    return [*failures, *budget_answers(over)]


def _run_on_cluster(
    cells: list[Cell], folder: ResultFolder, console: Console, slurm: Slurm, fresh: bool
) -> None:
    with ProgressBar(console, len(cells)) as bar:

        def on_tick() -> None:
            done = sum(folder.record_path(cell.id).exists() for cell in cells)
            bar.update(done, "; ".join(folder.running()) or "waiting")

        job = partial(run_shard, folder, slurm.gpus, fresh)
        run_on_slurm(job, shards(cells, slurm.jobs), folder.path, slurm, on_tick)
    # Without accounting Slurm forgets how a job ended, so the records are the only evidence.
    lost = ContractError("its Slurm job was cancelled, timed out or died: see slurm/ for its log")
    fail_pending(cells, folder, lost)
