"""What comes before a run: `uvcg run --dry-run` and `uvcg fetch`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uvcg.harness.cli.data import davis
from uvcg.harness.cli.options import Settings
from uvcg.harness.util.errors import InputError

if TYPE_CHECKING:
    from uvcg.harness.suite.schema import Suite


def print_outline(suite: "Suite", entries: Path | None, fresh: bool) -> None:
    """Print what a suite would do, and what it lacks."""
    from uvcg.harness.suite.outline import outline
    from uvcg.harness.suite.published import entries_for

    found = outline(suite, entries_for(suite.name, entries, fresh))
    print(f"{suite.name}: {suite.description}" if suite.description else suite.name)
    for heading, text in found.plan.items():
        print(f"  {heading:<16}{text}")
    print("Missing:" if found.missing else "Nothing is missing.")
    for problem in found.missing:
        print(f"  {problem}")


def fetch(
    suite: Annotated[str, typer.Argument(help="A built-in name or a TOML file.")],
    protector: Annotated[
        list[str] | None, typer.Option(help="Add a protector: a name, or file.py:Class.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Download the weights and DAVIS clips that a suite needs, so that it can run offline."""
    from uvcg.harness.suite.checks import checked
    from uvcg.harness.suite.downloads import checkpoints_of, downloads
    from uvcg.harness.suite.footage import missing_clips, missing_paths
    from uvcg.harness.suite.load import load_suite, parse_settings
    from uvcg.harness.suite.locations import is_davis
    from uvcg.harness.suite.outline import describe_total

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
