"""The one way to run a function in another process: `call_isolated`, or a `ChildProcess`.

A child starts with none of its parent's memory. What a method loads, leaks or starts there ends
with the child, and what it prints goes to standard error.
"""

import gc
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, Self, TypeVar, cast

import cloudpickle
import psutil
import torch

from uvcg.harness.models.device import device
from uvcg.harness.util.errors import InputError, ProcessLostError, explained

Result = TypeVar("Result")

PRELOADED = ["uvcg.harness.run.tasks", "diffusers.models.autoencoders"]
"""The modules that every forked child starts with, so that all peaks of memory count them alike."""

# The fork server's socket lies in the temporary folder, and a socket's path is at most 107 bytes.
_LONGEST_TEMPORARY_FOLDER = 70

_SECONDS_BETWEEN_CHECKS = 0.25

_parent: Connection | None = None


@dataclass(frozen=True)
class Placement:
    """The part of the machine that a process may use. By default, all that its parent may."""

    gpu: str | None = None
    cores: tuple[int, ...] = ()
    shares_device: bool = False
    """Other processes of this run use the same device."""


class ChildProcess:
    """A process that makes one call at a time.

    Functions, arguments and results travel by cloudpickle.
    """

    def __init__(self, placement: Placement) -> None:
        # Owned by the parent, since a killed child would leave users' frames lying in it.
        self._scratch = tempfile.TemporaryDirectory(prefix="uvcg-", ignore_cleanup_errors=True)
        environment = dict(os.environ, TMPDIR=self._scratch.name)
        if placement.gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = placement.gpu
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = _start(theirs, environment, placement.cores, torch.get_num_threads())

    def calling(
        self,
        call: Callable[[], Result],
        on_notice: Callable[[Any], None],
        on_wait: Callable[[], None] = lambda: None,
    ) -> Generator[Self, None, Result]:
        """Make a call, and yield this child whenever the caller should `wait_for_any`.

        `on_notice` gets what the call sends with `notify`, and `on_wait` may raise to give up.

        Raises:
            ProcessLostError: if the process died. What the call raised is raised here too.
        """
        with suppress(ConnectionError):  # The child is dead, and its exit code will say why.
            self._connection.send_bytes(cloudpickle.dumps(call))
        while self.is_alive() or self._connection.poll():
            if not self._connection.poll():
                on_wait()
                yield self
                continue
            try:
                kind, content = self._connection.recv()
            except (EOFError, OSError):
                break
            if kind == "raised":
                raise content
            if kind == "returned":
                return cast(Result, content)
            on_notice(content)
        self._process.join()
        raise ProcessLostError(f"its worker died: {_describe_death(self._process.exitcode or 0)}")

    def is_alive(self) -> bool:
        """Whether the process still runs."""
        return bool(self._process.is_alive())

    def close(self) -> None:
        """End the process at once, with any programs that it started."""
        assert self._process.pid is not None
        _kill_with_programs(self._process.pid, self.is_alive())
        self._process.join()
        self._connection.close()
        self._scratch.cleanup()

    @staticmethod
    def wait_for_any(children: Iterable["ChildProcess"]) -> None:
        """Wait until one of the children has something to say, but no longer than a moment."""
        ends = [end for child in children for end in (child._connection, child._process.sentinel)]
        wait(ends, _SECONDS_BETWEEN_CHECKS)


def can_isolate() -> bool:
    """False for a debugger's `UVCG_ISOLATE=0`, and in a pool's daemon, which may have no child."""
    return os.environ.get("UVCG_ISOLATE") != "0" and not multiprocessing.current_process().daemon


def is_isolated() -> bool:
    """Whether this process is a `ChildProcess`."""
    return _parent is not None


def call_isolated(
    call: Callable[[], Result], on_notice: Callable[[Any], None] = lambda _: None
) -> Result:
    """Make a call in a fresh process, and wait for its result. `on_notice` gets its notices."""
    with closing(ChildProcess(Placement())) as child:
        waits = child.calling(call, on_notice)
        try:
            while True:
                ChildProcess.wait_for_any([next(waits)])
        except StopIteration as end:
            return cast(Result, end.value)


def notify(notice: object) -> None:
    """From within a call, send something to the parent's `on_notice`."""
    assert _parent is not None, "only a child process has a parent to notify"
    _parent.send(("notice", notice))


