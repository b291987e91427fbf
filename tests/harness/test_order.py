"""A long run fails early, goes clip by clip, knows its pace and keeps its cache small."""

import pytest

import uvcg
from uvcg.harness.api import plan_here
from uvcg.harness.run import tasks
from uvcg.harness.store import cache
from uvcg.harness.suite.load import load_suite

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture
def unequal_clips(workspace):
    workspace.edit_file("suite.toml", 'path = "two.mkv"', 'path = "two.mkv"\nframes = 1')


def test_the_smallest_clip_meets_the_editor_first_and_is_finished_before_the_next(
    workspace, unequal_clips
):
    assert workspace.run('protectors=["plugins.py:Drift"]') == 0
    edit, protect_one = ["prepare", "edit"], [f"protect one {frame}" for frame in range(4)]
    assert workspace.events() == [*edit, "protect two 0", *edit, *protect_one, *edit, *edit]


def test_a_failure_is_told_before_the_run_is_stopped(workspace, unisolated, unequal_clips):
    workspace.edit_file("plugins.py", 'log("edit")', "1 / 0")
    interrupted = 'protectors=[{name="plugins.py:Faulty", fault="interrupted"}]'
    assert workspace.run(interrupted) == 130
    assert "Invert: two after none failed: ZeroDivisionError" in workspace.stderr


def test_a_long_run_reports_as_it_goes(workspace, unisolated, unequal_clips, monkeypatch):
    reported = []
    monkeypatch.setattr("uvcg.harness.api._SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr("uvcg.harness.api.write_reports", lambda r, *_: reported.append(r.records))
    assert workspace.run() == 0
    assert [record.clip.name for record in reported[0]] == ["two", "two"]


def test_the_first_clip_gives_the_time_left_with_the_editing(workspace, unequal_clips, monkeypatch):
    now, seconds_a_frame = 0, {"protect": 10, "edit": 100, "score": 1000}
    monkeypatch.setattr(tasks.time, "monotonic", lambda: now)
    planned = tasks.arrange(plan_here(load_suite("suite.toml")))
    pace, estimates = tasks.Pace(planned, workers=1), []
    for task in planned:
        pace.seconds_left(task, 0)
        now += seconds_a_frame[task.stage] * task.footage.info.frames
        estimates.append((now, pace.seconds_left(task, 1)))
    assert [left for _, left in estimates[:4]] == [None] * 4
    assert [then + left for then, left in estimates[4:]] == pytest.approx([now] * 6)


def test_rows_share_a_large_edit_which_then_leaves_the_cache(workspace, unisolated, monkeypatch):
    monkeypatch.setattr(cache, "SMALL_EDIT_BYTES", 0)
    # Two rows with one protection, as two surrogates with one encoder have.
    workspace.edit_file("plugins.py", "class Faulty(", "Twin = Drift\n\n\nclass Faulty(")
    rows = ["none", "plugins.py:Drift", "plugins.py:Twin"]
    uvcg.run("suite.toml", "out", settings={"only": ["one"], "protectors": rows})
    assert workspace.events().count("edit") == 2
    clips = [path.name for path, status in cache.files().items() if status.st_size > 10_000]
    assert sorted(cache.PROTECTION in name for name in clips) == [False, True, True]

    uvcg.run("suite.toml", "out", settings={"only": ["one"], "protectors": [*rows, "noise"]})
    assert workspace.events() == ["prepare", "edit"], "a new row reuses the clean edit"


def test_pruning_drops_every_edit_before_any_protection(workspace, unisolated):
    assert workspace.run() == 0
    kept = {p: s.st_size for p, s in cache.files().items() if cache.PROTECTION in p.name}
    assert cache.prune(sum(kept.values())) > 0
    assert len(kept) == 4
    assert cache.files().keys() == kept.keys()
