"""What one method does to its process must not reach another's figures, or end the run."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import torch
from rich.console import Console

import uvcg
from support.processes import command, is_gone, wait_for
from uvcg.harness.api import execute, opened, plan_here, time_afresh
from uvcg.harness.suite.load import load_suite

pytestmark = pytest.mark.usefixtures("no_reports")

PROTECT_ONLY = {"only": ["one"], "editors": [], "metrics": ["psnr"]}
MEGABYTE = 10**6


def run(out, protectors, **settings):
    results = uvcg.run(
        "suite.toml", out, settings=PROTECT_ONLY | settings | {"protectors": protectors}
    )
    return {record.protector.name: record for record in results.records}


def faulty(*faults):
    return {"name": "plugins.py:Faulty", "fault": {"sweep": list(faults)}}


def test_peak_memory_is_the_protections_own(workspace):
    alone = run("alone", ["sign-noise"])["sign-noise"].cost
    assert workspace.uvcg("cache", "--prune", 0) == 0
    _held_by_the_caller = torch.ones(300 * MEGABYTE, dtype=torch.uint8)
    records = run("after", ["plugins.py:Leak", "sign-noise"])
    leaking, after = records["Leak"].cost, records["sign-noise"].cost
    assert after.measurement != alone.measurement
    assert after.peak_memory_bytes == pytest.approx(alone.peak_memory_bytes, abs=20 * MEGABYTE)
    assert leaking.peak_memory_bytes > after.peak_memory_bytes + 280 * MEGABYTE


def test_the_programs_that_a_protector_runs_count_towards_its_memory(workspace):
    run("out", [{"name": "plugins.py:Wrapper", "megabytes": {"sweep": [0, 300]}}])
    idle, busy = sorted(record.cost.peak_memory_bytes for record in workspace.records())
    assert busy - idle == pytest.approx(300 * MEGABYTE, abs=30 * MEGABYTE)


def test_an_edit_keeps_its_own_time_and_memory_in_the_cache(workspace, monkeypatch):
    workspace.edit_file("plugins.py", 'log("prepare")', "time.sleep(0.2); b'x' * 200 * 10**6")
    workspace.edit_file("plugins.py", 'log("edit")', "time.sleep(0.1)")
    workspace.edit_file("suite.toml", '["in bronze"]', '["in bronze", "in wood"]')

    def costs(out):
        run(out, ["noise"], editors=["plugins.py:Invert"])
        return [cost for r in workspace.records(out) for cost in (r.edit_cost, r.clean_edit_cost)]

    with monkeypatch.context() as debugging:
        debugging.setenv("UVCG_ISOLATE", "0")
        assert costs("untimed") == [None] * 4
    for cost in (first := costs("first")):
        assert cost.edit_seconds > 0.3
        extra = cost.peak_memory_bytes - cost.baseline_memory_bytes
        assert extra == pytest.approx(200 * MEGABYTE, abs=30 * MEGABYTE)
    assert len({cost.edit_seconds for cost in first}) == 4
    assert costs("cached") == first


def test_no_cost_is_stored_without_isolation(workspace, monkeypatch):
    def drift():
        return run("out", ["plugins.py:Drift"])["Drift"]

    with monkeypatch.context() as debugging:
        debugging.setenv("UVCG_ISOLATE", "0")
        untimed = drift()
    timed = drift()
    assert (untimed.cost, timed.cost.gradient_evaluations) == (None, 4)
    assert untimed.scores == timed.scores
    workspace.events()
    monkeypatch.setenv("UVCG_ISOLATE", "0")
    assert (drift().cost, workspace.events()) == (timed.cost, [])


def test_a_timed_run_takes_no_cost_from_an_interrupted_untimed_one(workspace, monkeypatch):
    pause = 'log(f"protect {window.clip_name} {window.start}")'
    workspace.edit_file(
        "plugins.py", pause, f"{pause}; 1 / (window.start != int(open('at').read()))"
    )
    with monkeypatch.context() as debugging:
        debugging.setenv("UVCG_ISOLATE", "0")
        Path("at").write_text("2")
        assert run("out", ["plugins.py:Drift"])["Drift"].status == "failed"
    workspace.events()
    Path("at").write_text("9")
    assert run("out", ["plugins.py:Drift"])["Drift"].status == "ok"
    assert "protect one 0" in workspace.events()


def test_a_crashed_protectors_programs_end_with_it(workspace):
    assert run("out", [faulty("orphans")])["Faulty"].status == "failed"
    worker, program = (int(event.split()[1]) for event in workspace.events())
    wait_for(lambda: is_gone(worker) and is_gone(program), seconds=10)


def test_a_protector_that_ends_its_process_fails_only_its_cells(workspace):
    expected = {
        "crashed": "crashed (Segmentation fault",
        "killed": "killed, as happens when memory runs out",
        "exits": "called sys.exit(0)",
        "vanishes": "exited with status 0",
        "miscounts": "cannot be negative",
    }
    assert run("out", [faulty(*expected), "noise"])["noise"].status == "ok"
    failed = {r.protector.parameters["fault"]: r.reason for r in workspace.records() if r.reason}
    assert all(reason in failed[fault] for fault, reason in expected.items())


def test_an_editor_that_crashes_on_one_prompt_keeps_the_others(workspace):
    workspace.edit_file("suite.toml", '["in bronze"]', '["in bronze", "crash", "in wood"]')
    assert workspace.run('only=["one"]', 'protectors=["noise"]') == 1
    statuses = {record.prompt.text: record.status for record in workspace.records()}
    assert statuses == {"in bronze": "ok", "crash": "failed", "in wood": "ok"}


def test_the_time_limit_stops_a_cell_and_the_programs_that_it_started(workspace):
    records = run("out", [faulty("hangs")], cell_seconds=3)
    assert "time limit of 3 s" in records["Faulty"].reason
    (started,) = workspace.events()
    wait_for(lambda: is_gone(int(started.split()[1])), seconds=10)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_stopping_a_run_leaves_no_process_or_scratch_folder(workspace, sent):
    workspace.edit_file("suite.toml", '"noise"', '{name="plugins.py:Faulty", fault="hangs"}')
    workspace.edit_file("suite.toml", '"plugins.py:Invert"', "")
    with command("run", "suite.toml") as driver:
        wait_for(lambda: Path("log").exists() and Path("log").read_text())
        program = psutil.Process(int(workspace.events()[0].split()[1]))
        scratch, worker = Path(program.environ()["TMPDIR"]), program.ppid()
        os.kill(driver.pid, sent)
    wait_for(lambda: is_gone(program.pid) and is_gone(worker), seconds=30)
    assert not scratch.exists()
    assert "Traceback" not in Path("stderr").read_text()


LOCK = threading.Lock()


@uvcg.resident
def process_id():
    return os.getpid()


class Portable(uvcg.Protector):
    def protect(self, window, state):
        uvcg.tally("process", process_id())
        return window.frames, state


class Rooted(Portable):
    def protect(self, window, state):
        with LOCK:
            return super().protect(window, state)


def test_a_protector_object_runs_elsewhere_or_is_refused_before_any_work(workspace):
    process_id()
    assert run("sent", [Portable()])["Portable"].cost.counts["process"] != os.getpid()
    with pytest.raises(uvcg.InputError, match="Rooted cannot be sent"):
        run("kept", ["plugins.py:Drift", Rooted()])
    assert workspace.events() == []


SCRIPT = f"""
import os, torch, uvcg

