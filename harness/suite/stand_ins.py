"""Published entries as stand-ins for their protectors, so that no baseline is optimised twice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from uvcg.harness import registry
from uvcg.harness.contracts import Protector
from uvcg.harness.media.clip import read_clip
from uvcg.harness.store.entries import Entry, read_entry
from uvcg.harness.store.records import SECOND_SEED, EncoderInfo, MethodInfo, method_label
from uvcg.harness.suite.cells import Cell, Protection, PublishedFrames
from uvcg.harness.suite.locations import builtin_suites, is_davis
from uvcg.harness.suite.methods import MethodSpec, ResolvedMethod
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import file_digest
from uvcg.harness.util.terms import CONTROL_ROLES
from uvcg.harness.util.wording import plain


def entries_for(suite_name: str, folder: Path | None, fresh: bool) -> dict[Path, Entry]:
    """The entries in `folder`, or else those that a checkout publishes for a built-in suite.

    Nothing that an entry names is imported, fetched or run. A run that is `fresh` uses none.
    """
    if folder and fresh:
        raise InputError("--entries and timing afresh, by --fresh or a budget, exclude each other")
    if folder is None:
        suite = builtin_suites().get(suite_name)
        folder = suite and suite.parents[1] / "results" / "entries" / suite_name
        if fresh or not (folder and folder.is_dir()):
            return {}
    entries = {path: read_entry(path) for path in sorted(folder.absolute().glob("[!.]*.zip"))}
    if not entries:
        fault = "holds no entries" if folder.is_dir() else "is no folder"
        raise InputError(
            f"{folder.absolute()} {fault}: name results/entries/SUITE in a clone of uvcg's "
            "repository, or a folder of files from `uvcg submit`"
        )
    seen: dict[tuple[str, str | None], Path] = {}
    for path, entry in entries.items():
        label = entry_label(entry)
        if (other := seen.setdefault((label, main_surrogate(entry)), path)) != path:
            raise InputError(plain(f"{other} and {path.name} are both {label}: keep one"))
    return entries


def entry_label(entry: Entry) -> str:
    """The name and settings of an entry's protector, such as `uvcg(steps=50)`."""
    return method_label(entry.protector.name, entry.protector.overrides)


def main_surrogate(entry: Entry) -> str | None:
    """The model that an entry's perturbations were made on."""
    return entry.surrogates[0].name if entry.surrogates else None


def was_made_by(entry: Entry, protector: ResolvedMethod[Protector]) -> bool:
    """Whether a protector has the version, parameters and weights that made an entry."""

    def origin(info: MethodInfo, encoders: list[EncoderInfo]) -> tuple[object, ...]:
        # A hub's revision moves when its model card is edited, so encoders go by fingerprint.
        names = [encoder.name for encoder in encoders]
        weights = [model.revision for model in info.models if model.name not in names]
        return info.name, info.code, info.overrides, info.files, weights, encoders

    # Equal overrides are not enough, since a default may change under one version.
    return entry.protector.parameters.items() <= protector.info.parameters.items() and (
        origin(entry.protector, entry.surrogates) == origin(protector.info, protector.encoders)
    )


def with_entries(cells: list[Cell], entries: Mapping[Path, Entry], console: Console) -> list[Cell]:
    """The cells, with each protection that an entry holds taken from it.

    Controls are always computed, so that no entry can lower the bar. An entry that no installed or
    listed protector could have made gets cells of its own.
    """
    if not entries:
        return cells
    jobs = {cell.protection: cell.protection for cell in cells}
    for job in jobs:
        protector = job.protector
        # No entry says what a protector read besides its parameters, such as imported frames.
        reads_more = protector.method.external_inputs(job.footage.info.name)
        if reads_more or protector.info.role in CONTROL_ROLES:
            continue
        for path, entry in entries.items():
            if was_made_by(entry, protector) and (frames := _frames_for(job, path, entry)):
                jobs[job] = replace(job, published=frames)
    result = [replace(cell, protection=jobs[cell.protection]) for cell in cells]

    listed = {SECOND_SEED, *(job.protector.info.name for job in jobs)}
    wanted = {path for path, entry in entries.items() if entry.protector.name in listed}
    for path, entry in entries.items():
        if path not in wanted and not _can_run(entry.protector.name):
            wanted.add(path)
            result += cells_of(path, entry, cells)
    announce(result, console)
    used = {frames.path for cell in result if (frames := cell.protection.published)}
    if unused := [entry_label(entries[path]) for path in sorted(wanted - used)]:
        reason = "they were made with other versions, parameters, inputs or cuts of the clips"
        console.print(plain(f"Entries not used, as {reason}: {', '.join(unused)}."))
    return result


