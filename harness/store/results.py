"""Result folders and saved pytest-benchmark files: writing them, and opening them again.

They may be a stranger's, so only JSON and images are parsed, and no link is followed out of a
folder. A preview is a filmstrip: one image with a clip's frames from top to bottom. Unlike videos,
several strips can be shown at exactly the same frame, in any browser, from disk.
"""

import gc
import hashlib
import json
import os
import re
import secrets
import shutil
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock, Timeout
from PIL import Image
from pydantic import AliasPath, BaseModel, Field, ValidationError

from uvcg.harness.store.records import FORMAT, Manifest, Record, Role
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import write_atomically
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.wording import plain

MAX_FRAMES = 32
MAX_SIDE = 256
MAX_LOSSLESS_PIXELS = 8 * MAX_SIDE**2
_PREVIEW_NAME = re.compile(r"[0-9a-f]{24}-[1-9][0-9]?\.(png|jpg)")


def save_preview(folder: Path, pixels: Pixels) -> str:
    """Store frames shaped (T, H, W, 3), and return the file's path relative to `folder`.

    Only a long clip's opening is kept, since dropping frames in between would look like flicker.
    """
    pixels = np.ascontiguousarray(pixels[:MAX_FRAMES])
    count, height, width, _ = pixels.shape
    lossless = max(height, width) <= MAX_SIDE and count * height * width <= MAX_LOSSLESS_PIXELS
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(pixels.data)
    relative = f"previews/{digest.hexdigest()[:24]}-{count}.{'png' if lossless else 'jpg'}"
    if not (folder / relative).is_file():
        strip = Image.fromarray(np.concatenate([_shrink(frame) for frame in pixels]))
        content = BytesIO()
        if lossless:
            strip.save(content, "PNG")
        else:
            strip.save(content, "JPEG", quality=85, subsampling=0)
        write_atomically(folder / relative, content.getvalue())
    return relative


def _shrink(frame: Pixels) -> Pixels:
    image = Image.fromarray(frame)
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    return np.asarray(image)


def frame_count(preview: Path) -> int:
    """How many frames a filmstrip holds, which its name tells."""
    return int(preview.stem.rpartition("-")[2])


def read_preview(preview: Path) -> Pixels | None:
    """The frames, shaped (T, H, W, 3), or None if the file is not a filmstrip that we wrote."""
    try:
        with Image.open(preview, formats=["PNG", "JPEG"]) as strip:
            if strip.width > MAX_SIDE or strip.height > MAX_SIDE * MAX_FRAMES:
                return None
            pixels = np.asarray(strip.convert("RGB"))
            return pixels.reshape(frame_count(preview), -1, strip.width, 3)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


Model = TypeVar("Model", bound=BaseModel)


class _Benchmark(BaseModel):
    records: list[Record] = Field([], validation_alias=AliasPath("extra_info", "records"))


class _SavedFile(BaseModel):
    benchmarks: list[_Benchmark]
    untimed_records: list[Record] = []


@dataclass(frozen=True)
class SavedRun:
    """One file that `pytest --benchmark-save` wrote."""

    name: str
    records: list[Record]

    @property
    def finished(self) -> str:
        """When its last record was made."""
        return max(record.created for record in self.records)


@dataclass(frozen=True, eq=False)
class Results:
    """The records of one or more runs."""

    records: list[Record]
    """One for each cell."""
    manifests: list[Manifest] = field(default_factory=list)
    preview_files: dict[str, Path] = field(default_factory=dict)
    """The previews that exist, by the relative path that records give."""
    history: list[SavedRun] = field(default_factory=list)
    """The saved benchmark runs, oldest first."""
    attempted: frozenset[str] = frozenset()
    """The ids of all records read, with those that lost to another attempt at their cell."""
    overridden: list[tuple[Record, Record]] = field(default_factory=list)
    """Each record that lost to one with other scores, and the one that was kept."""

    def previews(self, record: Record) -> dict[Role, Path]:
        """The files of a record's previews, where they exist."""
        found = self.preview_files
        return {role: found[name] for role, name in record.previews.items() if name in found}


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would walk every record again as more objects are made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # This ages the new objects at once, where a collection would walk them three times.
            gc.freeze()
            gc.unfreeze()
            gc.enable()


