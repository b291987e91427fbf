"""The options and the closing report of `pytest suites/`.

Every pytest run in the checkout loads this module, so it imports the harness only on demand.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pytest
from rich.console import Console

if TYPE_CHECKING:
    from uvcg.harness.store.records import Record


@dataclass
class SessionReport:
    """What a session's suites have produced."""

    records: list["Record"] = field(default_factory=list)
    untimed_records: list[dict[str, Any]] = field(default_factory=list)
    """As JSON, those that no saved case holds: of failed and skipped cases, and the second seed."""
    sections: list[tuple[str, str]] = field(default_factory=list)
    """Titles and texts, to be printed when the session ends."""


REPORT = pytest.StashKey[SessionReport]()


def add_section(config: pytest.Config, title: str, show: Callable[[Console], None]) -> None:
    """Keep what `show` prints, for the end of the session."""
    text = io.StringIO()
    show(Console(file=text, width=config.get_terminal_writer().fullwidth))
    config.stash[REPORT].sections.append((title, text.getvalue()))


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    """Add the options that choose and change a suite."""
    # pytest-benchmark demands a name after --benchmark-save; this makes the name optional.
    pluginmanager.import_plugin("benchmark", consider_entry_points=True)
    for option in parser.getgroup("benchmark").options:
        if "--benchmark-save" in option.names():
            option.attrs().update(nargs="?", const="run")

    group = parser.getgroup("uvcg")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    group.addoption("--suite", help="A built-in name or a TOML file [quick, budget].", **repeated)
    group.addoption("--protector", help="Add a protector: a name, or file.py:Class.", **repeated)
    group.addoption("--set", metavar="KEY=VALUE", help="Change a setting.", **repeated)
    group.addoption("--out", default="runs", help="Each suite's results go in a folder under this.")
    group.addoption(
        "--rounds", type=int, default=1, help="Time each case this often, and keep the fastest."
    )
    group.addoption(
        "--no-strict", action="store_true", help="Pass if time or memory could not be compared."
    )


def pytest_configure(config: pytest.Config) -> None:
    """Refuse options that cannot work, and set up the gates if a comparison is asked for."""
    config.stash[REPORT] = SessionReport()
    if config.getoption("rounds") < 1:
        raise pytest.UsageError("--rounds is out of range: give 1 or more")
    saves = any(config.getoption(f"benchmark_{way}") for way in ("save", "autosave", "json"))
    compares = config.getoption("benchmark_compare") or config.getoption("benchmark_compare_fail")
    if (saves or compares) and any(config.getoption(name, None) for name in ("numprocesses", "tx")):
        raise pytest.UsageError(
            "pytest-benchmark compares and saves nothing under pytest-xdist: drop -n, or use "
            "`uvcg run SUITE --workers N`"
        )
    if compares and not config.getoption("collectonly"):
        from uvcg.harness.cli.pytest_cases import SessionGates

        config.pluginmanager.register(SessionGates(config))


def pytest_benchmark_update_machine_info(machine_info: dict[str, Any]) -> None:
    """Saved files get published, so they must not name the machine."""
    machine_info["node"] = ""


def pytest_benchmark_update_json(config: pytest.Config, output_json: dict[str, Any]) -> None:
    """pytest-benchmark saves only the cases that it timed, which would hide a crash."""
    output_json["untimed_records"] = config.stash[REPORT].untimed_records


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Print the leaderboards and the gates."""
    for title, text in terminalreporter.config.stash[REPORT].sections:
        terminalreporter.section(title)
        terminalreporter.write(text)
