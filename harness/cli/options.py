"""Options and output that several commands share."""

from typing import Annotated, Any

import typer

Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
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


def print_json(value: Any) -> None:
    """Print strict JSON, in which infinity is the string "Infinity"."""
    from pydantic_core import to_json

    print(to_json(value, indent=1, inf_nan_mode="strings").decode())
