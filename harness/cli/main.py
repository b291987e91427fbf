"""The command's entry point, and its exit statuses."""

import sys
from collections.abc import Callable
from functools import wraps
from io import TextIOWrapper
from typing import Annotated, Any, NoReturn, cast

import typer

from uvcg.harness.cli import (
    clips,
    comparing,
    fetching,
    listing,
    publishing,
    reporting,
    running,
    storage,
)
from uvcg.harness.util.errors import ContractError, InputError, is_disk_full, refusing_exit

app = typer.Typer(
    help="Benchmark defences of video against diffusion editing, or protect a clip of your own.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"uvcg {version('uvcg')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Print the version.")


@app.callback()
def _options(_version: Annotated[bool, _VERSION] = False) -> None:
    pass


def _add(command: Callable[..., None], name: str | None = None) -> None:
    """Add a command, which a method cannot end by calling `sys.exit`."""

    @wraps(command)
    def guarded(**arguments: Any) -> None:
        with refusing_exit():
            command(**arguments)

    app.command(name)(guarded)


_add(running.run)
_add(running.status)
_add(clips.protect)
_add(clips.score)
_add(reporting.report)
_add(comparing.compare)
app.add_typer(reporting.study, name="study")
_add(listing.list_methods, "list")
_add(listing.check)
_add(publishing.submit)
_add(publishing.verify)
_add(publishing.reproduce)
_add(fetching.fetch)
_add(fetching.davis)
_add(storage.cache)


def main() -> None:
    """Run the command, which exits with 1 if its work failed and with 2 on bad input."""
    # Tables hold ε and ×, which a cluster's ASCII or Latin-1 locale cannot encode.
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        app()
    except InputError as error:
        _stop(2, str(error))
    except ContractError as error:
        _stop(1, str(error))
    except OSError as error:
        if is_disk_full(error):
            _stop(1, "the disk is full. Finished work is kept: free some space and repeat this")
        if error.filename is None:
            raise
        _stop(2, f"{error.filename}: {error.strerror}; check the path and its permissions")


def _stop(status: int, message: str) -> NoReturn:
    printable = "".join(char if char.isprintable() else " " for char in message)
    print(f"error: {printable}", file=sys.stderr)
    sys.exit(status)
