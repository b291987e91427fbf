"""Computing an entry's or a record's scores again, and holding them to what it claims."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from uvcg.harness import registry
from uvcg.harness.models.checkpoint import ALIASES
from uvcg.harness.publish.agreement import disagreements, name_trial
from uvcg.harness.run.sweep import execute
from uvcg.harness.store.folder import ResultFolder
from uvcg.harness.store.load import read_model
from uvcg.harness.store.records import Record
from uvcg.harness.suite.cells import Cell, plan_cells
from uvcg.harness.suite.load import load_suite
from uvcg.harness.suite.locations import builtin_suites
from uvcg.harness.suite.rebuild import rebuild_cell
from uvcg.harness.suite.stand_ins import Published, announce, cells_of
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted, plain

# On another copy of the footage, the same perturbation is not quite the same test.
_RECOMPRESSION_SLACK = 5


@dataclass
class Finding:
    """The outcome of a check."""

    compared: int = 0
    """How many scores were computed again and compared."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was not checked, or was checked more loosely."""

    @property
    def summary(self) -> str:
        """One line that says what was compared."""
        scores = counted(self.compared, "score")
        if self.problems:
            return f"Failed: {counted(len(self.problems), 'problem')}, with {scores} compared."
        return f"Passed: {scores} computed again, and all agree."


def verify(path: Path, suite: str | None, tolerance: float, console: Console) -> Finding:
    """Hold an entry to its budget and rescore it.

    The clips, methods and models all come from `suite`, and none from the entry, whose author
    could otherwise have a program run. By default that is the built-in suite that it names.
    """
    published = Published.open(path)
    entry = published.method.entry
    if suite is None and entry.suite not in builtin_suites():
        raise InputError(plain(f"{path} is for the suite '{entry.suite[:80]}': give it as --suite"))
    only_a_control = {"protectors": [registry.with_role("protector", "unprotected")]}
    loaded = load_suite(suite or entry.suite, settings=only_a_control | {"second_seed": False})
    # Without a victim, latents are scored by the surrogate. Only an alias is fetched for that.
    if loaded.victim is None and published.model in ALIASES:
        loaded = loaded.model_copy(update={"victim": published.model})
    planned = plan_cells(loaded, console=console)
    cells = list(cells_of(published, planned))
    announce(cells, console)

    finding = Finding(notes=["Its time, memory and gradient evaluations are self-reported."])
    if len(cells) < len(planned):
        finding.problems.append(
            f"it covers {len(cells)} of the {len(planned)} cells of {loaded.name}: run that suite "
            "with its own clips, size, epsilon and seeds"
        )
    records = {(r.clip.name, r.epsilon, r.seed, name_trial(r)): r for r in _run(cells, console)}
    finding.problems += dict.fromkeys(
        f"{r.clip.name}: {r.reason}" for r in records.values() if r.status == "failed"
    )
    is_another_copy = False
    for made in entry.perturbations:
        for trial, claims in made.claims.items():
            place = f"{made.clip.name} ({trial})"
            record = records.get((made.clip.name, made.epsilon, made.seed, trial))
            if record is None:
                finding.problems.append(
                    f"{place} has claims, and is no cell of {loaded.name}: submit a run of that "
                    "suite with no --set"
                )
            elif record.status != "failed":
                slack = 1
                if record.clip.sha256 != made.clip.sha256:
                    is_another_copy, slack = True, _RECOMPRESSION_SLACK
                    claims = _headline(claims, record)
                found = disagreements(claims, record.scores, tolerance * slack)
                finding.problems += (f"{place}: {problem}" for problem in found)
                finding.compared += len(claims)
    if is_another_copy:
        finding.notes.append(
            "On your recompressed footage, only the scores that rankings show were compared, "
            f"within {tolerance * _RECOMPRESSION_SLACK:g}."
        )
    if not (finding.compared or finding.problems):
        finding.problems.append("it claims no scores: make it with `uvcg submit`")
    return finding


def reproduce(path: Path, folder: Path, tolerance: float, console: Console) -> Finding:
    """Run a record's cell from the start, with nothing from the cache, and compare its scores.

    Args:
        folder: Where the record's suite file lay, with its clips and plugins.
    """
    record = read_model(Record, path, "a record")
    if record.status != "ok":
        raise InputError(f"{path} is of a cell that was {record.status}, so it has no scores")
    cell = rebuild_cell(record, folder)
    with _empty_cache():
        (again,) = _run([cell], console)
    if again.status != "ok":
        return Finding(problems=[f"the cell is now {again.status}: {again.reason}"])
    problems = list(disagreements(record.scores, again.scores, tolerance))
    return Finding(len(record.scores), problems, list(_differences(record, again)))


def _run(cells: Sequence[Cell], console: Console) -> list[Record]:
    with TemporaryDirectory(prefix="uvcg-") as scratch:
        folder = ResultFolder(Path(scratch))
        execute(list(cells), folder, console)
        return [record for cell in cells if (record := folder.read(cell.id))]


def _headline(claims: dict[str, float], record: Record) -> dict[str, float]:
    """The claims that tables rank or show by. The others vary too much between copies."""
    names = tuple(name for name, metric in record.metrics.items() if metric.role)
    return {column: claim for column, claim in claims.items() if column.startswith(names)}


def _differences(old: Record, new: Record) -> Iterator[str]:
    """What may explain a disagreement."""
    for was, now in zip(old.methods, new.methods, strict=True):
        if (was.code, was.models) != (now.code, now.models):
            yield f"The version or the weights of {was.name} have changed since the record."
    if old.environment.hardware != new.environment.hardware:
        yield "The record is from other hardware, whose rounding can steer a descent elsewhere."


@contextmanager
def _empty_cache() -> Iterator[None]:
    usual = os.environ.get("UVCG_CACHE", "")
    with TemporaryDirectory(prefix="uvcg-") as scratch:
        os.environ["UVCG_CACHE"] = scratch
        try:
            yield
        finally:
            os.environ["UVCG_CACHE"] = usual
