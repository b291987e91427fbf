"""Watching a command from a parent process, so that even a crash ends with a reason."""

import atexit
import os
import select
import signal
import socket
import sys
import threading
import time

import typer

from uvcg.harness.util.errors import ContractError, describe_death, isolation_is_wanted


def supervise() -> None:
    """Fork. The child returns to do the command's work, and the parent reports how it ended."""
    # A process in which PyTorch may have started its threads cannot be forked safely.
    if "torch" in sys.modules or not hasattr(os, "fork") or not isolation_is_wanted():
        return
    parents_end, childs_end = socket.socketpair()
    if child := os.fork():
        childs_end.close()
        raise typer.Exit(_wait_for(child, parents_end))
    parents_end.close()
    atexit.register(childs_end.send, b"finished")
    threading.Thread(target=_die_with_parent, args=(childs_end,), daemon=True).start()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _interrupt_once_for_each_ctrl_c()


def _wait_for(child: int, channel: socket.socket) -> int:
    passed_on = set()

    def pass_on(number: int, _: object) -> None:
        passed_on.add(number)
        os.kill(child, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, pass_on)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if -status in passed_on:
        return 128 - status
    if status < 0 or not select.select([channel], [], [], 0)[0] or not channel.recv(1):
        raise ContractError(f"the method's process died: {describe_death(status)}")
    return status


def _die_with_parent(channel: socket.socket) -> None:
    channel.recv(1)
    os._exit(1)


def _interrupt_once_for_each_ctrl_c() -> None:
    """A terminal signals both processes, and the parent's copy would interrupt the clean-up."""
    latest = float("-inf")

    def interrupt(*_: object) -> None:
        nonlocal latest
        previous, latest = latest, time.monotonic()
        if latest - previous > 1:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
