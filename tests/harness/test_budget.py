import pytest

from uvcg.harness.suite.cells import plan_cells
from uvcg.harness.suite.load import load_suite
from uvcg.harness.util.terms import PAPER_MEMORY_BYTES, PAPER_SECONDS


def test_the_suite_is_the_papers_workload(tiny_vae):
    (cell,) = plan_cells(load_suite("budget", settings={"uvcg.model": tiny_vae}))
    clip, job = cell.protection.footage.info, cell.protection
    assert (clip.frames, clip.height, clip.width, job.protector.method.steps) == (40, 512, 512, 200)
    assert (job.budget.seconds, job.budget.memory_bytes) == (PAPER_SECONDS, PAPER_MEMORY_BYTES)


def test_a_cpu_judges_memory_and_only_projects_time(workspace, tiny_vae, monkeypatch):
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    settings = ['protectors=["uvcg"]', f"uvcg.model={tiny_vae}", 'only=["one"]']
    assert workspace.run(*settings, "budget={seconds=1e-6, memory_bytes=100_000_000_000}") == 0
    (record,) = workspace.records()
    assert (record.verdict.within_time, record.verdict.within_memory) == (None, True)
    assert record.cost.gradient_evaluations == 3
    assert record.verdict.projected_seconds == record.cost.step_seconds * 4 * 200

    assert workspace.run(*settings, "budget={seconds=1e6, memory_bytes=1_000_000}") == 1
    assert "over 0.001 GB" in workspace.stderr


@pytest.mark.parametrize(("seconds", "status"), [(1e-6, 1), (1e6, 0)])
def test_the_whole_workload_is_judged_on_time(workspace, monkeypatch, seconds, status):
    monkeypatch.setattr("uvcg.harness.api.plan_cells", lambda suite, *_: plan_cells(suite))
    assert workspace.run(f"budget={{seconds={seconds}, memory_bytes=100_000_000_000}}") == status
    assert {record.verdict.within_time for record in workspace.records()} == {not status}


@pytest.mark.gpu
@pytest.mark.weights
def test_a_gpu_reports_its_own_time_and_memory(workspace):
    settings = ['protectors=[{name="uvcg", steps=3}]', 'only=["one"]', "size=512", "editors=[]"]
    assert workspace.run(*settings) == 0
    cost = workspace.records()[0].cost
    assert cost.gpu_seconds > 0
    assert 0 < cost.peak_allocated_bytes <= cost.peak_memory_bytes
