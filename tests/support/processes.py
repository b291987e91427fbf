import os
import signal
import sys
import time


def die_at_file_operation(arguments, operation, folder, environment):
    """Run `uvcg`, and kill -9 this process just before it starts or publishes its n-th file."""
    from uvcg.harness.cli.main import main

    def count(event, details):
        nonlocal operation
        if event in ("open", "os.rename") and str(details[0]).endswith(".partial"):
            operation -= 1
            if not operation:
                os.kill(os.getpid(), signal.SIGKILL)

    os.chdir(folder)
    os.environ.update(environment)
    sys.argv = ["uvcg", *arguments]
    sys.addaudithook(count)
    main()


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
