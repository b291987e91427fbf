"""The commands on suites and their methods: run, status, fetch, davis, list, check and cache."""

import inspect
import sys
import tomllib
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from uvcg.harness import registry
from uvcg.harness.cli import Against, AsJson, Settings, call_methods, print_json
from uvcg.harness.protect import remove_private_frames
from uvcg.harness.run.slurm import Slurm
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import GIGABYTE, counted, describe_bytes

SuiteName = Annotated[str, typer.Argument(help="A built-in name or a TOML file.")]
AddedProtectors = Annotated[
    list[str] | None, typer.Option(help="Add a protector: a name, or file.py:Class.")
]


def run(
    suite: SuiteName,
    out: Annotated[Path | None, typer.Option(help="The result folder [runs/SUITE].")] = None,
    protector: AddedProtectors = None,
    settings: Settings = None,
    entries: Annotated[
        Path | None,
        typer.Option(help="Entries to score, in place of the published results."),
    ] = None,
    against: Against = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan and what is missing.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Time every protection anew.")] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes: one a GPU, or sharing the cores.")
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the work to Slurm.")] = False,
    partition: Annotated[str | None, typer.Option(help="Slurm: the partition.")] = None,
    account: Annotated[str | None, typer.Option(help="Slurm: the account to charge.")] = None,
    qos: Annotated[str | None, typer.Option(help="Slurm: the quality of service.")] = None,
    jobs: Annotated[int, typer.Option(min=1, max=1000, help="Slurm: jobs at once.")] = Slurm.jobs,
    gpus: Annotated[int, typer.Option(min=0, help="Slurm: GPUs for each job.")] = Slurm.gpus,
    gpu_type: Annotated[str | None, typer.Option(help="Slurm: their type, such as h100.")] = None,
    cpus: Annotated[int, typer.Option(min=1, help="Slurm: cores for each job.")] = Slurm.cpus,
    memory_gb: Annotated[int | None, typer.Option(min=1, help="Slurm: each job's memory.")] = None,
    minutes: Annotated[int, typer.Option(min=1, help="Slurm: each job's limit.")] = Slurm.minutes,
) -> None:
    """Run a suite and print its leaderboard. Repeat the command to resume it."""
    from rich.console import Console

    from uvcg.harness.api import default_folder, problems, progress_console, run_suite
    from uvcg.harness.report.exports import print_leaderboard
    from uvcg.harness.suite.dry_run import describe_run
    from uvcg.harness.suite.load import load_suite, parse_settings
    from uvcg.harness.suite.stand_ins import entries_for

    if slurm and workers:
        raise InputError("--workers and --slurm exclude each other: with --slurm, use --jobs")
    cluster = Slurm(partition, account, qos, jobs, gpus, gpu_type, cpus, memory_gb, minutes)
    if not slurm and (given := [k for k, v in vars(cluster).items() if v != getattr(Slurm, k)]):
        raise InputError(f"--{given[0].replace('_', '-')} is for Slurm: add --slurm")
    loaded = load_suite(suite, protector or (), parse_settings(settings or ()))
    if dry_run:
        found_entries = entries_for(loaded.name, entries, fresh).values()
        print("\n".join(describe_run(loaded, found_entries, not (fresh or entries))))
        return

    folder = out or default_folder(loaded)
    progress = progress_console()
    try:
        results = run_suite(
            loaded, folder, progress, workers, cluster if slurm else None, fresh, entries, against
        )
    except KeyboardInterrupt:
        again = "repeat the command without --fresh" if fresh else "repeat the command"
        advice = (
            "A budget is always timed from the start." if loaded.budget else f"To resume, {again}."
        )
        progress.print(f"Stopped. {advice}")
        raise
    print_leaderboard(results, Console(), against)
    progress.print(f"Saved to {folder}; open {folder / 'index.html'}")
    if found := problems(results.records):
        progress.print(
            f"Failed: {found[0]}" + (f" (and {len(found) - 1} more)" if found[1:] else "")
        )
        raise typer.Exit(1)


def status(folder: Annotated[Path, typer.Argument(help="A run's result folder.")]) -> None:
    """Show how far a run has got."""
    from uvcg.harness.store.results import ResultFolder

    results = ResultFolder(folder)
    print(", ".join(f"{count} {state}" for state, count in results.status().items()))
    for task in results.running():
        print(f"  running: {task}")


