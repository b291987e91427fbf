"""A record holds all that it takes to run its cell again, and no folder's name."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support.clips import pan
from uvcg.harness.media.write import write_clip
from uvcg.harness.store.environment import environment
from uvcg.harness.store.records import Record
from uvcg.harness.store.results import load_results
from uvcg.harness.suite.cells import plan_cells
from uvcg.harness.suite.load import load_suite
from uvcg.harness.util.errors import InputError
from uvcg.harness.verify import rebuild_cell

PLUGINS = """
import uvcg

class Weighted(uvcg.Protector):
    weights: uvcg.LocalPath = "level.txt"
    gain: int = 1

    def protect(self, window, state):
        return window.frames, state

class Fill(uvcg.Editor):
    needs_mask = True
    shade: float = 0

    def edit(self, prepared, prompt, seed):
        return prepared
"""
SUITE = """
size = 24
frames = 2
epsilon = 9
seeds = [5]
second_seed = true
cell_seconds = 60
protectors = ["code/mine.py:Weighted", { name = "uvcg", steps = 1, model = "vae" }]
countermeasures = [{ chain = ["resize", { name = "jpeg", quality = 50 }] }]
editors = ["code/mine.py:Fill"]
metrics = ["psnr", "latent-shift"]

[[clips]]
path = "my clips/one.mkv"
target = "bundled:plant"
mask = "my clips/mask.png"
prompts = [{ text = "in bronze", settings = { Fill = { shade = 0.5 }, sdedit = { steps = 3 } } }]
"""


@pytest.fixture
def folder(tmp_path, tiny_vae):
    folder = tmp_path / "Some Person"
    for name in ("code", "my clips"):
        (folder / name).mkdir(parents=True)
    (folder / "code/mine.py").write_text(PLUGINS)
    (folder / "code/level.txt").write_text("2")
    (folder / "suite.toml").write_text(SUITE)
    shutil.copytree(tiny_vae, folder / "vae")
    write_clip(folder / "my clips/one.mkv", clip := pan())
    write_clip(folder / "my clips/mask.png", np.full_like(clip[:1], 255))
    return folder


def records_of(folder):
    """As they would be read back, without running the cells."""
    outcome = {"created": "", "status": "ok", "environment": environment()}
    texts = [
        Record(**cell.describe(), **outcome).model_dump_json()
        for cell in plan_cells(load_suite(folder / "suite.toml"))
    ]
    assert not any("Some Person" in text or folder.parent.name in text for text in texts)
    return list(map(Record.model_validate_json, texts))


def test_every_cell_is_rebuilt_from_a_moved_folder_without_its_suite(folder, tmp_path):
    records = records_of(folder)
    assert [record.protector.name for record in records] == ["Weighted", "uvcg", "second-seed"]
    assert {record.judge.name for record in records} == {"vae"}
    (folder / "suite.toml").unlink()
    moved = folder.rename(tmp_path / "moved")
    for record in records:
        cell = rebuild_cell(record, moved)
        assert cell.describe() == {key: getattr(record, key) for key in cell.describe()}
        assert cell.tailored_editor.method.shade == 0.5


def test_a_surrogate_in_a_subfolder_is_still_the_judge(folder):
    (folder / "vae").rename(folder / "code/vae")
    (folder / "suite.toml").write_text(SUITE.replace('"vae"', '"code/vae"'))
    _, record, _ = records_of(folder)
    assert rebuild_cell(record, folder).judge == str(folder / "code/vae")


def test_a_default_that_has_changed_keeps_its_recorded_value(folder):
    record, *_ = records_of(folder)
    (folder / "code/mine.py").write_text(PLUGINS.replace("gain: int = 1", "gain: int = 2"))
    assert rebuild_cell(record, folder).protection.protector.method.gain == 1


def test_other_inputs_are_refused_by_name(folder):
    record, *_ = records_of(folder)
    (folder / "code/level.txt").write_text("9")
    with pytest.raises(InputError, match=r"code/level\.txt is not what"):
        rebuild_cell(record, folder)
    (folder / "my clips/one.mkv").unlink()
    write_clip(folder / "my clips/one.mkv", pan("coffee"))
    with pytest.raises(InputError, match=r"my clips/one\.mkv is not what"):
        rebuild_cell(record, folder)


def test_format_1_is_refused_with_the_reason():
    (record,) = load_results([Path(__file__).parents[1] / "formats" / "1"]).records
    with pytest.raises(InputError, match="format 1"):
        rebuild_cell(record, Path())
