"""`uvcg cache`."""

from typing import Annotated

import typer


def cache(
    prune: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="GB", help="Shrink it to this size, least recently used first."
        ),
    ] = None,
) -> None:
    """Show the stage cache's size, or prune it."""
    from uvcg.harness.run import cache as stages

    if prune is not None:
        print(f"Removed {stages.prune(int(prune * 1e9))} entries.")
    sizes = [status.st_size for status in stages.entries().values()]
    print(f"{stages.stages_folder()}: {len(sizes)} entries, {sum(sizes) / 1e9:.3f} GB")
