"""`uvcg submit`, `uvcg verify` and `uvcg reproduce`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted, plain

if TYPE_CHECKING:
    from uvcg.harness.verify import Verification

_MOST_PROBLEMS_SHOWN = 20


def _checked(tolerance: float) -> float:
    if not (math.isfinite(tolerance) and tolerance >= 0):
        raise InputError(f"--tolerance {tolerance} is out of range: give 0 or more, such as 0.01")
    return tolerance


Tolerance = Annotated[
    float,
    typer.Option(
        callback=_checked, help="The difference allowed: a share of the score, or of 1 below 1."
    ),
]
# Room for another device's rounding.
_DEFAULT_TOLERANCE = 0.01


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
    tolerance: Tolerance = _DEFAULT_TOLERANCE,
) -> None:
    """Check an entry's budget and rescore it, running none of its code."""
    from uvcg.harness import verify as checks
    from uvcg.harness.api import progress_console

    _conclude(checks.verify(entry, suite, tolerance, progress_console()))


def reproduce(
    record: Annotated[Path, typer.Argument(help="A file in a result folder's records/.")],
    folder: Annotated[
        Path, typer.Option(help="The folder of its suite file, clips and plugins.")
    ] = Path(),
    allow: Annotated[
        list[str] | None,
        typer.Option(help="A plugin, such as file.py:Class, or a command line that it may run."),
    ] = None,
    tolerance: Tolerance = _DEFAULT_TOLERANCE,
) -> None:
    """Run one record's cell again, and compare the scores."""
    from uvcg.harness import verify as checks
    from uvcg.harness.api import progress_console

    _conclude(checks.reproduce(record, folder, allow or (), tolerance, progress_console()))


def _conclude(outcome: "Verification") -> None:
    for line in (*outcome.problems[:_MOST_PROBLEMS_SHOWN], *outcome.notes, outcome.summary):
        print(plain(line))
    if outcome.problems:
        raise typer.Exit(1)
