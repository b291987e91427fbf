"""`uvcg compare`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from uvcg.harness.report.compare.tolerances import Tolerances
from uvcg.harness.util.errors import InputError


def compare(
    old: Annotated[
        Path, typer.Argument(help="A result folder, a saved benchmark file, or a folder of either.")
    ],
    new: Annotated[
        Path, typer.Argument(help="The run to judge. A folder of saved files means its latest.")
    ],
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail if time or memory could not be compared.")
    ] = False,
    subset: Annotated[
        bool, typer.Option("--subset", help="Compare only what the new run holds.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for a program.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    time_tolerance: Annotated[
        float, typer.Option(help="The slowdown allowed, as a share of the old time.")
    ] = Tolerances.time,
    time_floor: Annotated[
        float, typer.Option(help="A slowdown of fewer seconds than this always passes.")
    ] = Tolerances.time_floor_seconds,
    memory_tolerance: Annotated[
        float, typer.Option(help="The growth of peak memory allowed, in MB.")
    ] = Tolerances.memory_megabytes,
    evaluations_tolerance: Annotated[
        float, typer.Option(help="The growth of gradient evaluations allowed, as a share.")
    ] = Tolerances.evaluations,
    strength_tolerance: Annotated[
        float, typer.Option(help="The loss of effect allowed, as a share.")
    ] = Tolerances.strength,
) -> None:
    """Exit with 1 if a run is slower, larger or weaker than a baseline, or breaks its budget."""
    limits = time_tolerance, time_floor, memory_tolerance, evaluations_tolerance, strength_tolerance
    if not all(math.isfinite(limit) and limit >= 0 for limit in limits):
        raise InputError("a tolerance is negative or not finite; give 0 or more, such as 0.1")
    if as_json and markdown:
        raise InputError("--json and --markdown exclude each other; choose one")

    from rich.console import Console

    from uvcg.harness.report.compare.baselines import choose_baseline, read_baselines
    from uvcg.harness.report.compare.findings import Comparison
    from uvcg.harness.report.compare.judging import judge
    from uvcg.harness.report.render.markdown import escape, markdown_table
    from uvcg.harness.report.render.terminal import print_table
    from uvcg.harness.store.results import load_results

    runs, records = read_baselines(old), load_results(new).records
    baseline = choose_baseline(runs, records)
    if baseline.finished > max(record.created for record in records):
        typer.echo("Note: the old run was made after the new one. Are they swapped?", err=True)
    subjects = judge(baseline.records, records, Tolerances(*limits), subset)
    comparison = Comparison(baseline.name, subjects, strict)
    if as_json:
        typer.echo(comparison.json())
    elif markdown:
        typer.echo(f"{markdown_table(comparison.table())}\n\n{escape(comparison.summary)}")
    else:
        print_table(comparison.table(), Console())
        typer.echo(f"\n{comparison.summary}")
    if comparison.failure:
        raise typer.Exit(1)