print("the script runs")
torch.set_num_threads(2)
torch.ones(2**22).sum()  # After this, a plain fork would hang in OpenMP.

class Mine(uvcg.Protector):
    def protect(self, window, state):
        uvcg.tally("sum", torch.ones(2**22).sum())
        print("from the method")
        os.system("echo from its program")
        return window.frames, state

(record,) = uvcg.run("suite.toml", settings={PROTECT_ONLY} | dict(protectors=[Mine()])).records
print(record.cost.counts, record.cost.hardware.threads)
"""


def test_a_script_needs_no_main_guard_and_keeps_its_threads_and_its_standard_output(workspace):
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=600
    )
    assert done.stdout == f"the script runs\n{{'sum': {2**22}}} 2\n", done.stderr
    assert "from the method\nfrom its program\n" in done.stderr


def test_repeated_timings_keep_the_fastest(workspace):
    suite = load_suite("suite.toml", (), PROTECT_ONLY | {"protectors": ["plugins.py:Drift"]})
    cells, console, shares = plan_here(suite), Console(quiet=True), []
    with opened(suite, cells, Path("out"), console, keep_finished=True) as folder:
        costs = time_afresh(cells, folder, shares.append, rounds=3)
        execute(cells, folder, console)
    (record,) = workspace.records()
    assert len(workspace.events()) == 3 * 4
    assert record.cost.protect_seconds == min(cost.protect_seconds for cost in costs)
    assert record.cost.peak_memory_bytes == costs[0].peak_memory_bytes
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("os.abort()", "crashed"), ("os._exit(0)", "status 0"), ("sys.exit(0)", "sys.exit(0)")],
)
def test_a_command_whose_method_ends_the_process_fails_with_a_reason(workspace, fault, reason):
    Path("fatal.py").write_text(f"import os, sys\n{fault}")
    with command("check", "fatal.py:Any") as check:
        pass
    assert check.exitcode == 1
    assert reason in Path("stderr").read_text().splitlines()[-1]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_a_command_stops_its_work(workspace, sent, status):
    slow = "import os, time\nos.mkdir(f'worker-{os.getpid()}')\ntime.sleep(600)"
    Path("slow.py").write_text(slow)
    with command("check", "slow.py:Any") as check:
        wait_for(lambda: any(Path().glob("worker-*")))
        os.kill(check.pid, sent)
    assert check.exitcode == status
    (worker,) = Path().glob("worker-*")
    wait_for(lambda: is_gone(int(worker.name.removeprefix("worker-"))), seconds=10)
