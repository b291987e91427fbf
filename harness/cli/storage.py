"""`uvcg cache`."""

from typing import Annotated

import typer

from uvcg.harness.protect import unfinished_folder
from uvcg.harness.util.wording import GIGABYTE


def cache(
    prune: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="GB", help="Shrink it to this size, least recently used first."
        ),
    ] = None,
) -> None:
    """Show the stage cache's size, or prune it."""
    from uvcg.harness.store import cache as stages

    if prune is not None:
        print(f"Removed {stages.prune(int(prune * GIGABYTE))} items.")
    sizes = [status.st_size for status in stages.files().values()]
    print(f"{stages.stages_folder()}: {len(sizes)} items, {sum(sizes) / GIGABYTE:.3f} GB")
    if kept := sum(
        path.stat().st_size for path in unfinished_folder().rglob("*") if path.is_file()
    ):
        print(
            f"{unfinished_folder()}: {kept / GIGABYTE:.3f} GB of unfinished `uvcg protect` runs, "
            "which pruning leaves. Delete the folder to abandon them."
        )
