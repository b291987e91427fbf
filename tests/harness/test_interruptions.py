"""Kills, full disks and rival runs, really done."""

import os
import pickle
import random
import shutil
import signal
import subprocess
from multiprocessing import resource_tracker
from pathlib import Path

import pytest
import torch
from rich.console import Console

from support.clips import pan
from support.processes import command, wait_for
from uvcg.harness.api import opened, plan_here
from uvcg.harness.media.write import write_clip
from uvcg.harness.run.slurm import Slurm
from uvcg.harness.run.tasks import divide_machine, run_shard, shards
from uvcg.harness.suite.load import load_suite

pytestmark = pytest.mark.usefixtures("no_reports")


def killed(arguments, operation):
    with command(*arguments, killed_at=operation) as process:
        pass
    assert process.exitcode == -signal.SIGKILL


def test_ten_kills_change_nothing_in_a_sweep(workspace, unisolated, monkeypatch):
    """Without isolation, the process that is killed is the one that writes every file."""
    workspace.edit_file("suite.toml", '"noise", ', "")
    for name, still in (("one.mkv", "astronaut"), ("two.mkv", "coffee")):
        write_clip(workspace.path / name, pan(still, frames=12), overwrite=True)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("UVCG_CACHE", str(workspace.path / "other-cache"))
        assert workspace.run("seeds=[0, 1]", out="undisturbed") == 0
    windows = sum(event.startswith("protect") for event in workspace.events())

    points = random.Random(0)
    for _ in range(10):
        killed(
            ["run", "suite.toml", "--out", "out", "--set", "seeds=[0, 1]"], points.randint(4, 64)
        )
    assert workspace.run("seeds=[0, 1]") == 0
    # A kill loses at most the window that was under way.
    assert (
        windows <= sum(event.startswith("protect") for event in workspace.events()) <= windows + 10
    )
    assert workspace.scores() == workspace.scores("undisturbed")


def test_workers_match_one_process_and_outlive_a_killed_one(workspace, monkeypatch):
    fatal = '{name="plugins.py:Faulty", fault="killed"}'
    protectors = f'protectors=[{fatal}, "noise", "plugins.py:Drift"]'
    assert workspace.run(protectors, 'only=["one"]', options=["--workers", 2]) == 1
    (failed,) = (record for record in workspace.records() if record.status == "failed")
    assert "worker died" in failed.reason
    assert all(
        r.cost.shared_device for r in workspace.records() if r.cost and not r.cost.gpu_seconds
    )
    events = workspace.events()

    monkeypatch.setenv("UVCG_CACHE", str(workspace.path / "other-cache"))
    assert workspace.run('only=["one"]', out="alone") == 0
    assert workspace.scores() == workspace.scores("alone") | {failed.id: {}}
    assert sorted(events) == sorted(workspace.events())


def test_a_second_run_is_refused_and_ctrl_c_keeps_what_is_done(workspace):
    slow = ["--set", "Drift.pause=0.5"]
    with command("run", "suite.toml", "--out", "out", *slow) as first:
        log = workspace.path / "log"
        wait_for(lambda: log.exists() and "protect one 2" in log.read_text())
        os.kill(first.pid, signal.SIGSTOP)
        assert workspace.run() == 2
        assert "another run is writing" in workspace.stderr
        assert workspace.uvcg("status", "out") == 0
        os.kill(first.pid, signal.SIGINT)
        os.kill(first.pid, signal.SIGCONT)
        assert "1 running, 3 remaining\n  running: Drift(pause=0.5) on " in workspace.stdout
    assert first.exitcode == 130
    assert "Traceback" not in Path("stderr").read_text()
    assert workspace.uvcg("status", "out") == 0
    assert "0 running" in workspace.stdout
    workspace.events()
    assert workspace.run(options=slow) == 0
    assert "protect one 1" not in workspace.events()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("free_bytes", [0, 60_000, 200_000])
def test_a_full_disk_stops_cleanly_and_the_run_resumes(
    workspace, small_disk, monkeypatch, free_bytes
):
    monkeypatch.setenv("UVCG_CACHE", str(small_disk / "cache"))
    (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - free_bytes))
    assert workspace.run(out="disk/out") == 1
    assert "the disk is full" in workspace.stderr
    assert not list(small_disk.rglob("*.partial"))
    (small_disk / "ballast").unlink()
    assert workspace.run(out="disk/out") == 0
    assert [record.status for record in workspace.records("disk/out")] == ["ok"] * 4


