"""Computing an entry's or a record's scores again, and holding them to what it claims."""

import math
import os
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from uvcg.harness import registry
from uvcg.harness.api import execute
from uvcg.harness.models.checkpoint import ALIASES
from uvcg.harness.models.vae import has_autoencoder
from uvcg.harness.registry import Kind
from uvcg.harness.store.entries import Perturbation, name_trial, read_entry
from uvcg.harness.store.records import SECOND_SEED, MethodInfo, Record
from uvcg.harness.store.results import ResultFolder, read_model
from uvcg.harness.suite.cells import Cell, plan_cells
from uvcg.harness.suite.load import load_suite, overlay
from uvcg.harness.suite.locations import builtin_suites
from uvcg.harness.suite.schema import Suite
from uvcg.harness.suite.specs import MethodSpec, describe_parameters
from uvcg.harness.suite.stand_ins import (
    cells_of,
    entries_for,
    installed_names,
    main_surrogate,
    name_fault,
)
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import file_digest
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.wording import counted, plain

# On another copy of the footage, the same perturbation is not quite the same test.
_RECOMPRESSION_SLACK = 5

Scores = Mapping[str, float]


@dataclass
class Verification:
    """The outcome of `verify` or `reproduce`."""

    compared: int = 0
    """How many scores were computed again and compared."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was not checked, or was checked more loosely."""

    def compare(self, claims: Scores, found: Scores, tolerances: Scores, place: str = "") -> None:
        """Hold each claim that was found again to its metric's tolerance, where one is given."""
        for column, claim in claims.items():
            metric = column if column in tolerances else column.rpartition("-")[0]
            if column in found and metric in tolerances:
                self.compared += 1
                score, allowed = found[column], tolerances[metric]
                if not math.isclose(claim, score, rel_tol=allowed, abs_tol=allowed):
                    problem = f"{column} is claimed as {claim:.4g}, and comes out as {score:.4g}"
                    self.problems.append(place + problem)

    @property
    def summary(self) -> str:
        """One line that says what was compared."""
        scores = counted(self.compared, "score")
        if self.problems:
            return f"Failed: {counted(len(self.problems), 'problem')}, with {scores} compared."
        return f"Passed: {scores} computed again, and all agree."


def verify(
    path: Path, suite: str | None, allowed: str | None, tolerance: float | None, console: Console
) -> Verification:
    """Hold an entry to its name and its budget, and score it with nothing from the cache.

    The clips, methods and models all come from `suite`, and none from the entry, whose author
    could otherwise have a program run. By default that is the built-in suite that it names.

    Args:
        allowed: A name that it may bear although a built-in or published protector has it.
        tolerance: For every score, in place of each metric's own.
    """
    entry = read_entry(path)
    if suite is None and entry.suite not in builtin_suites():
        raise InputError(plain(f"{path} is for the suite '{entry.suite[:80]}': give it as --suite"))
    only_a_control = {"protectors": [registry.with_role("protector", "unprotected")]}
    loaded = load_suite(suite or entry.suite, settings=only_a_control | {"second_seed": False})
    published = entries_for(loaded.name, None, fresh=False)
    if file_digest(path) in map(file_digest, published):
        allowed = entry.protector.name
    rows = {other.protector.name for other in published.values()}
    if fault := name_fault(entry, (installed_names() | rows) - {allowed}):
        remedy = "rename its class, or give --allow NAME if you know that NAME made it"
        return Verification(problems=[f"{fault}: {remedy}"])
    # Without a victim, latents are scored by the surrogate. No entry may start a download for that.
    surrogate = main_surrogate(entry)
    if loaded.victim is None and surrogate in ALIASES and has_autoencoder(surrogate):
        loaded = loaded.model_copy(update={"victim": surrogate})
    planned = plan_cells(loaded, console=console)
    cells = cells_of(path, entry, planned)
    if len(cells) < len(planned):
        cause = f"it does not cover every clip of {loaded.name} at that suite's cut, ε and seeds"
        return Verification(problems=[f"{cause}: run the suite whole, with no --set"])

    records = _run(cells, console)
    failures = {f"{r.clip.name}: {r.reason}": None for r in records if r.status == "failed"}
    outcome = Verification(0, [*failures], ["Its cost and its encoders are self-reported."])
    done = grouped((r for r in records if r.scores), lambda r: (r.clip.name, r.epsilon, r.seed))
    for made in entry.perturbations:
        own = done.get((made.clip.name, made.epsilon, made.seed), [])
        _check_claims(made, own, _tolerances(cells[0], tolerance), outcome)
    claimed = sum(len(claims) for made in entry.perturbations for claims in made.claims.values())
    if unchecked := claimed - outcome.compared:
        outcome.notes.append(f"Not compared: {unchecked} of its {claimed} claimed scores.")
    if not (outcome.compared or outcome.problems):
        outcome.problems.append(f"it claims no scores of {loaded.name}: submit a run of that suite")
    return outcome


def _check_claims(
    made: Perturbation, records: list[Record], tolerances: dict[str, float], outcome: Verification
) -> None:
    """Compare those of a perturbation's claims that its records answer. No table shows a claim."""
    if not records:
        return
    ours, theirs = records[0].environment.hardware, made.environment.hardware
    slack = 1 if records[0].clip.sha256 == made.clip.sha256 else _RECOMPRESSION_SLACK
    if slack > 1 or (ours.name, ours.dtype) != (theirs.name, theirs.dtype):
        # The scores that rankings do not show vary too much between copies, and with rounding.
        shown = [name for name, metric in records[0].metrics.items() if metric.role]
        tolerances = {name: slack * tolerances[name] for name in shown}
        cause = f"a recompressed copy, at {slack}× the tolerance" if slack > 1 else "other hardware"
        outcome.notes.append(f"On {cause}, only the scores that rankings show were compared.")
    # Visibility is the same in every cell, so it also tests an entry of a suite's earlier form.
    visibility = {k: v for k, v in records[0].scores.items() if k.endswith("-visibility")}
    found = {name_trial(record): record.scores for record in records}
    for trial, claims in made.claims.items():
        scores = found.get(trial, visibility)
        outcome.compare(claims, scores, tolerances, f"{made.clip.name} ({trial[:80]}): ")


def _tolerances(cell: Cell, given: float | None) -> dict[str, float]:
    return {m.info.name: m.method.score_tolerance if given is None else given for m in cell.metrics}


def reproduce(
    path: Path, folder: Path, allowed: Collection[str], tolerance: float | None, console: Console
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
    (again,) = _run([cell], console)
    if again.status != "ok":
        return Verification(problems=[f"the cell is now {again.status}: {again.reason}"])
    absent = [column for column in record.scores if column not in again.scores]
    outcome = Verification(problems=[f"{column} was not computed again" for column in absent])
    outcome.compare(record.scores, again.scores, _tolerances(cell, tolerance))
    if outcome.problems:
        outcome.notes.append("Other hardware, versions or weights can change a score.")
    return outcome


def _run(cells: list[Cell], console: Console) -> list[Record]:
    """The records of cells that are computed with an empty cache."""
    usual = os.environ.get("UVCG_CACHE", "")
    with TemporaryDirectory(prefix="uvcg-") as scratch:
        os.environ["UVCG_CACHE"] = scratch
        try:
            execute(cells, folder := ResultFolder(Path(scratch, "results")), console)
        finally:
            os.environ["UVCG_CACHE"] = usual
        return [record for cell in cells if (record := folder.read(cell.id))]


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
