"""The literal `pytest suites/ ...` commands, and the regressions that they must catch."""

import json
import os
import socket
import subprocess
import sys

from support.workspace import REPOSITORY


def pytest_suites(workspace, *arguments, **environment):
    options = [
        f"--suite={workspace.path / 'suite.toml'}",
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
    workspace.edit_file("suite.toml", '"plugins.py:Drift"', '{name="plugins.py:Drift", pause=0.3}')
    one_clip = ["--set", 'only=["one"]']
    first = pytest_suites(workspace, *one_clip, "--benchmark-save")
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

    def compare_with_first(name):
        return workspace.uvcg("compare", saved(workspace, "run"), saved(workspace, name))

    workspace.events()
    assert pytest_suites(workspace, *one_clip, "--benchmark-save=same").returncode == 0
    assert len(workspace.events()) == 4, "every frame is protected anew, and nothing is edited"
    assert compare_with_first("same") == 0, workspace.stdout

    gate = ["--benchmark-compare=0001", "--benchmark-compare-fail=mean:0.9"]
    slow = pytest_suites(workspace, *one_clip, "--benchmark-save=slow", *gate, PLANT_SECONDS="1")
    assert slow.returncode != 0
    assert "Performance has regressed" in slow.stdout + slow.stderr
    pytest_suites(workspace, *one_clip, "--benchmark-save=heavy", PLANT_BYTES="200000000")
    pytest_suites(workspace, *one_clip, "--benchmark-save=weak", "--set", "Drift.strength=0.2")
    for name in ("slow", "heavy", "weak"):
        assert compare_with_first(name) == 1, workspace.stdout


def test_a_failure_or_ctrl_c_keeps_the_finished_cases(workspace):
    faults = '{name="plugins.py:Faulty", fault={sweep=["loud", "interrupted"]}}'
    workspace.edit_file("suite.toml", '"plugins.py:Drift"', faults)
    result = pytest_suites(workspace, "--benchmark-save")
    assert result.returncode == 2
    assert "over budget by 2" in result.stdout, result.stdout
    (case,) = json.loads(saved(workspace, "run").read_text())["benchmarks"]
    assert case["name"] == "test_protect[mine-one-noise]"


def test_a_broken_budget_fails(workspace):
    result = pytest_suites(
        workspace, "--set", "budget={seconds=100, memory_bytes=1}", "-k", "noise"
    )
    assert result.returncode == 1
    assert "noise on one peaked at" in result.stdout


def test_xdist_does_not_pretend_to_save(workspace):
    result = pytest_suites(workspace, "-n", "1", "--benchmark-save")
    assert result.returncode == 4
    assert "saves nothing under pytest-xdist" in result.stderr
