"""How often the gate of .github/workflows/ci.yml fails unchanged code, or misses a slowdown.

    python benchmarks/false_alarms.py [--trials 10]

Each trial times the `gate` suite twice, as that workflow does: once unchanged, and once with four
steps for three, which is about 30% more work. The unchanged run is compared with the last trial's,
and must pass every gate. The slowed run is compared with the unchanged one, and counts as caught
only if the gate on time breaks.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[1]
TIMING = "--rounds 12"
GATE = "--time-tolerance 0.15 --time-floor 0.05"
SLOWDOWN = "--set uvcg.steps=4"


class Result(NamedTuple):
    """What one comparison said."""

    passed: bool
    is_slower: bool
    change: float
    """In time, as a share of the old run's."""


def time_suite(saved: Path, options: str = "") -> Path:
    """Run the suite in a new process, and return the file that it saved."""
    command = [sys.executable, "-m", "pytest", "suites/", "--suite=gate"]
    command += [f"--benchmark-json={saved}", f"--out={saved.with_suffix('')}"]
    log = saved.with_suffix(".log")
    with log.open("w") as output:
        run = subprocess.run(
            [*command, *TIMING.split(), *options.split()],
            cwd=REPOSITORY,
            env=os.environ | {"OMP_NUM_THREADS": "1", "UVCG_CACHE": str(saved.parent / "cache")},
            stdout=output,
            stderr=output,
        )
    if run.returncode:
        sys.exit(log.read_text())
    return saved


def compare(old: Path, new: Path) -> Result:
    """Put two saved files through the gate."""
    uvcg = Path(sys.executable).with_name("uvcg")
    run = subprocess.run(
        [uvcg, "compare", old, new, "--json", *GATE.split()], stdout=subprocess.PIPE
    )
    (subject,) = json.loads(run.stdout)["subjects"]
    (time,) = (finding for finding in subject["findings"] if finding["topic"] == "time")
    return Result(run.returncode == 0, time["outcome"] == "WORSE", time["new"] / time["old"] - 1)


def main() -> None:
    """Print each trial and the totals, and exit with 1 after any false alarm or miss."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    trials = parser.parse_args().trials
    alarms = caught = 0
    with tempfile.TemporaryDirectory() as scratch:
        previous = time_suite(Path(scratch, "first.json"))
        for trial in range(1, trials + 1):
            current = time_suite(Path(scratch, f"unchanged-{trial}.json"))
            slow = time_suite(Path(scratch, f"slowed-{trial}.json"), SLOWDOWN)
            unchanged, slowed = compare(previous, current), compare(current, slow)
            alarms += not unchanged.passed
            caught += slowed.is_slower
            print(
                f"{trial:2}: unchanged {unchanged.change:+6.1%} "
                f"{'passed' if unchanged.passed else 'FALSE ALARM'}, "
                f"slowed {slowed.change:+6.1%} {'caught' if slowed.is_slower else 'MISSED'}",
                flush=True,
            )
            previous = current
    print(f"False alarms: {alarms} of {trials}. Slowdowns caught: {caught} of {trials}.")
    sys.exit(alarms > 0 or caught < trials)


if __name__ == "__main__":
    main()
