"""`uvcg run` and `uvcg status`."""

from pathlib import Path
from typing import Annotated

import typer

from uvcg.harness.cli.options import Settings
from uvcg.harness.run.slurm import Slurm
from uvcg.harness.util.errors import InputError


def run(
    suite: Annotated[str, typer.Argument(help="A built-in name or a TOML file.")],
    out: Annotated[Path | None, typer.Option(help="The result folder [runs/SUITE].")] = None,
    protector: Annotated[
        list[str] | None, typer.Option(help="Add a protector: a name, or file.py:Class.")
    ] = None,
    settings: Settings = None,
    entries: Annotated[
        Path | None,
        typer.Option(help="Published entries to take baselines from [a checkout's own]."),
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="NAME", help="The entry to compare the others with.")
    ] = None,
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
        print("\n".join(describe_run(loaded, entries_for(loaded.name, entries, fresh).values())))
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
