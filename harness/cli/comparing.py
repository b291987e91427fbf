"""`uvcg compare`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from uvcg.harness.cli.options import TOLERANCES, AsJson, print_json
from uvcg.harness.util.errors import InputError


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
    if not all(math.isfinite(limit) and limit >= 0 for limit in limits):
        raise InputError("a tolerance is negative or not finite; give 0 or more, such as 0.1")
    if as_json and markdown:
        raise InputError("--json and --markdown exclude each other; choose one")

    from rich.console import Console

    from uvcg.harness.report.compare import Comparison, Tolerances, choose_baseline, read_runs

    runs, judged = read_runs(old), read_runs(new)[-1]
    baseline = choose_baseline(runs, judged)
    if baseline and baseline.finished > judged.finished:
        typer.echo("Note: the old run was made after the new one. Are they swapped?", err=True)
    comparison = Comparison(baseline, judged.records, Tolerances(*limits), subset, strict)
    if as_json:
        fields = "passed", "summary", "baseline", "subjects"
        print_json({field: getattr(comparison, field) for field in fields})
    elif markdown:
        typer.echo(comparison.markdown())
    else:
        comparison.print(Console())
    if not comparison.passed:
        raise typer.Exit(1)
