"""Runs suites as pytest-benchmark cases, and gates them against saved runs.

Each clip and protector is a case, which is always timed afresh.
"""

import json
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, Self

import pytest
from pytest_benchmark.utils import PercentageRegressionCheck
from rich.console import Console

from uvcg.harness.api import execute, opened, plan_here, problems, time_afresh
from uvcg.harness.cli import TOLERANCES
from uvcg.harness.cli.pytest_plugin import REPORT, add_section
from uvcg.harness.models.device import describe_device, require_usable_gpu
from uvcg.harness.report.compare import Comparison, Tolerances, choose_baseline
from uvcg.harness.report.exports import print_leaderboard
from uvcg.harness.store.records import Record
from uvcg.harness.store.results import SavedRun, load_results
from uvcg.harness.suite.cells import Protection, plan_cells
from uvcg.harness.suite.load import load_suite, parse_settings
from uvcg.harness.suite.schema import Suite
from uvcg.harness.util.errors import ContractError, IncompatibleError, InputError, is_disk_full
from uvcg.harness.util.files import digest
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.progress import ProgressBar

_reported_seconds: list[float] = []


def protection_clock() -> float:
    """A timer for pytest-benchmark that moves only by what protections are reported to take.

    They run in a fresh process, whose start-up and model loading a real clock would count.
    """
    return sum(_reported_seconds)


def requested_benches(config: pytest.Config) -> list["Bench"]:
    """Plan the suites that the command line asks for."""
    names, added, assignments = map(config.getoption, ("suite", "protector", "set"))
    if not names and (added or assignments):
        names = ["quick"]
        note = "The suite budget was left out: --set and --protector would change its workload.\n"
        config.stash[REPORT].sections.append(("add --suite budget to run it", note))
    try:
        require_usable_gpu()
        settings = parse_settings(assignments)
        suites = [load_suite(name, added, settings) for name in names or ["quick", "budget"]]
        return [Bench(suite, config) for suite in suites]
    except InputError as error:
        raise pytest.Collector.CollectError(f"error: {error}") from None


class Bench:
    """One suite under pytest. It scores its cases after timing them all, to disturb no timing."""

    def __init__(self, suite: Suite, config: pytest.Config) -> None:
        self._suite, self._config = suite, config
        # `make bench` stays small on a GPU: a budget's whole workload must be asked for by name.
        is_named = bool(config.getoption("suite"))
        self._all_cells = plan_here(suite) if is_named else plan_cells(suite, whole_workload=False)
        self._cells = grouped(self._all_cells, lambda cell: cell.protection)
        self._unscored: list[Protection] = []
        """The cases that have run, whether or not they could be timed."""
        self._extra_info: dict[Protection, dict[str, Any]] = {}
        """What pytest-benchmark will save with each case that was timed."""
        self._out = Path(config.getoption("out")) / suite.name
        self._console = Console(stderr=True, force_terminal=False, soft_wrap=True, markup=False)

    def cases(self) -> dict[str, Protection]:
        """Give the cases by id. Ids stay stable: they hold parameters only where names clash."""
        jobs = [job for job in self._cells if not job.is_second_seed]
        clashes = Counter((job.footage, job.protector.info.name) for job in jobs)
        cases = {}
        for job in jobs:
            protector = job.protector.info.name
            if clashes[job.footage, protector] > 1:
                settings = digest(job.protector.info.name, job.protector.info.parameters)
                protector = f"{job.protector}-{settings[:4]}-e{job.epsilon}-s{job.seed}"
            cases[f"{self._suite.name}-{job.footage.info.name}-{protector}"] = job
        return cases

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Hold the suite's result folder while its cases run."""
        with self._uncaptured():
            self._console.print(f"\nRunning {self._suite.name} on {describe_device()}.")
        with opened(self._suite, self._all_cells, self._out, self._console, True) as self._folder:
            yield self
            found = self._score()  # In case the session stopped before the suite's last case.
        _fail_on(found)

    def time(self, job: Protection, benchmark: Any) -> None:
        """Time one case in a fresh process."""
        self._unscored.append(job)
        if job.protector.skip_reason:
            pytest.skip(job.protector.skip_reason)
        rounds = self._config.getoption("rounds")
        try:
            with self._working(), ProgressBar(self._console, 1) as bar:
                on_progress = partial(bar.update, description=str(job))
                costs = time_afresh(self._cells[job], self._folder, on_progress, rounds)
        except IncompatibleError as error:
            pytest.skip(str(error))
        except ContractError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        benchmark.group = self._suite.name
        benchmark.params = None  # They would be saved as text, with this machine's paths in it.
        # A case with no rounds would be saved without its scores.
        timings = [cost.protect_seconds for cost in costs] or [0]
        remaining = cycle(timings)  # --benchmark-cprofile makes one call more.
        benchmark.pedantic(lambda: _reported_seconds.append(next(remaining)), rounds=len(timings))
        benchmark.extra_info.update(costs[0].model_dump() if costs else {}, records=[])
        self._extra_info[job] = benchmark.extra_info

    def finish(self) -> None:
        """Score the cases that have run, and fail if one cannot be scored or breaks the budget."""
        _fail_on(self._score())

    def _score(self) -> list[str]:
        """Score the cases that have run, and return their failures and broken budgets."""
        if not self._unscored:
            return []
        jobs = [*self._unscored, *(job for job in self._cells if job.is_second_seed)]
        self._unscored = []
        with self._working():
            execute([c for job in jobs for c in self._cells[job]], self._folder, self._console)
        records = {job: self._keep_records(job) for job in jobs}

        def show(console: Console) -> None:
            print_leaderboard(load_results(self._out), console)
            console.out(f"Saved to {self._out}", highlight=False)

        add_section(self._config, "leaderboard", show)
        # A case that could not be timed has failed already.
        unreported = (job for job in jobs if job in self._extra_info or job.is_second_seed)
        return problems([record for job in unreported for record in records[job]])

    def _keep_records(self, job: Protection) -> list[Record]:
        """Hand a protection's records to the gates and to the file that pytest-benchmark saves."""
        records = list(filter(None, (self._folder.read(cell.id) for cell in self._cells[job])))
        stored = [json.loads(record.model_dump_json(exclude={"previews"})) for record in records]
        report = self._config.stash[REPORT]
        report.records += records
        if extra_info := self._extra_info.get(job):
            extra_info.update(stored[0]["cost"] or {}, records=stored, scores=stored[0]["scores"])
        else:
            report.untimed_records += stored
        return records

    def _uncaptured(self) -> Any:
        capture = self._config.pluginmanager.getplugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Show progress, and end the session on Ctrl-C or a full disk with nothing more scored."""
        try:
            with self._uncaptured():
                yield
        except KeyboardInterrupt:
            self._unscored = []
            raise
        except OSError as error:
            if not is_disk_full(error):
                raise
            self._unscored = []
            pytest.exit("the disk is full; finished work is kept", returncode=1)


def _fail_on(found: list[str]) -> None:
    if found:
        pytest.fail("\n".join(found), pytrace=False)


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
