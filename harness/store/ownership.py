"""Keeps a report from overwriting files that uvcg did not write."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from uvcg.harness.store.load import read_model
from uvcg.harness.store.records import Manifest
from uvcg.harness.util.errors import InputError

REPORT_NAMES = (
    "index.html",
    "frames.png",
    *(f"leaderboard.{suffix}" for suffix in ("csv", "json", "md", "tex")),
)


class _Export(BaseModel):
    """Enough of leaderboard.json to know it by."""

    format: int
    entries: list[object]
    unfinished: list[object]


def refuse_foreign(out: Path, names: Iterable[str]) -> None:
    """Refuse a folder that already has a file of one of these names."""
    for name in names:
        if (out / name).exists():
            raise InputError(f"{out} has its own {name}: choose another --out")


def holds_our_output(out: Path) -> bool:
    """Whether a run or a report has been written to the folder."""
    marks: dict[str, type[BaseModel]] = {"manifest.json": Manifest, "leaderboard.json": _Export}
    for name, model in marks.items():
        with suppress(InputError):
            read_model(model, out / name, name)
            return True
    return False
