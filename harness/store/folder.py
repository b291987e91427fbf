"""A result folder: its records, and what a run is doing to them just now."""

import json
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from uvcg.harness.store.ownership import REPORT_NAMES, refuse_foreign
from uvcg.harness.store.records import Manifest, Record
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import write_atomically
from uvcg.harness.util.progress import seconds_left


@dataclass(frozen=True)
class Activity:
    """How far a run has got, in units of work that are roughly alike in time."""

    running: dict[str, list[str]]
    """The ids of the cells of each task under way, by its description."""
    work_done: float
    work: float
    elapsed_seconds: float

    @property
    def eta_seconds(self) -> float | None:
        """The time left at the pace so far, once a first task has ended."""
        return seconds_left(self.elapsed_seconds, self.work_done, self.work)


@dataclass(frozen=True)
class ResultFolder:
    """The folder that a run writes its manifest, records and previews to."""

    path: Path

    @property
    def _tasks(self) -> Path:
        return self.path / ".tasks"

    def record_path(self, cell_id: str) -> Path:
        """Where a cell's record is, or will be."""
        return self.path / "records" / f"{cell_id}.json"

    def read(self, cell_id: str) -> Record | None:
        """The cell's record, unless it is missing or damaged."""
        try:
            return Record.model_validate_json(self.record_path(cell_id).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def write(self, record: Record) -> None:
        """Store a record, whole or not at all."""
        write_atomically(self.record_path(record.id), record.model_dump_json(indent=1) + "\n")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the folder's only run."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file: give --out a folder")
        if not (self.path / "manifest.json").exists():
            refuse_foreign(self.path, [*REPORT_NAMES, "records"])
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another run is writing to {self.path}: wait for it, or choose another --out"
            ) from None
        try:
            yield
        finally:
            lock.release()

    def begin(self, manifest: Manifest, current: dict[str, str]) -> int:
        """Leave only the finished records whose `inputs` are `current`, by cell id.

        Returns:
            How many finished records of an earlier plan were moved to superseded/.
        """
        path = self.path / "manifest.json"
        if path.exists():
            try:
                Manifest.model_validate_json(path.read_bytes())
            except ValidationError:
                raise InputError(
                    f"{path} is not from this version of uvcg: choose another --out"
                ) from None
        write_atomically(path, manifest.model_dump_json(indent=1) + "\n")
        moved = 0
        for file in (self.path / "records").glob("*.json"):
            record = self.read(file.stem)
            if record and record.status != "ok":
                file.unlink()
            elif not record or record.inputs != current.get(record.id):
                self.supersede(file.stem)
                moved += 1
        return moved

    def supersede(self, cell_id: str) -> None:
        """Take a cell's record, if it has one, out of the reports without losing it."""
        if (file := self.record_path(cell_id)).exists():
            (self.path / "superseded").mkdir(exist_ok=True)
            file.replace(self.path / "superseded" / f"{cell_id}-{time.time_ns()}.json")

    def announce(self, work: Sequence[float]) -> None:
        """Note the work of each task to come, by its number."""
        shutil.rmtree(self._tasks, ignore_errors=True)
        write_atomically(self._tasks / "plan", json.dumps({"start": time.time(), "work": work}))

    @contextmanager
    def working_on(self, number: int, description: str, cells: list[str]) -> Iterator[None]:
        """Mark a task as running within the block, and as done after it."""
        # The lock dies with its process, so a killed task never looks like a running one.
        marker = self._tasks / f"{number}.running"
        with FileLock(self._tasks / f"{number}.lock"):
            write_atomically(marker, json.dumps([description, cells]))
            yield
            with suppress(FileNotFoundError):  # A later run may have taken the folder over.
                marker.replace(marker.with_suffix(".done"))

    def activity(self) -> Activity:
        """What the folder's run is doing, as any process on any node can see it."""
        if not (self._tasks / "plan").exists():
            return Activity({}, 0, 0, 0)
        plan = json.loads((self._tasks / "plan").read_bytes())
        running = {}
        for marker in self._tasks.glob("*.running"):
            try:
                with FileLock(marker.with_suffix(".lock"), blocking=False):
                    pass
            except Timeout:
                with suppress(FileNotFoundError):
                    description, cells = json.loads(marker.read_bytes())
                    running[description] = cells
        finished = {int(marker.stem) for marker in self._tasks.glob("*.done")}
        done = sum(work for number, work in enumerate(plan["work"]) if number in finished)
        return Activity(running, done, sum(plan["work"]), time.time() - plan["start"])

    def end(self) -> None:
        """Remove the marks of the run's tasks."""
        shutil.rmtree(self._tasks, ignore_errors=True)

    def status(self) -> Counter[str]:
        """The planned cells that are done, skipped, failed, running and remaining."""
        try:
            manifest = Manifest.model_validate_json((self.path / "manifest.json").read_bytes())
        except (OSError, ValidationError):
            raise InputError(f"{self.path} is not a result folder: give a run's --out") from None
        running = {cell for cells in self.activity().running.values() for cell in cells}
        recorded = {file.stem for file in (self.path / "records").glob("*.json")}
        counts = Counter(dict.fromkeys(("done", "skipped", "failed", "running", "remaining"), 0))
        for cell in manifest.cells:
            if cell in recorded and (record := self.read(cell)):
                counts["done" if record.status == "ok" else record.status] += 1
            else:
                counts["running" if cell in running else "remaining"] += 1
        return counts
