"""Calls made in a child process, which starts with nothing of its parent's memory.

What a method loads, leaks or breaks there ends with the process.
"""

import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle
import psutil
import torch

from uvcg.harness.models.device import device
from uvcg.harness.util.errors import (
    ContractError,
    ProcessLostError,
    describe_death,
    explained,
    isolation_is_wanted,
)

Result = TypeVar("Result")

PRELOADED = ["uvcg.harness.run.pipeline", "diffusers.models.autoencoders"]
"""The same for every child, so that no protector's peak memory depends on the rest of the suite."""

# The fork server's socket lies in the temporary folder, and a socket's path is at most 107 bytes.
_LONGEST_TEMPORARY_FOLDER = 70

_parent: Connection | None = None


@dataclass(frozen=True)
class Placement:
    """The part of the machine that a process may use. By default, all that its parent may."""

    gpu: str | None = None
    cores: tuple[int, ...] = ()
    is_shared: bool = False
    """Other processes of this run use the same device."""


class ChildProcess:
    """Makes one call at a time. Functions, arguments and results travel by cloudpickle."""

    def __init__(self, placement: Placement) -> None:
        # Owned by the parent, since a killed child would leave users' frames lying in it.
        self._scratch = tempfile.TemporaryDirectory(prefix="uvcg-", ignore_cleanup_errors=True)
        environment = dict(os.environ, TMPDIR=self._scratch.name)
        if placement.gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = placement.gpu
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = _start(theirs, environment, placement.cores, torch.get_num_threads())
        self.result: Any = None
        """What the latest call returned."""

    def submit(self, call: Callable[[], object]) -> None:
        """Begin a call, which `poll` then follows."""
        with suppress(ConnectionError):  # The child is dead, and `poll` will say why.
            self._connection.send_bytes(cloudpickle.dumps(call))

    def poll(self, on_notice: Callable[[Any], None] = lambda _: None) -> bool:
        """Pass on what the call has sent with `notify`, and say whether it has returned.

        Raises:
            ProcessLostError: if the process died. What the call raised is raised here too.
        """
        was_alive = self.is_alive()
        while self._connection.poll():
            try:
                kind, content = self._connection.recv()
            except (EOFError, OSError):
                was_alive = False
                break
            if kind == "raised":
                raise content
            if kind == "returned":
                self.result = content
                return True
            on_notice(content)
        if was_alive:
            return False
        self._process.join()
        raise ProcessLostError(f"its worker died: {describe_death(self._process.exitcode or 0)}")

    def is_alive(self) -> bool:
        """Whether the process still runs."""
        return bool(self._process.is_alive())

    def close(self) -> None:
        """End the process at once, with any programs that it started."""
        if self.is_alive():
            _kill_with_descendants(self._process.pid)
        self._process.join()
        self._connection.close()
        self._scratch.cleanup()

    @staticmethod
    def wait_for_any(children: Iterable["ChildProcess"], seconds: float | None = None) -> None:
        """Wait until one of them has something for `poll`, or for so many seconds."""
        wait([end for c in children for end in (c._connection, c._process.sentinel)], seconds)


def can_isolate() -> bool:
    """Whether methods are to run in child processes. A pool's daemon may not have any."""
    return isolation_is_wanted() and not multiprocessing.current_process().daemon


def call_isolated(call: Callable[[], Result]) -> Result:
    """Make a call in a fresh process, and wait for its result."""
    with closing(ChildProcess(Placement())) as child:
        child.submit(call)
        while not child.poll():
            ChildProcess.wait_for_any([child])
        result: Result = child.result
        return result


def notify(notice: object) -> None:
    """From within a call, send something to the parent's `poll`."""
    assert _parent is not None, "only a child process has a parent to notify"
    _parent.send(("notice", notice))


@contextmanager
def sent_by_value(objects: Iterable[object]) -> Iterator[None]:
    """Send these objects' classes as they are loaded, which their files may no longer be."""
    names = {
        type(each).__module__ for each in objects
    } - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[n] for n in names if n in sys.modules and not n.startswith("uvcg.")]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def can_send(value: object) -> bool:
    """Whether a child process can be given this. It cannot if it holds a lock, for instance."""
    try:
        return call_isolated(partial(isinstance, value, object))
    except (ContractError, pickle.PicklingError, TypeError, ValueError, RuntimeError):
        return False


def _start(*arguments: object) -> BaseProcess:
    """Start `_serve`: where it is safe, by forking a server that has paid for the imports once.

    CUDA and Metal do not survive a fork, and merely importing diffusers may start them.
    """
    has_room = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
    process: BaseProcess
    with _main_module_hidden():
        if sys.platform == "linux" and device().type == "cpu" and has_room:
            forkserver.set_forkserver_preload(PRELOADED)
            with _launching_python():
                forkserver.ensure_running()
            process = multiprocessing.get_context("forkserver").Process(
                None, _serve, args=arguments
            )
            process.start()
        else:
            process = multiprocessing.get_context("spawn").Process(None, _serve, args=arguments)
            with _launching_python():
                process.start()
    return process


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Otherwise the child runs the user's script again, and with it the call to `uvcg.run`."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextmanager
def _launching_python() -> Iterator[None]:
    """Have a new interpreter import from where this one does, and not answer Ctrl-C meanwhile."""
    search = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with ExitStack() as restore:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # Starting it would unblock the signal again.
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
    global _parent
    _parent = parent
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
            for stream in (sys.stdout, sys.stderr):  # The process may be ended at any time now.
                stream.flush()
            parent.send(outcome)


def _die_with_parent(scratch: str) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(scratch, ignore_errors=True)
        _kill_with_descendants(os.getpid())


def _kill_with_descendants(pid: int | None) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        family = [process, *process.children(recursive=True)]
        # It goes first, lest it record the others' deaths as failures, unless it does the killing.
        for member in reversed(family) if pid == os.getpid() else family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
