"""The command's entry point, and its exit statuses."""

import sys
from collections.abc import Callable
from functools import wraps
from io import TextIOWrapper
from typing import Annotated, Any, NoReturn, cast

import typer

from uvcg.harness.cli import clips, result_commands, suite_commands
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
            try:
                command(**arguments)
            except SystemExit as request:
                # rich exits when a pipe's reader has gone, as `head` does.
                if isinstance(request.__context__, BrokenPipeError):
                    raise typer.Exit(1) from None
                raise

    app.command(name)(guarded)


_add(suite_commands.run)
_add(suite_commands.status)
_add(clips.protect)
_add(clips.score)
_add(result_commands.report)
_add(result_commands.compare)
app.add_typer(result_commands.study, name="study")
_add(suite_commands.list_methods, "list")
_add(suite_commands.check)
_add(result_commands.submit)
_add(result_commands.verify)
_add(result_commands.reproduce)
_add(suite_commands.fetch)
_add(suite_commands.davis)
_add(suite_commands.cache)


def main() -> None:
    """Run the command, which exits with 1 if its work failed and with 2 on bad input."""
    # Tables hold ε and ×, which a cluster's ASCII or Latin-1 locale cannot encode.
    # Line buffering shows a closed pipe to the command, rather than to Python as it shuts down.
    stdout = cast(TextIOWrapper, sys.stdout)
    stdout.reconfigure(encoding="utf-8", errors=stdout.errors, line_buffering=True)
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
