"""The commands that work from records alone: `report`, `compare` and `study`."""

from pathlib import Path
from typing import Annotated

import typer

from uvcg.harness.errors import InputError


def report(
    paths: Annotated[
        list[Path],
        typer.Argument(help="Result folders, saved benchmark files, or a folder of those files."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="Where to write. Needed to merge several paths.")
    ] = None,
) -> None:
    """Print a leaderboard, and write it as CSV, JSON, Markdown, LaTeX and a web page."""
    from rich.console import Console

    from uvcg.harness.report.load import load_results
    from uvcg.harness.report.terminal import print_leaderboard
    from uvcg.harness.report.write import write_reports

    if out is None and len(paths) > 1:
        raise InputError("merging several results needs a place for the report; add --out DIR")
    results = load_results(paths)
    out = out or (paths[0] if paths[0].is_dir() else paths[0].with_suffix(""))
    try:
        write_reports(results, out)
    except OSError as error:
        raise InputError(
            f"cannot write to {out} ({error.strerror}); choose another --out"
        ) from error
    print_leaderboard(results, Console())
    typer.echo(f"\nWrote {out / 'index.html'}", err=True)
