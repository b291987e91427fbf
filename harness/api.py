"""Running a suite, from its plan to its reports."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console

from uvcg.harness.contracts import Protector
from uvcg.harness.models.device import describe_device, require_usable_gpu
from uvcg.harness.models.resident import release_models
from uvcg.harness.report.analysis.names import require_entry
from uvcg.harness.report.write import write_reports
from uvcg.harness.run.cluster import Slurm
from uvcg.harness.run.slurm import cancel_jobs
from uvcg.harness.run.sweep import default_folder, execute, plan_here
from uvcg.harness.store.folder import ResultFolder
from uvcg.harness.store.load import Results, load_results
from uvcg.harness.store.records import Manifest
from uvcg.harness.suite.cells import Cell
from uvcg.harness.suite.load import load_suite
from uvcg.harness.suite.schema import Suite
from uvcg.harness.suite.stand_ins import entries_for, with_entries
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted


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
        entries: A folder of published entries, which stand in for the protectors that made them.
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
    published = entries_for(suite.name, Path(entries) if entries else None, fresh)
    cells = with_entries(plan_here(suite, slurm, console), published, console)
    if against:
        require_entry(against, {cell.protection.protector.info.name for cell in cells})
    with opened(suite, cells, out, console, keep_finished=not fresh, against=against) as folder:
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
) -> Iterator[ResultFolder]:
    """Claim a folder for these cells, and leave it with reports of all that got done."""
    folder = ResultFolder(out.absolute())
    manifest = Manifest(
        suite=suite.name,
        description=suite.description,
        cells=[cell.id for cell in cells],
        reported=suite.reported,
    )
    with folder.claimed():
        cancel_jobs(folder)
        current = {cell.id: cell.inputs for cell in cells} if keep_finished else {}
        if moved := folder.begin(manifest, current):
            records = counted(moved, "earlier record")
            console.print(f"Moved {records} to {out / 'superseded'}", markup=False)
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