def cells_of(path: Path, entry: Entry, cells: Sequence[Cell]) -> Iterator[Cell]:
    """An entry's own cells: those of the first protector, wherever it has a perturbation."""
    # It holds no code, so the control that does nothing carries its description.
    control = MethodSpec("protector", registry.with_role("protector", "unprotected"))
    protector = replace(
        ResolvedMethod[Protector].resolve(control),
        # Taken at its word, an entry could pose as the reference or as the pattern to beat, and
        # have `uvcg reproduce` run a recipe of its choosing from the user's own records.
        info=entry.protector.model_copy(update={"role": "defence", "recipe": None}),
        model=main_surrogate(entry),
        encoders=entry.surrogates,
    )
    first = [cell for cell in cells if cell.protection.protector is cells[0].protection.protector]
    jobs = {
        job: replace(job, protector=protector, published=frames)
        for job in dict.fromkeys(cell.protection for cell in first)
        if (frames := _frames_for(job, path, entry))
    }
    return (replace(c, protection=jobs[c.protection]) for c in first if c.protection in jobs)


def announce(cells: Sequence[Cell], console: Console) -> None:
    """Say which protections come from entries, and which clips are other copies than theirs."""
    names, recompressed = set(), set()
    for job in {cell.protection for cell in cells}:
        if job.published:
            names.add(str(job.protector))
            if job.published.perturbation.clip.sha256 != job.footage.info.sha256:
                recompressed.add(job.footage.info.name)
    if names:
        console.print(plain(f"From published entries: {', '.join(sorted(names))}."))
    if recompressed:
        console.print(
            f"Your copy of {', '.join(sorted(recompressed))} differs from the entries' by "
            "recompression alone. Every row is scored on your copy."
        )


def _frames_for(job: Protection, path: Path, entry: Entry) -> PublishedFrames | None:
    """An entry's frames for this clip, cut, target, ε and seed. Other footage is refused."""
    clip = job.footage.info
    held = [(each.clip.name, each.shape, each.epsilon, each.seed) for each in entry.perturbations]
    wanted = clip.name, (clip.frames, clip.height, clip.width, 3), job.epsilon, job.seed
    if wanted not in held:
        return None
    frames = PublishedFrames(path.absolute(), file_digest(path), entry, held.index(wanted))
    made = frames.perturbation
    if made.clip.sha256 != clip.sha256 and not made.is_of(job.footage.pixels()):
        raise InputError(
            plain(
                f"your {clip.name} is other footage than {path.name} was made for: supply "
                "the original, or protect it anew with `uvcg run --fresh`"
            )
        )
    if made.clip.target_sha256 == clip.target_sha256:
        return frames
    if made.clip.target_source != clip.target_source or not (target := job.footage.target_path):
        return None
    # An entry has signatures of its clips alone. Any other target must be DAVIS's to count.
    for each in entry.perturbations:
        if each.clip.source == clip.target_source:
            is_same = each.is_of(read_clip(target, each.clip.frames, job.footage.size))
            return frames if is_same else None
    return frames if is_davis(target) else None


def _can_run(name: str) -> bool:
    """Whether a protector of this name is installed, and does more than import frames."""
    is_installed = name in registry.names("protector")
    return is_installed and registry.find("protector", name).measurable
