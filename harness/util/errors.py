"""The errors that users see as one line, and how a method's failure is explained."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(Exception):
    """Bad usage or input. The message names the cause and the remedy; commands exit with 2."""


class IncompatibleError(Exception):
    """A combination that cannot work, such as an editor and a model. Its cells are skipped."""


class ContractError(Exception):
    """A method returned something that it may not, such as frames over budget. Its cell fails."""


class ProcessLostError(ContractError):
    """The process that ran a method has died, or can do no more work."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a misspelling: the nearest known word, or else all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(word.lower(), choices, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices)}" if choices else "there is nothing to set"


def is_disk_full(error: BaseException) -> bool:
    """Whether the error is a lack of space, which would fail every other cell too."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def explained(error: BaseException) -> BaseException:
    """Convert any error to one of uvcg's, which can cross processes and be a cell's reason."""
    if isinstance(error, KeyboardInterrupt) or is_disk_full(error):
        return error
    for kind in (IncompatibleError, InputError, ProcessLostError, ContractError):
        if isinstance(error, kind):
            return kind(str(error))
    return ContractError(f"{type(error).__name__}: {error}")


@contextmanager
def refusing_exit() -> Iterator[None]:
    """Turn `sys.exit`, which a wrapped script is apt to call, into a `ContractError`."""
    try:
        yield
    except SystemExit as request:
        raise ContractError(f"a method called sys.exit({request.code!r})") from request
