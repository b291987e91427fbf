"""The cases behind `pytest suites/`: `--suite NAME` picks the suite."""

from collections.abc import Iterator
from typing import Any

import pytest

from uvcg.harness.cli.pytest_cases import Bench, protection_clock, requested_benches
from uvcg.harness.suite.cells import Protection


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Make a case of each clip and protector."""
    cases = [
        pytest.param(bench, protection, id=name)
        for bench in requested_benches(metafunc.config)
        for name, protection in bench.cases().items()
    ]
    metafunc.parametrize(("bench", "protection"), cases, indirect=["bench"], scope="module")


@pytest.fixture(scope="module")
def bench(request: pytest.FixtureRequest) -> Iterator[Bench]:
    """The suite, with its result folder open."""
    with request.param.running() as running:
        yield running


@pytest.fixture(autouse=True)
def scoring(request: pytest.FixtureRequest, bench: Bench) -> Iterator[None]:
    """After a suite's last case, this scores them all and applies the suite's budget.

    If `bench` did so as it closed, pytest would blame a failure on the next suite's first case.
    """
    yield
    cases = [item for item in request.session.items if _bench_of(item) is bench]
    if request.node is cases[-1]:
        bench.finish()


def _bench_of(item: pytest.Item) -> object:
    return item.callspec.params.get("bench") if hasattr(item, "callspec") else None


@pytest.mark.benchmark(timer=protection_clock)
def test_protect(bench: Bench, protection: Protection, benchmark: Any) -> None:
    """Protect one clip."""
    bench.time(protection, benchmark)
