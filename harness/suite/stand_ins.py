"""Taking protections from published entries, so that no baseline is optimised twice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from torch import Tensor

from uvcg.harness import registry
from uvcg.harness.contracts import Protector, State, Window
from uvcg.harness.media.clip import read_clip
from uvcg.harness.store.entries import Entry, read_differences, read_entry
from uvcg.harness.store.records import SECOND_SEED, Cost
from uvcg.harness.suite.cells import Cell, Protection
from uvcg.harness.suite.locations import builtin_suites, is_davis
from uvcg.harness.suite.methods import MethodSpec, ResolvedMethod
from uvcg.harness.util.errors import ContractError, InputError
from uvcg.harness.util.files import digest, file_digest
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.terms import CONTROL_ROLES
from uvcg.harness.util.wording import plain


class Replay(Protector):
    """Adds an entry's differences to the user's own copy of each clip."""

    path: Path
    entry: Entry

    def number_of(self, protection: Protection) -> int | None:
        """Which of the entry's perturbations was made for this cut of the clip, ε and seed."""
        clip = protection.footage.info
        wanted = clip.name, (clip.frames, clip.height, clip.width, 3)
        for number, each in enumerate(self.entry.perturbations):
            same_run = (each.epsilon, each.seed) == (protection.epsilon, protection.seed)
            if same_run and (each.clip.name, each.shape) == wanted:
                return number
        return None

    def supplied_protection(self, protection: Protection) -> tuple[Pixels, Cost | None]:
        """The protected frames, and the cost that the entry reports."""
        number = self.number_of(protection)
        assert number is not None, "the plan gives an entry only the cells that it holds"
        differences = read_differences(self.path, self.entry, number)
        # Before clamping, which could hide an excess in black or white.
        if (largest := int(np.abs(differences.astype(np.int16)).max())) > protection.epsilon:
            raise ContractError(
                f"over budget: a pixel moves by {largest} levels, and epsilon is "
                f"{protection.epsilon}"
            )
        pixels = (protection.footage.pixels() + differences).clip(0, 255).astype(np.uint8)
        made = self.entry.perturbations[number]
        origin = {"self_reported": True, "reported_from": made.environment}
        return pixels, made.cost and made.cost.model_copy(update=origin)

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        raise ContractError("an entry holds no code to run")


@dataclass(frozen=True, eq=False)
class Published(ResolvedMethod[Protector]):
    """An entry in the place of the protector that made it."""

    path: Path

    @classmethod
    def open(cls, path: Path) -> "Published":
        """Read an entry. Nothing that it names is imported, fetched or run."""
        entry, sha256 = read_entry(path := path.absolute()), file_digest(path)
        # Taken at its word, an entry could pose as the reference or as the pattern to beat, and
        # have `uvcg reproduce` run a recipe of its choosing from the user's own records.
        info = entry.protector.model_copy(update={"role": "defence", "recipe": None})
        return cls(
            spec=MethodSpec("protector", info.name),
            info=info,
            place=digest(info.name, info.parameters),
            identity=sha256,
            preparation=sha256,
            model=entry.surrogates[0].name if entry.surrogates else None,
            encoders=entry.surrogates,
            skip_reason=None,
            path=path,
        )

    @cached_property
    def method(self) -> Replay:
        if file_digest(self.path) != self.identity:
            raise ContractError(f"{self.path.name} changed during the run")
        return Replay(path=self.path, entry=read_entry(self.path))

    def was_made_by(self, protector: ResolvedMethod[Protector]) -> bool:
        """Whether the protector has the version, parameters and weights that made this entry."""
        # Equal overrides are not enough, since a default may change under one version.
        is_set_alike = self.info.parameters.items() <= protector.info.parameters.items()
        return is_set_alike and _maker(self) == _maker(protector)


def entries_for(suite_name: str, folder: Path | None, fresh: bool) -> list[Published]:
    """The entries in `folder`, or else those that a checkout publishes for a built-in suite.

    A run that times every protection afresh uses none.
    """
    if folder and fresh:
        raise InputError("--entries and timing afresh, by --fresh or a budget, exclude each other")
    if folder is None:
        suite = builtin_suites().get(suite_name)
        folder = suite and suite.parents[1] / "results" / "entries" / suite_name
        if fresh or not (folder and folder.is_dir()):
            return []
    entries = [Published.open(path) for path in sorted(folder.glob("[!.]*.zip"))]
    if not entries:
        fault = "holds no entries" if folder.is_dir() else "is no folder"
        raise InputError(
            f"{folder.absolute()} {fault}: name results/entries/SUITE in a clone of uvcg's "
            "repository, or a folder of files from `uvcg submit`"
        )
    seen: dict[tuple[str, str | None], Path] = {}
    for entry in entries:
        if (other := seen.setdefault((str(entry), entry.model), entry.path)) != entry.path:
            raise InputError(plain(f"{other} and {entry.path.name} are both {entry}: keep one"))
    return entries


