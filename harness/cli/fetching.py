"""The commands that download: `uvcg fetch` and `uvcg davis`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from uvcg.harness.cli.options import Settings
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted, describe_bytes


def fetch(
    suite: Annotated[str, typer.Argument(help="A built-in name or a TOML file.")],
    protector: Annotated[
        list[str] | None, typer.Option(help="Add a protector: a name, or file.py:Class.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Download the weights and DAVIS clips that a suite needs, so that it can run offline."""
    from uvcg.harness.suite.dry_run import checkpoints_of, describe_total, downloads
    from uvcg.harness.suite.footage import missing_clips, missing_paths
    from uvcg.harness.suite.load import checked, load_suite, parse_settings
    from uvcg.harness.suite.locations import is_davis

    loaded = checked(load_suite(suite, protector or (), parse_settings(settings or ())))
    absent = missing_paths(loaded)
    if not all(map(is_davis, absent)):
        raise InputError(missing_clips(loaded)[0])
    if wanted := downloads(checkpoints_of(loaded)):
        print(f"To download: {describe_total(wanted)}")
    for download in wanted:
        print(f"Downloading {download}", flush=True)
        for checkpoint in download.checkpoints:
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
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from uvcg.harness.suite import davis as dataset

    present = dataset.installed_sequences()
    if source is None and not force and len(present) >= dataset.ARCHIVE.sequences:
        typer.echo(f"{len(present)} sequences are in {dataset.sequences_folder()} already")
        return

    console = Console(stderr=True)
    if source:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as progress:
            advance = partial(progress.advance, progress.add_task("Copying pictures", total=None))
            outcome = dataset.install_copy(source.expanduser(), advance, force)
    else:
        size = describe_bytes(dataset.ARCHIVE.size_bytes)
        console.print(f"Downloading {dataset.ARCHIVE.url} ({size})", soft_wrap=True)
        outcome = dataset.download(force, show_progress=console.is_terminal)

    typer.echo(f"Added {counted(len(outcome.added), 'sequence')} to {dataset.sequences_folder()}")
    if outcome.kept:
        typer.echo(f"Kept {len(outcome.kept)} that were there already; --force replaces them")
