"""The gates of `uvcg compare`, behind `--benchmark-compare` and `--benchmark-compare-fail`."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from pytest_benchmark.utils import PercentageRegressionCheck

from uvcg.harness.cli.options import TOLERANCES
from uvcg.harness.cli.pytest_plugin import REPORT, add_section
from uvcg.harness.report.compare import Comparison, Tolerances, choose_baseline
from uvcg.harness.store.results import SavedRun, load_results
from uvcg.harness.util.errors import InputError

_ALL_SAVED_RUNS = "*/[0-9][0-9][0-9][0-9]_"
_SPREADS = ("stddev", "iqr")
# A control takes milliseconds, which vary by multiples and would break any percentage.
_JITTER_SECONDS = 0.05


class SessionGates:
    """Replaces pytest-benchmark's comparison, which watches only time and ignores the hardware."""

    def __init__(self, config: pytest.Config) -> None:
        options = config.option
        named = isinstance(options.benchmark_compare, str)
        self._pattern = options.benchmark_compare if named else _ALL_SAVED_RUNS
        checks = options.benchmark_compare_fail or []
        self._may_fail = bool(checks)
        self._tolerances = [_tolerances(check) for check in checks if check.field not in _SPREADS]
        options.benchmark_compare = []
        options.benchmark_compare_fail = [check for check in checks if check.field in _SPREADS]
        self._saved: list[tuple[SavedRun, Path, Any]] = []

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Read the baselines now, so that a missing one does not waste a run."""
        storage = _benchmarks(session).storage
        try:
            for path, saved in storage.load(self._pattern):
                if any(case["extra_info"].get("records") for case in saved["benchmarks"]):
                    (run,) = load_results(storage.path / path).history
                    self._saved.append((run, path, saved["benchmarks"]))
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        if not self._saved:
            lack = f"{storage} has no such saved run; save this first run with --benchmark-save"
            if self._may_fail:
                raise pytest.UsageError(lack)
            session.config.stash[REPORT].sections.append(("gates", f"Not compared: {lack}.\n"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Compare once the last suite is scored."""
        result = yield
        if self._saved:
            self._compare(session)
        return result

    def _compare(self, session: pytest.Session) -> None:
        records = session.config.stash[REPORT].records
        baseline = choose_baseline([run for run, _, _ in self._saved], SavedRun("", records))
        _benchmarks(session).compared_mapping = {
            path: {case["fullname"]: case for case in cases}
            for run, path, cases in self._saved
            if run is baseline
        }
        strict = not session.config.getoption("no_strict")
        comparisons = [
            Comparison(baseline, records, tolerances, subset=True, strict=strict)
            for tolerances in self._tolerances or [Tolerances(**TOLERANCES)]
        ]
        comparison = min(comparisons, key=lambda each: each.passed)
        title = "gates" if self._may_fail else "gates (advisory without --benchmark-compare-fail)"
        add_section(session.config, title, comparison.print)
        if self._may_fail and not comparison.passed:
            session.testsfailed += 1


def _benchmarks(session: pytest.Session) -> Any:
    return session.config.pluginmanager.getplugin("pytest-benchmark")


def _tolerances(check: Any) -> Tolerances:
    """Give the default tolerances, with the limit on time from a check such as `min:20%`."""
    defaults = Tolerances(**TOLERANCES)
    if isinstance(check, PercentageRegressionCheck):
        return defaults._replace(time=check.threshold / 100, time_floor_seconds=_JITTER_SECONDS)
    return defaults._replace(time=0, time_floor_seconds=check.threshold)
