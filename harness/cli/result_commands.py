"""The commands on results: report, study, compare, submit, verify and reproduce."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uvcg.harness.cli import TOLERANCES, Against, AsJson, print_json
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted, plain

if TYPE_CHECKING:
    from uvcg.harness.verify import Verification

Tolerance = Annotated[
    float | None,
    typer.Option(help="The difference allowed: a share of the score, or of 1 below 1 [by metric]."),
]
_MOST_PROBLEMS_SHOWN = 20

study = typer.Typer(help="Run the paper's user study on a run's edits.", no_args_is_help=True)


def report(
    paths: Annotated[
        list[Path],
        typer.Argument(help="Result folders, saved benchmark files, or a folder of those files."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="Where to write. Needed to merge several paths.")
    ] = None,
    against: Against = None,
) -> None:
    """Print a leaderboard, and write it as CSV, JSON, Markdown, LaTeX and a web page."""
    if out is None and len(paths) > 1:
        raise InputError("merging several results needs a place for the report; add --out DIR")

    from rich.console import Console

    from uvcg.harness.report.exports import print_leaderboard, write_reports
    from uvcg.harness.store.results import load_results

    results = load_results(paths)
    out = out or (paths[0] if paths[0].is_dir() else paths[0].with_suffix(""))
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

    key = make_study(load_results(paths), out, clips, seed)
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


def _check_tolerances(*tolerances: float | None) -> None:
    if not all(0 <= (tolerance or 0) < math.inf for tolerance in tolerances):
        raise InputError("a tolerance is negative or not finite; give 0 or more, such as 0.01")


def compare(
    old: Annotated[
        Path, typer.Argument(help="A result folder, a saved benchmark file, or a folder of either.")
    ],
    new: Annotated[
        Path, typer.Argument(help="The run to judge. A folder of saved files means its latest.")
    ],
    strict: Annotated[
        bool, typer.Option(help="Fail if time or peak memory could not be compared.")
    ] = True,
    subset: Annotated[
        bool, typer.Option("--subset", help="Compare only what the new run holds.")
    ] = False,
    as_json: AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    time_tolerance: Annotated[
        float, typer.Option(help="The slowdown allowed, as a share of the old time.")
    ] = TOLERANCES["time"],
    time_floor: Annotated[
        float, typer.Option(help="A slowdown of fewer seconds than this always passes.")
    ] = TOLERANCES["time_floor_seconds"],
    memory_tolerance: Annotated[
        float, typer.Option(help="The growth of peak memory allowed, in MB.")
    ] = TOLERANCES["memory_megabytes"],
    evaluations_tolerance: Annotated[
        float, typer.Option(help="The growth of gradient evaluations allowed, as a share.")
    ] = TOLERANCES["evaluations"],
    strength_tolerance: Annotated[
        float, typer.Option(help="The loss of effect allowed, as a share.")
    ] = TOLERANCES["strength"],
) -> None:
    """Exit with 1 if a run is slower, larger or weaker than a baseline, or breaks its budget."""
    limits = time_tolerance, time_floor, memory_tolerance, evaluations_tolerance, strength_tolerance
    _check_tolerances(*limits)
    if as_json and markdown:
        raise InputError("--json and --markdown exclude each other; choose one")

    from rich.console import Console

    from uvcg.harness.report.compare import Comparison, Tolerances, choose_baseline, read_runs
    from uvcg.harness.report.formats import markdown_table

    runs, judged = read_runs(old), read_runs(new)[-1]
    baseline = choose_baseline(runs, judged)
    if baseline and baseline.finished > judged.finished:
        typer.echo("Note: the old run was made after the new one. Are they swapped?", err=True)
    comparison = Comparison(baseline, judged.records, Tolerances(*limits), subset, strict)
    if as_json:
        fields = "passed", "summary", "baseline", "subjects"
        print_json({field: getattr(comparison, field) for field in fields})
    elif markdown:
        typer.echo(markdown_table(comparison.table))
    else:
        comparison.print(Console())
    if not comparison.passed:
        raise typer.Exit(1)


def submit(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's result folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The entry, such as mine.zip.")],
    protector: Annotated[
        str | None, typer.Option(help="Which defence, if the run computed several.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing entry.")
    ] = False,
) -> None:
    """Pack a defence's perturbations and scores as an entry for the public leaderboard."""
    from uvcg.harness.store.entries import submit as pack

    if output.suffix != ".zip":
        raise InputError(f"an entry is a zip file: give -o a name such as {output.stem}.zip")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists: choose another name, or give --overwrite")
    entry = pack(folder, output, protector)
    content = counted(len(entry.perturbations), "perturbation")
    print(plain(f"Wrote {output}: {content} by {entry.protector.name}, for {entry.suite}."))


def verify(
    entry: Annotated[Path, typer.Argument(help="A file that `uvcg submit` made.")],
    suite: Annotated[
        str | None, typer.Option(help="The suite to score it in, unless that is built in.")
    ] = None,
    allow: Annotated[
        str | None, typer.Option(help="The built-in or published name that it may bear.")
    ] = None,
    tolerance: Tolerance = None,
) -> None:
    """Check an entry's budget and rescore it, running none of its code."""
    from uvcg.harness.store.entries import read_entry

    read_entry(entry)  # A bad file is refused before PyTorch is imported.

    from uvcg.harness import verify as checks
    from uvcg.harness.api import progress_console

    _check_tolerances(tolerance)
    _conclude(checks.verify(entry, suite, allow, tolerance, progress_console()))


def reproduce(
    record: Annotated[Path, typer.Argument(help="A file in a result folder's records/.")],
    folder: Annotated[
        Path, typer.Option(help="The folder of its suite file, clips and plugins.")
    ] = Path(),
    allow: Annotated[
        list[str] | None,
        typer.Option(help="A plugin, such as file.py:Class, or a command line that it may run."),
    ] = None,
    tolerance: Tolerance = None,
) -> None:
    """Run one record's cell again, and compare the scores."""
    from uvcg.harness import verify as checks
    from uvcg.harness.api import progress_console

    _check_tolerances(tolerance)
    _conclude(checks.reproduce(record, folder, allow or (), tolerance, progress_console()))


def _conclude(outcome: "Verification") -> None:
    for line in (
        *outcome.problems[:_MOST_PROBLEMS_SHOWN],
        *dict.fromkeys(outcome.notes),
        outcome.summary,
    ):
        print(plain(line))
    if outcome.problems:
        raise typer.Exit(1)