def fetch(
    suite: SuiteName,
    protector: AddedProtectors = None,
    settings: Settings = None,
) -> None:
    """Download the weights and DAVIS clips that a suite needs, so that it can run offline."""
    from uvcg.harness.api import default_folder, progress_console
    from uvcg.harness.suite.dry_run import downloads, require_room
    from uvcg.harness.suite.footage import missing_clips, missing_paths
    from uvcg.harness.suite.load import checked, load_suite, parse_settings
    from uvcg.harness.suite.locations import is_davis

    loaded = checked(load_suite(suite, protector or (), parse_settings(settings or ())))
    absent = missing_paths(loaded)
    if not all(map(is_davis, absent)):
        raise InputError(missing_clips(loaded)[0])
    # A login node fetches for other machines, so its memory is not held against it.
    require_room(loaded, default_folder(loaded), progress_console(), computes_here=False)
    for checkpoint in downloads(loaded):
        print(f"Downloading {checkpoint.source}", flush=True)
        checkpoint.fetch()
    if absent:
        davis()
    if still := missing_paths(loaded):
        raise InputError(f"DAVIS 2017 has no sequence '{still[0].name}': check its name")
    print(f"All that {loaded.name} needs is on this machine.")


def davis(
    source: Annotated[
        Path | None,
        typer.Option("--from", help="Your own copy, as a zip or a folder, in place of a download."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the sequences that are there already.")
    ] = False,
) -> None:
    """Download the DAVIS 2017 videos and masks (833 MB) that the paper's suites use."""
    from uvcg.harness.suite import locations as dataset

    present = dataset.installed_sequences()
    if source is None and not force and len(present) >= dataset.ARCHIVE.sequences:
        typer.echo(f"{len(present)} sequences are in {dataset.sequences_folder()} already")
        return

    if source:
        typer.echo(f"Copying from {source}", err=True)
    else:
        size = describe_bytes(dataset.ARCHIVE.size_bytes)
        typer.echo(f"Downloading {dataset.ARCHIVE.url} ({size})", err=True)
    outcome = dataset.install_davis(source and source.expanduser(), force, sys.stderr.isatty())
    added = sum(outcome.values())
    typer.echo(f"Added {counted(added, 'sequence')} to {dataset.sequences_folder()}")
    if kept := len(outcome) - added:
        typer.echo(f"Kept {kept} that were there already; --force replaces them")


def list_methods(
    name: Annotated[str | None, typer.Argument(help="Describe this method in full.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the protectors, countermeasures, editors, metrics and suites."""
    with redirect_stdout(sys.stderr):  # A plugin may print as it is imported.
        methods = {k: registry.find(k, name) for k in registry.kinds_of(name)} if name else {}
        sections = _parameters_of(name, methods) if name else _catalogue()
    if as_json:
        print_json(sections)
        return
    for method in methods.values():
        print(inspect.cleandoc(method.__doc__ or ""), end="\n\n")
    for heading, entries in sections.items():
        print(heading)
        width = max(map(len, entries), default=0)
        for key, text in entries.items():
            print(f"  {key:<{width}}  {text}".rstrip())


def _catalogue() -> dict[str, dict[str, str]]:
    from uvcg.harness.suite.locations import builtin_suites

    methods = {
        f"{kind}s": {name: registry.summary(kind, name) for name in registry.names(kind)}
        for kind in registry.KINDS
    }
    suites = {
        name: tomllib.loads(path.read_text("utf-8"))["description"].strip().partition(". ")[0]
        for name, path in builtin_suites().items()
    }
    return methods | {"suites": suites}


def _parameters_of(name: str, methods: Mapping[registry.Kind, Any]) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {}
    for kind, method in methods.items():
        parameters = sections[f"{kind} {name}"] = {}
        for key, field in method.model_fields.items():
            default = field.get_default(call_default_factory=True)
            label = key if field.is_required() else f"{key} = {default}"
            parameters[label] = " ".join((field.description or "").split())
        licence, size = (getattr(method, key, None) for key in ("licence", "download_bytes"))
        facts = {"licence": licence, "download": size and describe_bytes(size)}
        if known := {key: text for key, text in facts.items() if text}:
            sections[f"default weights of {name}"] = known
    return sections


def check(
    method: Annotated[str, typer.Argument(help="A name, or file.py:Class.")],
    settings: Settings = None,
) -> None:
    """Run the contract tests on a protector, countermeasure, editor or metric."""
    from uvcg.harness.run.conformance import check_method
    from uvcg.harness.suite.load import parse_settings

    parameters = parse_settings(settings or ())

    def check_each_kind() -> dict[str, list[str]]:
        kinds = registry.kinds_of(method)
        return {kind: check_method(registry.create(kind, method, parameters)) for kind in kinds}

    for kind, tested in call_methods(check_each_kind).items():
        print(f"{method} keeps the contract for {kind}s: {', '.join(tested)}.")


def cache(
    prune: Annotated[
        float | None, typer.Option(min=0, metavar="GB", help="Shrink it, protections last.")
    ] = None,
) -> None:
    """Show the stage cache's size, or prune it."""
    from uvcg.harness.store import cache as stages

    if prune is not None:
        remove_private_frames()
        count = stages.prune(int(prune * GIGABYTE))
        print(f"Removed {count} items, and the previews and unfinished work of `uvcg protect`.")
    sizes = [status.st_size for status in stages.files().values()]
    print(f"{stages.stages_folder()}: {len(sizes)} items, {sum(sizes) / GIGABYTE:.3f} GB")
