"""Computing an entry's or a record's scores again, and holding them to what it claims."""

import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from uvcg.harness import registry
from uvcg.harness.api import execute
from uvcg.harness.models.checkpoint import ALIASES
from uvcg.harness.registry import Kind
from uvcg.harness.store.entries import disagreements, name_trial, read_entry
from uvcg.harness.store.records import SECOND_SEED, MethodInfo, Record
from uvcg.harness.store.results import ResultFolder, read_model
from uvcg.harness.suite.cells import Cell, plan_cells
from uvcg.harness.suite.load import load_suite, overlay
from uvcg.harness.suite.locations import builtin_suites
from uvcg.harness.suite.methods import MethodSpec, describe_parameters
from uvcg.harness.suite.schema import Suite
from uvcg.harness.suite.stand_ins import announce, cells_of, main_surrogate
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted, plain

# On another copy of the footage, the same perturbation is not quite the same test.
_RECOMPRESSION_SLACK = 5


@dataclass
class Verification:
    """The outcome of `verify` or `reproduce`."""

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


def verify(path: Path, suite: str | None, tolerance: float, console: Console) -> Verification:
    """Hold an entry to its budget and rescore it.

    The clips, methods and models all come from `suite`, and none from the entry, whose author
    could otherwise have a program run. By default that is the built-in suite that it names.
    """
    entry = read_entry(path)
    if suite is None and entry.suite not in builtin_suites():
        raise InputError(plain(f"{path} is for the suite '{entry.suite[:80]}': give it as --suite"))
    only_a_control = {"protectors": [registry.with_role("protector", "unprotected")]}
    loaded = load_suite(suite or entry.suite, settings=only_a_control | {"second_seed": False})
    # Without a victim, latents are scored by the surrogate. Only an alias is fetched for that.
    if loaded.victim is None and main_surrogate(entry) in ALIASES:
        loaded = loaded.model_copy(update={"victim": main_surrogate(entry)})
    planned = plan_cells(loaded, console=console)
    cells = list(cells_of(path, entry, planned))
    announce(cells, console)

    outcome = Verification(notes=["Its time, memory and gradient evaluations are self-reported."])
    if len(cells) < len(planned):
        outcome.problems.append(
            f"it covers {len(cells)} of the {len(planned)} cells of {loaded.name}: run that suite "
            "with its own clips, size, epsilon and seeds"
        )
    records = {(r.clip.name, r.epsilon, r.seed, name_trial(r)): r for r in _run(cells, console)}
    outcome.problems += dict.fromkeys(
        f"{r.clip.name}: {r.reason}" for r in records.values() if r.status == "failed"
    )
    is_another_copy = False
    for made in entry.perturbations:
        for trial, claims in made.claims.items():
            place = f"{made.clip.name} ({trial})"
            record = records.get((made.clip.name, made.epsilon, made.seed, trial))
            if record is None:
                outcome.problems.append(
                    f"{place} has claims, and is no cell of {loaded.name}: submit a run of that "
                    "suite with no --set"
                )
            elif record.status != "failed":
                slack = 1
                if record.clip.sha256 != made.clip.sha256:
                    is_another_copy, slack = True, _RECOMPRESSION_SLACK
                    claims = _headline(claims, record)
                found = disagreements(claims, record.scores, tolerance * slack)
                outcome.problems += (f"{place}: {problem}" for problem in found)
                outcome.compared += len(claims)
    if is_another_copy:
        outcome.notes.append(
            "On your recompressed footage, only the scores that rankings show were compared, "
            f"within {tolerance * _RECOMPRESSION_SLACK:g}."
        )
    if not (outcome.compared or outcome.problems):
        outcome.problems.append("it claims no scores: make it with `uvcg submit`")
    return outcome


def reproduce(
    path: Path, folder: Path, allowed: Collection[str], tolerance: float, console: Console
) -> Verification:
    """Run a record's cell from the start, with nothing from the cache, and compare its scores.

    Args:
        folder: Where the record's suite file lay, with its clips and plugins.
        allowed: The plugins and command lines that may run. The record may be a stranger's.
    """
    record = read_model(Record, path, "a record")
    if record.status != "ok":
        raise InputError(f"{path} is of a cell that was {record.status}, so it has no scores")
    if not record.scores:
        return Verification(problems=["the record has no scores to compare"])
    cell = _rebuilt_cell(record, folder, allowed)
    with _empty_cache():
        (again,) = _run([cell], console)
    if again.status != "ok":
        return Verification(problems=[f"the cell is now {again.status}: {again.reason}"])
    problems = list(disagreements(record.scores, again.scores, tolerance))
    cause = "Other hardware, versions or weights than the record's can change a score."
    return Verification(len(record.scores), problems, [cause] if problems else [])


def _run(cells: list[Cell], console: Console) -> list[Record]:
    with TemporaryDirectory(prefix="uvcg-") as scratch:
        folder = ResultFolder(Path(scratch))
        execute(cells, folder, console)
        return [record for cell in cells if (record := folder.read(cell.id))]