@collector_paused()
def load_results(paths: str | Path | Sequence[str | Path]) -> Results:
    """Merge result folders and saved benchmark files.

    Of two records of one cell, a success beats a failure, and then the newer wins. A folder of
    saved benchmark files gives its latest run's records, and all of its runs as history.
    """
    parts = [_load(Path(path)) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not parts:
        raise InputError("no results were named; give a result folder or a saved benchmark file")
    records, overridden = _best_attempts(record for part in parts for record in part.records)
    return Results(
        records=records,
        overridden=overridden,
        manifests=[manifest for part in parts for manifest in part.manifests],
        preview_files={name: file for part in parts for name, file in part.preview_files.items()},
        history=oldest_first(run for part in parts for run in part.history),
        attempted=frozenset(record.id for part in parts for record in part.records),
    )


def read_model(model: type[Model], path: Path, kind: str, context: object = None) -> Model:
    """Parse a JSON file, or say in one line what is wrong with it."""
    try:
        return model.model_validate_json(path.read_bytes(), context=context)
    except OSError as error:
        raise InputError(plain(f"cannot read {path}: {error.strerror}")) from error
    except ValidationError as error:
        raise InputError(plain(_explain(error, path, kind))) from error


def first_problem(error: ValidationError) -> str:
    """The place and the cause of the first thing that a model refused."""
    problem = error.errors(include_url=False)[0]
    return ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))


def _explain(error: ValidationError, path: Path, kind: str) -> str:
    for problem in error.errors():
        found = problem["input"]
        if problem["loc"][-1:] == ("format",) and isinstance(found, int) and found > FORMAT:
            return f"{path} has format {found}, and this uvcg reads up to {FORMAT}; upgrade uvcg"
    cause = first_problem(error)
    return f"{path} is not {kind}, or is damaged ({cause}); check that it is the right file"


def _load(path: Path) -> Results:
    if not path.exists():
        raise InputError(plain(f"{path} does not exist; give a result folder or a saved benchmark"))
    try:
        if results := _load_result_folder(path) or _load_saved_runs(path):
            return results
    except OSError as error:
        raise InputError(plain(f"cannot read {error.filename}: {error.strerror}")) from error
    remedy = "make some with `uvcg run` or `pytest suites/ --benchmark-save`"
    raise InputError(plain(f"{path} holds no records; {remedy}"))


def _load_result_folder(folder: Path) -> Results | None:
    if not (folder / "records").is_dir():
        return None
    files = sorted(_plain(folder / "records").glob("[!.]*.json"), key=str)
    parts: dict[object, object] = {}
    records = [read_model(Record, _plain(file), "a record", parts) for file in files]
    manifests = [
        read_model(Manifest, _plain(f), "a manifest") for f in folder.glob("manifest.json")
    ]
    return Results(records, manifests, _find_previews(folder)) if records else None


def _load_saved_runs(path: Path) -> Results | None:
    files, runs = [path], []
    if not path.is_file():
        machines = [each for each in path.iterdir() if each.is_dir() and not each.is_symlink()]
        files = [
            _plain(f) for each in (path, *machines) for f in each.glob("[0-9]" * 4 + "_*.json")
        ]
    for file in files:
        saved = read_model(_SavedFile, file, "a saved benchmark")
        timed = [record for case in saved.benchmarks for record in case.records]
        runs.append(SavedRun(file.stem, timed + saved.untimed_records))
    history = oldest_first(run for run in runs if run.records)
    return Results(history[-1].records, history=history) if history else None


