"""Finds the run to compare against, where a folder keeps several."""

from collections.abc import Sequence
from pathlib import Path

from uvcg.harness.store.records import Hardware, Record
from uvcg.harness.store.results import SavedRun, load_results


def read_baselines(path: Path) -> list[SavedRun]:
    """The runs in a result folder, a saved benchmark file, or a folder of either."""
    inner = [] if (path / "records").is_dir() else sorted(path.glob("*/records"))
    runs = []
    for place in [records.parent for records in inner] or [path]:
        results = load_results(place)
        runs += results.history or [SavedRun(str(place), results.records)]
    return runs


def choose_baseline(runs: Sequence[SavedRun], new: Sequence[Record]) -> SavedRun:
    """The latest of the runs that can be compared best with the new one.

    That is a run other than the new one itself, with a suite in common, on the same hardware.
    """
    suites, hardware = {record.suite for record in new}, _hardware(new)

    def merit(run: SavedRun) -> tuple[bool, bool, bool, str, str]:
        return (
            run.records != new,
            any(record.suite in suites for record in run.records),
            not hardware.isdisjoint(_hardware(run.records)),
            run.finished,
            run.name,
        )

    return max(runs, key=merit)


def _hardware(records: Sequence[Record]) -> set[Hardware]:
    return {record.cost.hardware for record in records if record.cost}