def with_entries(cells: list[Cell], entries: Sequence[Published], console: Console) -> list[Cell]:
    """The cells, with each protection that an entry holds taken from it.

    Controls are always computed, so that no entry can lower the bar. An entry that no installed or
    listed protector could have made gets cells of its own.
    """
    if not entries:
        return cells
    protectors = dict.fromkeys(cell.protection.protector for cell in cells)
    stand_ins = {
        protector: replace(entry, info=protector.info, place=protector.place)
        for protector in protectors
        for entry in entries
        if protector.info.role not in CONTROL_ROLES and entry.was_made_by(protector)
    }
    replayed = {
        job: replace(job, protector=entry)
        for job in dict.fromkeys(cell.protection for cell in cells)
        if (entry := stand_ins.get(job.protector))
        # No entry says what a protector read besides its parameters, such as imported frames.
        and not job.protector.method.external_inputs(job.footage.info.name)
        and _holds(entry, job)
    }
    listed = {SECOND_SEED, *(protector.info.name for protector in protectors)}
    guests = [e for e in entries if e.info.name not in listed and not _is_installed(e.info.name)]
    cells = [
        *(
            replace(cell, protection=replayed.get(cell.protection, cell.protection))
            for cell in cells
        ),
        *(cell for guest in guests for cell in cells_of(guest, cells)),
    ]
    announce(cells, console)
    used = {cell.protection.protector.identity for cell in cells}
    wanted = [entry for entry in entries if entry.info.name in listed or entry in guests]
    if unused := [str(entry) for entry in wanted if entry.identity not in used]:
        reason = "they were made with other versions, parameters, inputs or cuts of the clips"
        console.print(plain(f"Entries not used, as {reason}: {', '.join(unused)}."))
    return cells


def cells_of(entry: Published, cells: Sequence[Cell]) -> Iterator[Cell]:
    """The cells that the first protector has, for an entry, wherever it has a perturbation."""
    first = [cell for cell in cells if cell.protection.protector is cells[0].protection.protector]
    jobs = {
        job: replace(job, protector=entry)
        for job in dict.fromkeys(cell.protection for cell in first)
        if _holds(entry, job)
    }
    return (replace(c, protection=jobs[c.protection]) for c in first if c.protection in jobs)


def announce(cells: Sequence[Cell], console: Console) -> None:
    """Say which protections come from entries, and which clips are other copies than theirs."""
    names, recompressed = set(), set()
    for job in {cell.protection for cell in cells}:
        if isinstance(entry := job.protector, Published):
            names.add(str(entry))
            number = entry.method.number_of(job)
            assert number is not None
            if entry.method.entry.perturbations[number].clip.sha256 != job.footage.info.sha256:
                recompressed.add(job.footage.info.name)
    if names:
        console.print(plain(f"From published entries: {', '.join(sorted(names))}."))
    if recompressed:
        console.print(
            f"Your copy of {', '.join(sorted(recompressed))} differs from the entries' by "
            "recompression alone. Every row is scored on your copy."
        )


def _holds(entry: Published, job: Protection) -> bool:
    """Whether the entry has this protection. The same name on other footage is refused."""
    if job.is_second_seed or (number := entry.method.number_of(job)) is None:
        return False
    made, clip = entry.method.entry.perturbations[number], job.footage.info
    if made.clip.sha256 != clip.sha256 and not made.is_of(job.footage.pixels()):
        raise InputError(
            plain(
                f"your {clip.name} is other footage than {entry.path.name} was made for: supply "
                "the original, or protect it anew with `uvcg run --fresh`"
            )
        )
    if made.clip.target_sha256 == clip.target_sha256:
        return True
    if made.clip.target_source != clip.target_source or not (path := job.footage.target_path):
        return False
    # An entry has signatures of its clips alone. Any other target must be DAVIS's to count.
    for each in entry.method.entry.perturbations:
        if each.clip.source == clip.target_source:
            return each.is_of(read_clip(path, each.clip.frames, job.footage.size))
    return is_davis(path)


def _is_installed(name: str) -> bool:
    """Whether a protector of this name can be run here. One that only imports frames cannot."""
    if name not in registry.names("protector"):
        return False
    return bool(registry.attributes("protector", name)["measurable"].value)


def _maker(protector: ResolvedMethod[Protector]) -> tuple[Any, ...]:
    info, encoders = protector.info, protector.encoders
    # A hub's revision moves when its model card is edited, so encoders go by their fingerprints.
    names = [encoder.name for encoder in encoders]
    weights = [model.revision for model in info.models if model.name not in names]
    return info.name, info.code, info.overrides, info.files, weights, encoders