def _plain(path: Path) -> Path:
    """Refuse a link, which could lead anywhere, and a pipe or device, which might never end."""
    if stat.S_IFMT(path.lstat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise InputError(plain(f"{path} is a link or a special file; put a plain copy there"))
    return path


def _find_previews(folder: Path) -> dict[str, Path]:
    """List a folder's previews. The records' own paths are not trusted to stay inside it."""
    previews = folder / "previews"
    if previews.is_symlink() or not previews.is_dir():
        return {}
    with os.scandir(previews) as entries:
        names = [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
    return {f"previews/{name}": previews / name for name in names if _PREVIEW_NAME.fullmatch(name)}


def _best_attempts(records: Iterable[Record]) -> tuple[list[Record], list[tuple[Record, Record]]]:
    kept, overridden = [], []
    for attempts in grouped(records, lambda record: record.key).values():
        *losers, best = sorted(attempts, key=lambda r: (r.status == "ok", r.created))
        kept.append(best)
        overridden += [(old, best) for old in losers if old.scores.items() - best.scores.items()]
    return kept, overridden


def oldest_first(runs: Iterable[SavedRun]) -> list[SavedRun]:
    """Sort runs by when they finished."""
    return sorted(runs, key=lambda run: (run.finished, run.name))


class _Export(BaseModel):
    """The fields by which a leaderboard.json is recognised as ours."""

    format: int
    entries: list[object]
    unfinished: list[object]


def _refuse_foreign(out: Path, *others: str) -> None:
    """Refuse a folder that already has a file of a report's names, or of these others."""
    tables = [f"leaderboard.{suffix}" for suffix in ("csv", "json", "md", "tex")]
    plots = [f"plot-{kind}.{form}" for kind in ("visibility", "time") for form in ("svg", "pdf")]
    for name in "index.html", "frames.png", *tables, *plots, *others:
        if (out / name).exists():
            raise InputError(f"{out} has its own {name}: choose another --out")


def refuse_foreign_report(out: Path) -> None:
    """Refuse a folder in which a report would overwrite files that no run or report wrote."""
    for name, model in ("manifest.json", Manifest), ("leaderboard.json", _Export):
        with suppress(InputError):
            read_model(model, out / name, name)
            return
    _refuse_foreign(out)


@dataclass(frozen=True)
class ResultFolder:
    """The folder that a run writes its manifest, records and previews to."""

    path: Path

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
        """Lock the folder against other runs. Refuse it if it holds someone else's files."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file: give --out a folder")
        if not (self.path / "manifest.json").exists():
            _refuse_foreign(self.path, "records")
        try:
            held = FileLock(self.path / ".lock", blocking=False).acquire()
        except Timeout:
            remedy = "wait for it, or choose another --out"
            raise InputError(f"another run is writing to {self.path}: {remedy}") from None
        with held:
            yield

    def begin(self, manifest: Manifest, current: dict[str, str]) -> int:
        """Leave only the finished records whose `inputs` are `current`, by cell id.

        Returns:
            How many finished records of an earlier plan were moved to superseded/.
        """
        if (path := self.path / "manifest.json").exists():
            read_model(Manifest, path, "a manifest")  # Someone else's file must not be replaced.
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

    @contextmanager
    def working_on(self, description: str, cell_ids: list[str]) -> Iterator[None]:
        """Mark a task and its cells as running, for as long as the block lasts."""
        marker = self.path / ".tasks" / f"{secrets.token_hex(8)}.running"
        # The lock dies with its process, so a killed task never looks like a running one.
        with FileLock(marker.with_suffix(".lock")):
            write_atomically(marker, json.dumps([description, cell_ids]))
            yield
            marker.unlink(missing_ok=True)  # A later run may have taken the folder over.

    def running(self) -> dict[str, list[str]]:
        """The cell ids of each task under way, by its description. Any node can read them."""
        running = {}
        for marker in self.path.glob(".tasks/*.running"):
            try:
                with FileLock(marker.with_suffix(".lock"), blocking=False):
                    pass
            except Timeout:
                with suppress(FileNotFoundError):
                    description, cell_ids = json.loads(marker.read_bytes())
                    running[description] = cell_ids
        return running

    def end(self) -> None:
        """Remove the marks of the run's tasks."""
        shutil.rmtree(self.path / ".tasks", ignore_errors=True)

    def status(self) -> Counter[str]:
        """The planned cells that are done, skipped, failed, running and remaining."""
        try:
            manifest = Manifest.model_validate_json((self.path / "manifest.json").read_bytes())
        except (OSError, ValidationError):
            raise InputError(f"{self.path} is not a result folder: give a run's --out") from None
        running = {cell for cells in self.running().values() for cell in cells}
        counts = Counter(dict.fromkeys(("done", "skipped", "failed", "running", "remaining"), 0))
        for cell in manifest.cells:
            if record := self.read(cell):
                counts["done" if record.status == "ok" else record.status] += 1
            else:
                counts["running" if cell in running else "remaining"] += 1
        return counts