def _headline(claims: dict[str, float], record: Record) -> dict[str, float]:
    """The claims that tables rank or show by. The others vary too much between copies."""
    names = tuple(name for name, metric in record.metrics.items() if metric.role)
    return {column: claim for column, claim in claims.items() if column.startswith(names)}


@contextmanager
def _empty_cache() -> Iterator[None]:
    usual = os.environ.get("UVCG_CACHE", "")
    with TemporaryDirectory(prefix="uvcg-") as scratch:
        os.environ["UVCG_CACHE"] = scratch
        try:
            yield
        finally:
            os.environ["UVCG_CACHE"] = usual


def _rebuilt_cell(record: Record, folder: Path, allowed: Collection[str]) -> Cell:
    """The cell that made a record, on today's code and weights, and without its suite's budget.

    Raises:
        InputError: if the record names a plugin or program that is not allowed, or if a clip or a
            file is missing or is not the one that the record describes.
    """
    clip, prompt, editor, folder = record.clip, record.prompt, record.editor, folder.absolute()
    if record.settings is None or clip.source is None:
        raise InputError("the record does not say where its clip is: rerun its suite")
    kinds: list[Kind] = ["protector", "countermeasure"]
    kinds += ["editor"] if editor else []
    kinds += ["metric" for _ in record.metrics]
    named = [
        (_recipe(k, info, folder), info) for k, info in zip(kinds, record.methods, strict=True)
    ]
    # Before anything is built, since importing a plugin runs it.
    _require_allowed([name for spec, _ in named for name in _plugins(spec)], allowed)
    specs = [_as_recorded(spec, info) for spec, info in named]
    prompts = []
    if prompt and editor:
        own = {name: changes for name, changes in prompt.settings.items() if name == editor.name}
        prompts.append(prompt.model_copy(update={"settings": own}))
    others = {"target": clip.target_source, "mask": clip.mask_source}
    table = {
        **record.settings.model_dump(),
        "name": record.suite,
        "epsilon": record.epsilon,
        "seeds": [record.seed],
        "second_seed": record.protector.name == SECOND_SEED,
        **{f"{kind}s": [spec for spec in specs if spec.kind == kind] for kind in registry.KINDS},
        "clips": [
            {"path": clip.source, "name": clip.name, "caption": clip.caption, "prompts": prompts}
            | {key: source for key, source in others.items() if source}
        ],
    }
    if record.is_transfer:
        table["transfer"] = [record.victim]
    # A protector's recipe says more exactly where its own model lies than the judge's name does.
    elif record.judge and record.judge not in record.surrogates[:1]:
        table["victim"] = record.judge.name
    *_, cell = plan_cells(overlay(Suite(), table, folder, "the record"))
    _require_allowed([each.method.command_line() for each in cell.methods], allowed)
    _check_inputs(record, cell)
    return replace(cell, prompt=prompt)


def _require_allowed(names: list[str], allowed: Collection[str]) -> None:
    if refused := [name for name in dict.fromkeys(names) if name and name not in allowed]:
        options = " ".join(f"--allow {shlex.quote(name)}" for name in refused)
        raise InputError(
            plain(f"the record runs code that is not uvcg's. If you trust it, add {options}")
        )


def _plugins(spec: MethodSpec) -> list[str]:
    """The names of a method, or of a chain's links, that are not built in."""
    if spec.chain:
        return [name for link in spec.chain for name in _plugins(link)]
    return [] if registry.is_built_in(spec.kind, spec.name) else [spec.name]


def _recipe(kind: Kind, info: MethodInfo, folder: Path) -> MethodSpec:
    if info.recipe is None:
        raise InputError(f"the record does not say how to build {info.name}: rerun its suite")
    spec = MethodSpec.parse(kind, info.recipe, folder)
    # A plugin that the command line added lies relative to the working directory instead.
    if (file := spec.name.rpartition(":")[0]) and not (folder / file).exists():
        spec = replace(spec, folder=Path.cwd() if Path(file).exists() else folder)
    return spec


def _as_recorded(spec: MethodSpec, info: MethodInfo) -> MethodSpec:
    """A recipe with the recorded value of any parameter whose default has changed."""
    parameters, _ = describe_parameters(spec, spec.create())
    changed = {key: old for key, old in info.parameters.items() if parameters.get(key) != old}
    return spec if spec.chain else spec.with_parameters({**changed, **spec.parameters})


def _check_inputs(record: Record, cell: Cell) -> None:
    old, new = record.clip, cell.protection.footage.info
    digests = [
        (old.source, old.sha256, new.sha256),
        (old.target_source, old.target_sha256, new.target_sha256),
        (old.mask_source, old.mask_sha256, new.mask_sha256),
    ]
    rebuilt = replace(cell, tailored_editor=cell.editor).methods
    for info, method in zip(record.methods, rebuilt, strict=True):
        # A large folder's digest rests on times, which a copy does not keep.
        files = [name for name in info.files if not name.endswith("/")]
        digests += [(name, info.files[name], method.info.files.get(name)) for name in files]
    for name, was, now in digests:
        if was != now:
            raise InputError(f"{name} is not what the record was made from: supply the original")
