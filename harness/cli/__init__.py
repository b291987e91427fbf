"""The `uvcg` command and the pytest plugin, with the options and output that they share."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any, TypeVar

import typer

Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Against = Annotated[
    str | None, typer.Option(metavar="NAME", help="The entry to compare the others with.")
]
Frames = Annotated[int | None, typer.Option(help="Take only the first N frames.")]
Size = Annotated[int | None, typer.Option(help="Centre-crop to a square of this side.")]

TOLERANCES = {
    "time": 0.2,
    "time_floor_seconds": 0.5,
    "memory_megabytes": 100,
    "evaluations": 0.05,
    "strength": 0.02,
}
"""The defaults of `uvcg compare`, which the gates in pytest share."""

Result = TypeVar("Result")


def call_methods(call: Callable[[], Result]) -> Result:
    """Make a call that runs methods, so that they can neither crash the command nor print in it."""
    from uvcg.harness.run.isolation import call_isolated, can_isolate

    with redirect_stdout(sys.stderr):
        return call_isolated(call) if can_isolate() else call()


def print_json(value: Any) -> None:
    """Print strict JSON, in which infinity is the string "Infinity"."""
    from pydantic_core import to_json

    print(to_json(value, indent=1, inf_nan_mode="strings").decode())