@pytest.mark.slurm
def test_slurm_survives_a_cancelled_job_and_matches_one_process(workspace, monkeypatch):
    monkeypatch.setenv("UVCG_DEVICE", "cpu")  # The cluster's GPUs may be pretend ones.
    slurm = ["--slurm", "--jobs", "2", "--cpus", "1", "--minutes", "5", "--set", 'only=["one"]']
    with command("run", "suite.toml", "--out", "out", *slurm) as driver:
        queue = ["squeue", "--me", "--noheader", "--format=%F", "--sort=i"]
        wait_for(lambda: subprocess.check_output(queue).split())
        subprocess.run(["scancel", subprocess.check_output(queue).split()[-1]], check=True)
    assert "Slurm job was cancelled" in Path("stderr").read_text()
    assert driver.exitcode == 1

    assert workspace.run(options=slurm) == 0
    assert any(Path("out/slurm").glob("*_1_0_log.out")), "the array has a second job"
    events = workspace.events()
    monkeypatch.setenv("UVCG_CACHE", str(workspace.path / "other-cache"))
    assert workspace.run('only=["one"]', out="alone") == 0
    assert workspace.scores() == workspace.scores("alone")
    assert sorted(events) == sorted(workspace.events()), "no job repeats another's work"


@pytest.mark.parametrize(("jobs", "sizes"), [(1, [4]), (2, [2, 2]), (3, [2, 1, 1]), (9, [1] * 4)])
def test_slurm_jobs_share_the_cells_and_need_nothing_from_each_other(workspace, jobs, sizes):
    suite = load_suite("suite.toml")
    dealt = shards(cells := plan_here(suite), jobs)
    assert [len(shard) for shard in dealt] == sizes
    assert {cell for shard in dealt for cell in shard} == set(cells)
    if jobs == 2:
        with opened(suite, cells, Path("out"), Console(quiet=True), True) as folder:
            run_shard(folder, 0, False, pickle.loads(pickle.dumps(dealt[1])))
        assert [(r.clip.name, r.status) for r in workspace.records()] == [("two", "ok")] * 2


@pytest.mark.parametrize(("squeue", "status"), [("false", 2), ("test ! -e submitted", 1)])
def test_a_slurm_run_ends_if_squeue_keeps_failing(workspace, monkeypatch, squeue, status):
    scripts = {
        "squeue": squeue,
        "sbatch": "touch submitted; echo Submitted batch job 1",
        "srun": "false",
        "scancel": "touch cancelled",
    }
    Path("bin").mkdir()
    for name, script in scripts.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(workspace.path / "bin"), prepend=os.pathsep)
    monkeypatch.setattr("uvcg.harness.run.slurm._PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr("uvcg.harness.run.slurm._POLL_SECONDS", 0.05)
    assert workspace.run(options=["--slurm"]) == status
    assert "squeue fails" in workspace.stderr
    assert Path("submitted").exists() == (status == 1)
    assert not Path("cancelled").exists()


def test_workers_that_cannot_start_fail_their_cells_and_end(workspace, monkeypatch):
    monkeypatch.setattr("uvcg.harness.run.isolation.device", lambda: torch.device("cuda"))
    resource_tracker.ensure_running()  # It is to outlive this test.
    monkeypatch.setenv("PYTHONIOENCODING", "absent")
    assert workspace.run('only=["one"]', options=["--workers", 1]) == 1
    assert [record.status for record in workspace.records()] == ["failed"] * 2


def test_slurm_gets_its_options_and_srun_its_cores(workspace):
    asked = Slurm(account="lab", qos="long", gpus=2, gpu_type="h100", cpus=6).submitit_parameters()
    assert (asked["account"], asked["qos"], asked["gres"]) == ("lab", "long", "gpu:h100:2")
    assert asked["srun_args"] == ["--cpus-per-task=6"]
    assert workspace.run(options=["--gpu-type", "h100"]) == 2
    assert "--gpu-type is for Slurm" in workspace.stderr


@pytest.mark.slurm
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that PyTorch cannot use")
def test_a_slurm_job_that_cannot_use_its_gpu_stops_with_the_remedy(workspace, monkeypatch):
    monkeypatch.delenv("UVCG_DEVICE")
    slurm = ["--slurm", "--jobs", 1, "--cpus", 1]
    assert workspace.run('only=["one"]', "editors=[]", options=slurm) == 1
    assert "UVCG_DEVICE=cpu" in workspace.stderr
    assert workspace.events() == []


def test_each_gpu_gets_a_worker_of_its_own(monkeypatch):
    monkeypatch.setattr("uvcg.harness.run.tasks.device", lambda: torch.device("cuda"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert [(each.gpu, each.shares_device) for each in divide_machine(2)] == [
        ("3", False),
        ("5", False),
    ]
    assert all(each.shares_device for each in divide_machine(3))
