"""`uvcg reproduce`: a record holds all it takes to run its cell again, and no folder's name."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import uvcg
from support.clips import pan
from uvcg.harness.media.write import write_clip

PLUGINS = """
import uvcg

class Weighted(uvcg.Protector):
    weights: uvcg.LocalPath = "level.txt"
    gain: int = 1

    def protect(self, window, state):
        return window.project(window.frames + self.gain / 255), state

class Fill(uvcg.Editor):
    needs_mask = True
    shade: float = 0

    def prepare(self, frames, caption, seed, mask):
        return frames * mask

    def edit(self, prepared, prompt, seed):
        return prepared * self.shade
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


ALLOW = "--allow", "code/mine.py:Weighted", "--allow", "code/mine.py:Fill"


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny_vae):
    """A folder in which the suite has run, with the suite's file deleted."""
    folder = tmp_path_factory.mktemp("home") / "Some Person"
    for name in ("code", "my clips"):
        (folder / name).mkdir(parents=True)
    (folder / "code/mine.py").write_text(PLUGINS)
    (folder / "code/level.txt").write_text("2")
    (folder / "suite.toml").write_text(SUITE)
    shutil.copytree(tiny_vae, folder / "vae")
    write_clip(folder / "my clips/one.mkv", clip := pan())
    write_clip(folder / "my clips/mask.png", np.full_like(clip[:1], 255))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UVCG_CACHE", str(folder.parent / "cache"))
        patch.setattr("uvcg.harness.api.write_reports", lambda *_: None)
        uvcg.run(folder / "suite.toml", folder / "out")
    (folder / "suite.toml").unlink()
    return folder


@pytest.fixture
def records(finished, workspace):
    """The records by their protector's name, in a workspace with a copy of their folder."""
    shutil.copytree(finished, "moved")
    stored = [json.loads(file.read_text()) for file in Path("moved/out/records").iterdir()]
    return {record["protector"]["name"]: record for record in stored}


def reproduce(workspace, record, *options):
    Path("record.json").write_text(json.dumps(record))
    return workspace.uvcg("reproduce", "record.json", "--folder", "moved", *options)


def test_every_cell_is_reproduced_from_a_moved_folder_without_its_suite(workspace, records):
    assert records.keys() == {"Weighted", "uvcg", "second-seed"}
    assert "Some Person" not in json.dumps(records)
    for record in records.values():
        assert reproduce(workspace, record, *ALLOW, "--tolerance", 0) == 0, workspace.stdout


def test_a_surrogate_in_a_subfolder_is_still_the_judge(workspace, records):
    Path("moved/vae").rename("moved/code/vae")
    records["uvcg"]["protector"]["recipe"]["model"] = "code/vae"
    assert reproduce(workspace, records["uvcg"], *ALLOW) == 0


def test_a_default_that_has_changed_keeps_its_recorded_value(workspace, records):
    workspace.edit_file("moved/code/mine.py", "gain: int = 1", "gain: int = 2")
    assert reproduce(workspace, records["Weighted"], *ALLOW, "--tolerance", 0) == 0


@pytest.mark.parametrize("scores", [{"psnr": 2.0}, {}])
def test_a_false_score_fails_and_so_does_no_score(workspace, records, scores):
    assert reproduce(workspace, records["Weighted"] | {"scores": scores}, *ALLOW) == 1
    assert workspace.stdout.splitlines()[-1].startswith("Failed")


def test_other_inputs_are_refused_by_name(workspace, records):
    Path("moved/code/level.txt").write_text("9")
    assert reproduce(workspace, records["Weighted"], *ALLOW) == 2
    assert "code/level.txt is not what" in workspace.stderr
    write_clip("moved/my clips/one.mkv", pan("coffee"), overwrite=True)
    assert reproduce(workspace, records["Weighted"], *ALLOW) == 2
    assert "my clips/one.mkv is not what" in workspace.stderr


def test_a_plugin_is_not_even_imported_unless_it_is_allowed(workspace, records):
    Path("moved/other.py").write_text("open('imported', 'w')")
    record = records["Weighted"]
    record["countermeasure"]["recipe"]["chain"].append({"name": "other.py:Link"})
    assert reproduce(workspace, record, *ALLOW) == 2
    assert workspace.stderr.endswith("add --allow other.py:Link\n")
    assert not Path("imported").exists()


def test_a_program_runs_only_if_its_whole_command_line_is_allowed(workspace):
    arguments = ["sh", "-c", "touch ran; cp -r $0/. $1", "{input}", "{output}"]
    editors = f'editors=[{{name="command", arguments={json.dumps(arguments)}}}]'
    assert workspace.run('protectors=["noise"]', 'only=["one"]', editors) == 0
    Path("ran").unlink()
    (file,) = Path("out/records").iterdir()
    assert workspace.uvcg("reproduce", file, "--allow", "command", "--allow", "sh") == 2
    advice = shlex.split(workspace.stderr.partition(" add ")[2])

    record = json.loads(file.read_text())
    record["prompt"]["settings"] = {"command": {"arguments": [*arguments, "more"]}}
    Path("changed.json").write_text(json.dumps(record))
    assert workspace.uvcg("reproduce", "changed.json", *advice) == 2
    assert not Path("ran").exists()
    assert workspace.uvcg("reproduce", file, *advice) == 0
    assert Path("ran").exists()


def test_a_plugin_that_the_command_line_added_is_found_and_run_again(workspace, monkeypatch):
    (elsewhere := workspace.path / "elsewhere").mkdir()
    shutil.copy("plugins.py", elsewhere / "mine.py")
    monkeypatch.chdir(elsewhere)
    settings = 'protectors=["mine.py:Drift"]', 'only=["one"]', "editors=[]"
    assert (
        workspace.uvcg("run", "../suite.toml", "--out=out", *(f"--set={s}" for s in settings)) == 0
    )
    (record,) = (elsewhere / "out" / "records").iterdir()
    workspace.events()
    assert workspace.uvcg("reproduce", record, "--folder", "..", "--allow", "mine.py:Drift") == 0
    assert "protect one 0" in workspace.events()


def test_a_record_of_format_1_is_refused_with_the_reason(workspace):
    (record,) = (Path(__file__).parents[1] / "formats/1/records").iterdir()
    assert workspace.uvcg("reproduce", record) == 2
    assert "does not say where its clip is" in workspace.stderr
