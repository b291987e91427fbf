"""The commands that work from records alone: `report` and `study`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import plain

study = typer.Typer(help="Run the paper's user study on a run's edits.", no_args_is_help=True)


def report(
    paths: Annotated[
        list[Path],
        typer.Argument(help="Result folders, saved benchmark files, or a folder of those files."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="Where to write. Needed to merge several paths.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="NAME", help="The entry to compare the others with.")
    ] = None,
) -> None:
    """Print a leaderboard, and write it as CSV, JSON, Markdown, LaTeX and a web page."""
    if out is None and len(paths) > 1:
        raise InputError("merging several results needs a place for the report; add --out DIR")

    from rich.console import Console

    from uvcg.harness.report.exports import print_leaderboard, write_reports
    from uvcg.harness.store.results import load_results

    results = load_results(paths)
    out = out or (paths[0] if paths[0].is_dir() else paths[0].with_suffix(""))
    with _writing_to(out):
        write_reports(results, out, against)
    print_leaderboard(results, Console(), against)
    typer.echo(f"Wrote {out / 'index.html'}", err=True)


@study.command()
def make(
    paths: Annotated[list[Path], typer.Argument(help="Result folders, with their previews.")],
    out: Annotated[Path, typer.Option(help="Where to write the page and its key.")],
    clips: Annotated[
        int, typer.Option(min=1, help="Clips to draw for each ranking of the report.")
    ] = 5,
    seed: Annotated[int | None, typer.Option(help="Makes the draw and order repeatable.")] = None,
) -> None:
    """Make a blinded, shuffled page for raters."""
    from uvcg.harness.report.study import KEY, PAGE, make_study
    from uvcg.harness.store.results import load_results

    results = load_results(paths)
    with _writing_to(out):
        key = make_study(results, out, clips, seed)
    for gap in key.left_out:
        typer.echo(plain(f"Left out: {gap}."))
    typer.echo(f"Send raters {out / PAGE}, which has {len(key.items)} results to rate.")
    typer.echo(f"Keep {out / KEY} to yourself.")


@study.command()
def tally(
    key: Annotated[Path, typer.Argument(help="The key.json that was made with the page.")],
    answers: Annotated[list[Path], typer.Argument(help="The files that raters returned.")],
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
) -> None:
    """Aggregate raters' answers into the paper's Table 2."""
    from rich.console import Console

    from uvcg.harness.report.formats import markdown_table, print_table
    from uvcg.harness.report.study import tally_study

    tables = tally_study(key, answers)
    if markdown:
        typer.echo("\n\n".join(map(markdown_table, tables)))
    else:
        for table in tables:
            print_table(table, Console())


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.filename or out}: {error.strerror}"
        raise InputError(f"cannot write to {out} ({cause}); choose another --out") from error