@contextmanager
def sent_by_value(objects: Sequence[object]) -> Iterator[None]:
    """Send these objects' classes to children as they are in memory, since their files may differ.

    Raises:
        InputError: if an object cannot be pickled, because it uses a lock for instance.
    """
    names = {type(each).__module__ for each in objects}
    names -= cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as restore:
        for name in names:
            if name in sys.modules and not name.startswith("uvcg."):
                cloudpickle.register_pickle_by_value(module := sys.modules[name])
                restore.callback(cloudpickle.unregister_pickle_by_value, module)
        for each in objects:
            # Pydantic keeps the local variables of a function that defines a class. They would be
            # sent too, and count towards the child's memory.
            for base in type(each).__mro__:
                if vars(base).get("__pydantic_parent_namespace__"):
                    base.__pydantic_parent_namespace__ = None  # type: ignore[attr-defined]
            try:
                cloudpickle.dumps(each)
            except Exception as error:  # Each kind of object refuses in its own way.
                raise InputError(
                    f"{type(each).__name__} cannot be sent to another process ({error}): "
                    "name it as file.py:Class"
                ) from error
        yield


def _start(*arguments: object) -> BaseProcess:
    """Start `_serve`: where it is safe, by forking a server that has paid for the imports once.

    CUDA and Metal do not survive a fork, and merely importing diffusers may start them.
    """
    has_room = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
    forks = sys.platform == "linux" and device().type == "cpu" and has_room
    context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
    process: BaseProcess = context.Process(target=_serve, args=arguments)
    # The user's script is hidden, since the new process would otherwise run it again.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        if forks:
            forkserver.set_forkserver_preload(PRELOADED)
            with _launching_python():
                forkserver.ensure_running()
        with nullcontext() if forks else _launching_python():
            process.start()
    finally:
        sys.modules["__main__"] = main
    return process


@contextmanager
def _launching_python() -> Iterator[None]:
    """Have a new interpreter import from where this one does, and not answer Ctrl-C meanwhile."""
    search = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    resource_tracker.ensure_running()  # Starting it would unblock the signal again.
    with ExitStack() as restore:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        restore.callback(os.environ.update, {k: os.environ[k] for k in search if k in os.environ})
        for name, value in search.items():
            os.environ[name] = value
            restore.callback(os.environ.pop, name)
        yield


def _serve(
    parent: Connection, environment: dict[str, str], cores: tuple[int, ...], threads: int
) -> None:
    """Run in the child: set the process up, and make the parent's calls until it hangs up."""
    global _parent
    _parent = parent
    gc.freeze()  # A collection would copy every page of the libraries that it was forked with.
    os.setsid()  # The session finds the programs that it started, even after it has crashed.
    os.dup2(2, 1)  # Standard output is the parent's, for tables and JSON.
    sys.stdout = sys.stderr
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C for everyone.
    scratch = tempfile.tempdir = environment["TMPDIR"]
    threading.Thread(target=_die_with_parent, args=(scratch,), daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    torch.set_num_threads(min(threads, len(cores) or threads))
    with suppress(EOFError, ConnectionError):
        while call := parent.recv_bytes():
            try:
                outcome = "returned", cloudpickle.loads(call)()
            except BaseException as error:
                outcome = "raised", explained(error)
            sys.stderr.flush()  # The process may be ended at any time now.
            parent.send(outcome)


def _die_with_parent(scratch: str) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(scratch, ignore_errors=True)
        _kill_with_programs(os.getpid(), is_alive=True)


def _kill_with_programs(pid: int, is_alive: bool) -> None:
    """Kill a child process, its descendants, and the orphans that remain in its session."""
    family = []
    if is_alive:
        with suppress(psutil.NoSuchProcess):
            family = [process := psutil.Process(pid), *process.children(recursive=True)]
    for other in psutil.pids():
        with suppress(OSError, psutil.NoSuchProcess):
            if other and os.getsid(other) == pid:
                family.append(psutil.Process(other))
    # The child dies first, or it would record its programs' deaths as failed cells. If the child
    # is doing the killing, it has to die last.
    for member in sorted(family, key=lambda member: member.pid == os.getpid()):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            member.kill()


def _describe_death(exit_code: int) -> str:
    """Say how a process ended. A negative `exit_code` is the signal that killed it."""
    if exit_code >= 0:
        return f"it exited with status {exit_code} before its work was done"
    if -exit_code == signal.SIGKILL:
        return "it was killed, as happens when memory runs out"
    return f"it crashed ({signal.strsignal(-exit_code)})"
