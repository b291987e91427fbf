"""The literal `pytest suites/ ...` commands, and the regressions that they must catch."""

import json
import os
import runpy
import socket
import subprocess
import sys

import pytest

from support.workspace import REPOSITORY
from uvcg.harness.store.results import load_results


def pytest_suites(workspace, *arguments, suite="suite.toml", **environment):
    options = [
        *([f"--suite={workspace.path / suite}"] if suite else []),
        f"--out={workspace.path / 'runs'}",
        f"--benchmark-storage={workspace.path / 'saved'}",
    ]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *options, "suites/", *arguments],
        cwd=REPOSITORY,
        env={k: v for k, v in os.environ.items() if "XDIST" not in k} | environment,
        capture_output=True,
        text=True,
    )


def saved(workspace, name):
    (path,) = (workspace.path / "saved").rglob(f"*_{name}.json")
    return path


def test_saved_runs_catch_planted_regressions(workspace):
    workspace.edit_file("suite.toml", '"plugins.py:Drift"', '{name="plugins.py:Drift", pause=0.1}')
    first = pytest_suites(workspace, "-k", "mine-one", "--benchmark-save")
    assert first.returncode == 0, first.stdout
    assert "leaderboard" in first.stdout
    assert (workspace.path / "runs" / "mine" / "leaderboard.csv").exists()
    text = saved(workspace, "run").read_text()
    assert f'"{socket.gethostname()}"' not in text
    assert str(workspace.path) not in text
    cases = {case["name"]: case for case in json.loads(text, parse_constant=float)["benchmarks"]}
    assert sorted(cases) == ["test_protect[mine-one-Drift]", "test_protect[mine-one-noise]"]
    extra = cases["test_protect[mine-one-Drift]"]["extra_info"]
    assert extra["peak_memory_bytes"] > 0
    assert extra["gradient_evaluations"] == 4
    assert 0 < extra["scores"]["ssim"] < 1

    def compare(name, *arguments, **environment):
        options = ["-k", "one-Drift", f"--benchmark-save={name}", "--benchmark-compare=0001"]
        return pytest_suites(workspace, *options, *arguments, **environment)

    workspace.events()
    same = compare("same", "--rounds=2", "--benchmark-compare-fail=mean:2")
    assert same.returncode == 0, same.stdout
    assert "Passed. Compared: time, peak memory, gradient evaluations and strength" in same.stdout
    assert "Not compared: cells of noise in mine" in same.stdout
    assert len(workspace.events()) == 8, "each round protects every frame anew, and none edits"
    (case,) = json.loads(saved(workspace, "same").read_text())["benchmarks"]
    seconds = case["extra_info"]["records"][0]["cost"]["protect_seconds"]
    assert (case["stats"]["rounds"], case["stats"]["min"]) == (2, pytest.approx(seconds))

    slow = compare("slow", "--benchmark-compare-fail=mean:50%", PLANT_SECONDS="0.5")
    assert (slow.returncode, "Failed: 1 check broken (time)." in slow.stdout) == (1, True)
    heavy = compare("heavy", "--benchmark-compare-fail=mean:60", PLANT_BYTES="200000000")
    assert (heavy.returncode, "Failed: 1 check broken (peak memory)." in heavy.stdout) == (1, True)
    weak = compare("weak", "--set", "Drift.strength=0.2")
    assert weak.returncode == 0, "without --benchmark-compare-fail, the gates only report"
    assert "broken (strength)." in weak.stdout

    def worse(name, *options):
        files = saved(workspace, "run"), saved(workspace, name)
        status = workspace.uvcg("compare", *files, "--subset", "--json", *options)
        findings = [f for s in json.loads(workspace.stdout)["subjects"] for f in s["findings"]]
        return status, {finding["topic"] for finding in findings if finding["outcome"] == "WORSE"}

    assert worse("same") == (0, set())
    assert worse("slow") == (1, {"time"})
    assert worse("heavy", "--time-floor=60") == (1, {"peak memory"})
    assert worse("weak") == (1, {"strength"})


def test_a_gate_without_a_baseline_stops_before_the_run(workspace):
    result = pytest_suites(workspace, "--benchmark-compare", "--benchmark-compare-fail=min:20%")
    assert result.returncode == 4
    assert "has no such saved run" in result.stderr
    assert workspace.events() == []


def test_a_suite_that_options_leave_out_is_named(workspace):
    result = pytest_suites(workspace, "--set", "frames=1", "-k", "nothing", suite=None)
    assert "The suite budget was left out: --set and --protector" in result.stdout
    assert "The suite quick was left out: none of its cases ran." in result.stdout


def test_the_workflow_runs_the_gate_whose_false_alarms_were_measured():
    benchmark = runpy.run_path(REPOSITORY / "benchmarks" / "false_alarms.py")
    workflow = (REPOSITORY / ".github" / "workflows" / "ci.yml").read_text()
    assert f"gate.toml {benchmark['TIMING']} " in workflow
    assert f"{benchmark['GATE']}\n" in workflow


def test_a_failure_or_ctrl_c_keeps_the_finished_cases(workspace):
    faults = '{name="plugins.py:Faulty", fault={sweep=["loud", "interrupted"]}}'
    workspace.edit_file("suite.toml", '"plugins.py:Drift"', faults)
    result = pytest_suites(workspace, "--benchmark-save")
    assert result.returncode == 2
    assert "over budget by 2" in result.stdout, result.stdout
    (case,) = json.loads(saved(workspace, "run").read_text())["benchmarks"]
    assert case["name"] == "test_protect[mine-one-noise]"


def test_a_broken_budget_fails_its_own_suite_and_the_next_one_runs(workspace):
    tight = workspace.path / "tight.toml"
    tight.write_text('name="tight"\nextends="suite.toml"\nbudget={seconds=100, memory_bytes=1}')
    second = f"--suite={workspace.path / 'suite.toml'}"
    result = pytest_suites(workspace, second, "-k", "one-noise", suite="tight.toml")
    assert result.returncode == 1
    assert "noise on one peaked at" in result.stdout
    assert "ERROR at teardown of test_protect[tight-one-noise]" in result.stdout
    assert "2 passed" in result.stdout
    assert (workspace.path / "runs" / "tight" / "leaderboard.csv").exists()


def test_a_saved_run_holds_the_protections_that_failed(workspace):
    workspace.edit_file(
        "suite.toml", '"plugins.py:Drift"', '{name="plugins.py:Faulty", fault="loud"}'
    )
    result = pytest_suites(workspace, "-k", "mine-one", "--benchmark-save")
    assert "1 failed, 1 passed" in result.stdout
    assert "error" not in result.stdout.splitlines()[-1]
    records = load_results(saved(workspace, "run")).records
    statuses = {(record.protector.name, record.status) for record in records}
    assert statuses == {("noise", "ok"), ("Faulty", "failed")}


def test_xdist_does_not_pretend_to_save(workspace):
    result = pytest_suites(workspace, "-n", "1", "--benchmark-save")
    assert result.returncode == 4
    assert "saves nothing under pytest-xdist" in result.stderr
