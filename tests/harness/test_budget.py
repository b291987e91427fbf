"""A suite's limits on time and memory."""

import pytest

from uvcg.harness.suite.cells import plan_cells

pytestmark = pytest.mark.usefixtures("no_reports")

ONE_PROTECTION = 'only=["one"]', 'protectors=["plugins.py:Drift"]', "editors=[]"


def test_a_cpu_judges_memory_and_only_projects_time(workspace, tiny_vae, monkeypatch):
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    settings = ['protectors=["uvcg"]', f"uvcg.model={tiny_vae}", 'only=["one"]']
    assert workspace.run(*settings, "budget={seconds=1e-6, memory_bytes=1_000_000}") == 1
    (record,) = workspace.records()
    assert (record.verdict.within_time, record.verdict.within_memory) == (None, False)
    assert record.cost.gradient_evaluations == 3
    assert record.verdict.projected_seconds == record.cost.step_seconds * 4 * 200


@pytest.mark.parametrize(("seconds", "status"), [(1e-6, 1), (1e6, 0)])
def test_the_whole_workload_is_judged_on_time(workspace, monkeypatch, seconds, status):
    # Plan as on a GPU.
    monkeypatch.setattr("uvcg.harness.api.plan_cells", lambda suite, *_: plan_cells(suite))
    budget = f"budget={{seconds={seconds}, memory_bytes=100_000_000_000}}"
    assert workspace.run(*ONE_PROTECTION, budget) == status
    assert ("Failed: Over the budget of 1e-06 s" in workspace.stderr) == bool(status)
    (record,) = workspace.records()
    assert (record.verdict.within_time, record.verdict.within_memory) == (not status, True)


def test_a_budget_binds_the_suite_as_written_and_gives_no_verdict_under_set(workspace):
    lines = ['extends = "suite.toml"', *ONE_PROTECTION, "budget = {seconds=1, memory_bytes=1}"]
    (workspace.path / "tight.toml").write_text("\n".join(lines))
    assert workspace.uvcg("run", "tight.toml", "--out", "out") == 1
    assert workspace.uvcg("run", "tight.toml", "--out", "out", "--set", "size=16") == 0
    assert "no verdict" in workspace.stderr
    (verdict,) = (record.verdict for record in workspace.records())
    assert {verdict.within_time, verdict.within_memory, verdict.projected_seconds} == {None}


@pytest.mark.gpu
@pytest.mark.weights
def test_a_gpu_reports_its_own_time_and_memory(workspace):
    settings = ['protectors=[{name="uvcg", steps=3}]', 'only=["one"]', "size=512", "editors=[]"]
    assert workspace.run(*settings) == 0
    cost = workspace.records()[0].cost
    assert cost.gpu_seconds > 0
    assert 0 < cost.peak_allocated_bytes <= cost.peak_memory_bytes
