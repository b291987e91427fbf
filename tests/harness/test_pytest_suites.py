"""The `pytest suites/ ...` commands, and the regressions that they must catch."""

import json
import socket

import pytest
import torch

from support.workspace import REPOSITORY


@pytest.fixture
def pytest_suites(workspace, capsys, monkeypatch):
    """Gives the exit status and the output. Sessions share this process, to import torch once."""
    # pytest-benchmark saves nothing if it takes itself for one of pytest-xdist's workers.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)

    def run(*arguments, suite="suite.toml"):
        options = [f"--suite={suite}"] if suite else []
        options += ["--benchmark-storage=saved", "-p", "no:cacheprovider", "--capture=sys"]
        status = pytest.main([*options, str(REPOSITORY / "suites"), *arguments])
        return status, "".join(capsys.readouterr())

    return run


def saved(workspace, name="run"):
    (path,) = (workspace.path / "saved").rglob(f"*_{name}.json")
    return path


def test_saved_runs_catch_planted_regressions(workspace, pytest_suites):
    workspace.edit_file("suite.toml", '"plugins.py:Drift"', '{name="plugins.py:Drift", pause=0.1}')
    status, output = pytest_suites("-k", "mine-one", "--benchmark-save")
    assert status == 0, output
    assert (workspace.path / "runs" / "mine" / "leaderboard.csv").exists()
    text = saved(workspace).read_text()
    assert f'"{socket.gethostname()}"' not in text
    assert str(workspace.path) not in text
    cases = {case["name"]: case for case in json.loads(text)["benchmarks"]}
    assert sorted(cases) == ["test_protect[mine-one-Drift]", "test_protect[mine-one-noise]"]
    extra = cases["test_protect[mine-one-Drift]"]["extra_info"]
    assert extra["peak_memory_bytes"] > 0
    assert extra["gradient_evaluations"] == 4
    assert 0 < extra["scores"]["ssim"] < 1

    def compare(*arguments):
        return pytest_suites("-k", "one-Drift", "--benchmark-compare=0001", *arguments)

    workspace.events()
    status, output = compare(
        "--benchmark-save=same", "--rounds=2", "--benchmark-compare-fail=min:2"
    )
    assert status == 0, output
    assert "Passed. Compared: time, peak memory, gradient evaluations and strength" in output
    assert len(workspace.events()) == 8, "each round protects every frame anew, and none edits"
    (case,) = json.loads(saved(workspace, "same").read_text())["benchmarks"]
    seconds = case["extra_info"]["records"][0]["cost"]["protect_seconds"]
    assert (case["stats"]["rounds"], case["stats"]["min"]) == (2, pytest.approx(seconds))

    plugins = (workspace.path / "plugins.py").read_text()
    workspace.edit_file("plugins.py", '"PLANT_SECONDS", 0', '"PLANT_SECONDS", 0.5')
    workspace.edit_file("plugins.py", '"PLANT_BYTES", 1', '"PLANT_BYTES", 200_000_000')
    status, output = compare("--benchmark-compare-fail=mean:50%", "--set=Drift.strength=0.2")
    assert (status, "broken (time, peak memory and strength)." in output) == (1, True), output
    (workspace.path / "plugins.py").write_text(plugins)

    hardware = json.dumps(extra["hardware"]["name"])
    saved(workspace).write_text(text.replace(hardware, '"Another processor"'))
    status, output = compare("--benchmark-compare-fail=min:20%")
    assert (status, "first run on this hardware" in output) == (1, True), output
    assert compare("--benchmark-compare-fail=min:20%", "--no-strict")[0] == 0
    assert compare()[0] == 0, "without --benchmark-compare-fail, the gates only report"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--benchmark-compare", "--benchmark-compare-fail=min:20%"], "first run"),
        (["-n", "1", "--benchmark-save"], "saves nothing under pytest-xdist"),
    ],
)
def test_options_that_cannot_work_stop_before_the_run(workspace, pytest_suites, arguments, message):
    status, output = pytest_suites(*arguments)
    assert (status, message in output, workspace.events()) == (4, True, [])


@pytest.mark.parametrize(
    ("arguments", "whole_by_suite"),
    [
        ([], {"quick": False, "budget": False}),
        (["--suite=budget"], {"budget": True}),
        (["--set=frames=1"], {"quick": False}),
    ],
)
def test_a_gpu_gets_the_whole_budget_only_by_name(
    pytest_suites, monkeypatch, arguments, whole_by_suite
):
    planned = {}

    def plan_cells(suite, whole_workload=True, console=None):
        planned[suite.name] = whole_workload
        return []

    monkeypatch.setattr("uvcg.harness.api.device", lambda: torch.device("cuda"))
    for module in ("api", "cli.pytest_cases"):
        monkeypatch.setattr(f"uvcg.harness.{module}.plan_cells", plan_cells)
    _, output = pytest_suites("--collect-only", *arguments, suite=None)
    assert planned == whole_by_suite
    assert ("budget was left out" in output) == ("budget" not in planned)


def test_ctrl_c_keeps_the_finished_cases(workspace, pytest_suites, no_reports):
    interrupted = '{name="plugins.py:Faulty", fault="interrupted"}'
    workspace.edit_file("suite.toml", '"plugins.py:Drift"', interrupted)
    assert pytest_suites("--benchmark-save")[0] == 2
    (case,) = json.loads(saved(workspace).read_text())["benchmarks"]
    assert case["name"] == "test_protect[mine-one-noise]"


def test_a_broken_budget_or_protector_fails_alone_and_is_saved(workspace, pytest_suites):
    loud = '{name="plugins.py:Faulty", fault="loud"}'
    workspace.edit_file("suite.toml", '"plugins.py:Drift"', loud)
    tight = 'name="tight"\nextends="suite.toml"\nbudget={seconds=100, memory_bytes=1}'
    (workspace.path / "tight.toml").write_text(tight)
    cases = "tight-one-noise or mine-one"
    status, output = pytest_suites(
        "--suite=suite.toml", "-k", cases, "--benchmark-save", suite="tight.toml"
    )
    assert status == 1
    assert "ERROR at teardown of test_protect[tight-one-noise]" in output
    assert "over budget by 2" in output
    assert "1 failed, 2 passed" in output
    assert (workspace.path / "runs" / "tight" / "leaderboard.csv").exists()
    assert workspace.uvcg("compare", "saved", "saved", "--json") == 1
    subjects = json.loads(workspace.stdout)["subjects"]
    found = {(s["suite"], s["protector"], f["outcome"]) for s in subjects for f in s["findings"]}
    assert {("tight", "noise", "OVER BUDGET"), ("mine", "Faulty", "FAILED")} <= found


def test_a_run_from_the_cache_fails_the_comparison(workspace, no_reports):
    only = 'protectors=["plugins.py:Drift"]', 'clips=[{path="one.mkv", prompts=["in snow"]}]'
    assert workspace.run(*only, out="old") == workspace.run(*only, out="new") == 0
    assert workspace.uvcg("compare", "old", "new") == 1
    assert "--fresh" in workspace.stdout
