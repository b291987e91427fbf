"""The command that fetches data: `davis`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from uvcg.harness.util.wording import counted, describe_bytes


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
