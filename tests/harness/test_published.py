"""Adding one row to a built-in suite's published results."""

import lzma
import shutil

import numpy as np
import pytest

from support.clips import pan
from uvcg.harness.media.write import write_clip
from uvcg.harness.store.entries import read_entry
from uvcg.harness.suite.cells import plan_cells
from uvcg.harness.suite.load import count_cells, count_edits, load_suite
from uvcg.harness.suite.stand_ins import PublishedResults

pytestmark = pytest.mark.usefixtures("no_reports", "unisolated")

ADD = ["--protector", "plugins.py:Mine"]


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("published")


@pytest.fixture
def board(workspace, kept, monkeypatch):
    """A workspace whose suite is built in, with published rows for noise, Drift and an entrant."""
    for clip, picture in ("one", "astronaut"), ("two", "coffee"):
        write_clip(f"{clip}.mkv", pan(picture, height=96, width=96), overwrite=True)
    with (workspace.path / "plugins.py").open("a") as file:
        file.write("\nclass Mine(Drift):\n    pass\n\nclass Theirs(Drift):\n    pass\n")
    if not (kept / "out").exists():
        assert workspace.run('protectors=["plugins.py:Theirs"]', out="theirs") == 0
        assert workspace.uvcg("submit", "theirs", "-o", "entries/theirs.zip") == 0
        assert workspace.run(out=kept / "out", options=["--entries", "entries"]) == 0
        made = read_entry(workspace.path / "entries/theirs.zip").perturbations
        signatures = {each.clip.sha256: each.signature for each in made}
        results = PublishedResults(records=workspace.records(kept / "out"), signatures=signatures)
        (kept / "suite.json.xz").write_bytes(lzma.compress(results.model_dump_json().encode()))
        assert workspace.uvcg("cache", "--prune", 0) == 0
        workspace.events()
    shutil.copy(kept / "suite.json.xz", workspace.path)
    suites = {"mine": workspace.path / "suite.toml"}
    monkeypatch.setattr("uvcg.harness.suite.stand_ins.builtin_suites", lambda: suites)
    return workspace


def computed(board):
    return {record.protector.name for record in board.records() if not record.published_on}


def test_only_the_new_row_is_computed_and_it_is_the_one_to_submit(board, kept):
    assert board.run(options=ADD) == 0
    assert computed(board) == {"Mine"}
    assert sum(event.startswith("edit") for event in board.events()) == 4
    assert board.scores().items() > board.scores(kept / "out").items()
    assert {r.protector.name for r in board.records()} == {"noise", "Drift", "Theirs", "Mine"}
    assert "6 cells are the published ones." in " ".join(board.stderr.split())
    assert board.uvcg("submit", "out", "-o", "mine.zip") == 0
    assert "by Mine" in board.stdout

    assert board.run(options=ADD) == 0
    assert not (board.path / "out/superseded").exists()


def test_a_recompressed_copy_joins_the_table_and_other_footage_is_refused(board):
    original = pan("astronaut", height=96, width=96)
    noise = np.random.default_rng(0).integers(-2, 3, original.shape)
    write_clip("one.mkv", (original + noise).clip(0, 255).astype(np.uint8), overwrite=True)
    assert board.run(options=ADD) == 0
    assert computed(board) == {"Mine"}
    assert len({record.clip.sha256 for record in board.records()}) == 2
    assert "recompression" in (board.path / "out/manifest.json").read_text()

    write_clip("one.mkv", np.roll(original, 1, axis=0), overwrite=True)
    assert board.run(options=ADD) == 2
    assert "other footage" in " ".join(board.stderr.split())


@pytest.mark.parametrize(
    ("settings", "options", "rows"),
    [
        (["Drift.strength=0.5"], [], {"Drift"}),
        (['metrics=["psnr"]'], [], {"noise", "Drift"}),
        ([], ["--fresh"], {"noise", "Drift"}),
    ],
)
def test_whatever_differs_from_the_published_is_computed(board, settings, options, rows):
    assert board.run(*settings, options=options) == 0
    assert computed(board) == rows


def test_a_dry_run_counts_only_the_new_row(board):
    assert board.run(options=[*ADD, "--dry-run"]) == 0
    assert "cells at most 2, " in " ".join(board.stdout.split())


def test_a_run_may_add_nothing(board):
    assert board.run() == 0
    assert (computed(board), board.events()) == (set(), [])


def test_with_every_pair_off_only_the_first_editor_meets_each_countermeasure(workspace):
    with (workspace.path / "plugins.py").open("a") as file:
        file.write("\nclass Other(Invert):\n    pass\n")
    settings = {"editors": ["plugins.py:Invert", "plugins.py:Other"], "every_pair": False}
    suite = load_suite("suite.toml", settings=settings | {"countermeasures": ["none", "jpeg"]})
    pairs = [(cell.editor.info.name, cell.countermeasure.info.name) for cell in plan_cells(suite)]
    assert set(pairs) == {("Invert", "none"), ("Invert", "jpeg"), ("Other", "none")}
    assert count_cells(suite) == len(pairs)
    assert count_edits(suite, suite.clips) == (6, 6)  # Three pairs, and two clips of one prompt.
