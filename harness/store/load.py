"""Opens result folders and saved pytest-benchmark files, which may be a stranger's.

Only JSON is parsed, and no link is followed out of a folder.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from uvcg.harness.store.identity import cell_of
from uvcg.harness.store.previews import PREVIEW_NAME
from uvcg.harness.store.records import FORMAT, Manifest, Record, Role
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import plain

Model = TypeVar("Model", bound=BaseModel)


class _ExtraInfo(BaseModel):
    records: list[Record] = []


class _Benchmark(BaseModel):
    extra_info: _ExtraInfo = _ExtraInfo()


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
        history=_in_order(run for part in parts for run in part.history),
        attempted=frozenset(record.id for part in parts for record in part.records),
    )


def read_model(model: type[Model], path: Path, kind: str) -> Model:
    """Parse a JSON file, or say in one line what is wrong with it."""
    try:
        return model.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(plain(f"cannot read {path}: {error.strerror}")) from error
    except ValidationError as error:
        raise InputError(plain(_explain(error, path, kind))) from error


def _explain(error: ValidationError, path: Path, kind: str) -> str:
    problems = error.errors()
    for problem in problems:
        found = problem["input"]
        if problem["loc"][-1:] == ("format",) and isinstance(found, int) and found > FORMAT:
            return f"{path} has format {found}, and this uvcg reads up to {FORMAT}; upgrade uvcg"
    place = ".".join(map(str, problems[0]["loc"]))
    cause = f"{place}: {problems[0]['msg']}" if place else problems[0]["msg"]
    return f"{path} is not {kind}, or is damaged ({cause}); check that it is the right file"


def _load(path: Path) -> Results:
    if path.is_file():
        run = _read_saved_run(path)
        return Results(run.records, history=[run]) if run else _none(path)
    if not path.is_dir():
        raise InputError(plain(f"{path} does not exist; give a result folder or a saved benchmark"))
    try:
        return _load_result_folder(path) or _load_saved_runs(path) or _none(path)
    except OSError as error:
        raise InputError(plain(f"cannot read {error.filename}: {error.strerror}")) from error


def _none(path: Path) -> Results:
    remedy = "make some with `uvcg run` or `pytest suites/ --benchmark-save`"
    raise InputError(plain(f"{path} holds no records; {remedy}"))


def _load_result_folder(folder: Path) -> Results | None:
    if not (folder / "records").is_dir():
        return None
    files = sorted(_own(folder / "records").glob("[!.]*.json"), key=str)
    if not (records := [read_model(Record, _own(file), "a record") for file in files]):
        return None
    manifest = folder / "manifest.json"
    manifests = [read_model(Manifest, _own(manifest), "a manifest")] if manifest.exists() else []
    return Results(records, manifests, _find_previews(folder))


def _load_saved_runs(folder: Path) -> Results | None:
    machines = [path for path in folder.iterdir() if path.is_dir() and not path.is_symlink()]
    files = [file for path in (folder, *machines) for file in path.glob("[0-9]" * 4 + "_*.json")]
    history = _in_order(filter(None, (_read_saved_run(_own(file)) for file in files)))
    return Results(history[-1].records, history=history) if history else None


def _read_saved_run(path: Path) -> SavedRun | None:
    saved = read_model(_SavedFile, path, "a saved benchmark")
    records = [record for case in saved.benchmarks for record in case.extra_info.records]
    records += saved.untimed_records
    return SavedRun(path.stem, records) if records else None


def _own(path: Path) -> Path:
    """Refuse a link, which could lead anywhere, and a pipe or device, which might never end."""
    if stat.S_IFMT(path.lstat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise InputError(plain(f"{path} is a link or a special file; put a plain copy there"))
    return path


def _find_previews(folder: Path) -> dict[str, Path]:
    """Listing the folder, rather than trusting the records' paths, keeps every read inside it."""
    previews = folder / "previews"
    if previews.is_symlink() or not previews.is_dir():
        return {}
    with os.scandir(previews) as entries:
        names = [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
    return {f"previews/{name}": previews / name for name in names if PREVIEW_NAME.fullmatch(name)}


def _best_attempts(records: Iterable[Record]) -> tuple[list[Record], list[tuple[Record, Record]]]:
    cells: dict[Hashable, list[Record]] = defaultdict(list)
    for record in records:
        cells[cell_of(record)].append(record)
    kept, overridden = [], []
    for attempts in cells.values():
        *losers, best = sorted(attempts, key=lambda r: (r.status == "ok", r.created))
        kept.append(best)
        overridden += [(old, best) for old in losers if old.scores.items() - best.scores.items()]
    return kept, overridden


def _in_order(runs: Iterable[SavedRun]) -> list[SavedRun]:
    return sorted(runs, key=lambda run: (run.finished, run.name))
