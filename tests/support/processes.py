import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager
from multiprocessing import forkserver
from pathlib import Path

import psutil

from uvcg.harness.run.isolation import PRELOADED


@contextmanager
def command(*arguments, killed_at=0):
    """Run `uvcg` as a process of its own, whose standard error goes to the file `stderr`.

    It and its workers come from the tests' fork server, which spares them the imports.

    Args:
        killed_at: Above 0, it gets SIGKILL just before it starts or publishes its n-th file.
    """
    forkserver.set_forkserver_preload(PRELOADED)
    forkserver.ensure_running()
    details = arguments, dict(os.environ), forkserver._forkserver._forkserver_address, killed_at
    process = multiprocessing.get_context("forkserver").Process(target=_main, args=details)
    process.start()
    try:
        yield process
        process.join(180)
    finally:
        process.kill()
        process.join()


def _main(arguments, environment, server, killed_at):
    from uvcg.harness.cli.main import main

    def count(event, details):
        nonlocal killed_at
        if event in ("open", "os.rename") and str(details[0]).endswith(".partial"):
            killed_at -= 1
            if not killed_at:
                os.kill(os.getpid(), signal.SIGKILL)

    forkserver._forkserver._forkserver_address = server
    forkserver.ensure_running = forkserver._forkserver.ensure_running = lambda: None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["uvcg", *map(str, arguments)]
    sys.addaudithook(count)
    with Path("stderr").open("w") as file:
        os.dup2(file.fileno(), 2)
    main()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
