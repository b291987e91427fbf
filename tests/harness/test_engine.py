"""The engine honours what methods declare, and gives each score its column."""

import itertools
from typing import ClassVar

import numpy as np
import pytest
import torch

import uvcg
from support.plugins import Motion
from uvcg.harness.contracts import StreamingMetric
from uvcg.harness.media.clip import read_clip
from uvcg.harness.media.write import write_clip
from uvcg.harness.run.stages import score

pytestmark = pytest.mark.usefixtures("no_reports")


def only_record(protector="none", out="out", **lists):
    named = {key: [f"plugins.py:{name}" for name in names] for key, names in lists.items()}
    settings = {"only": ["one"], "protectors": [protector], **named}
    (record,) = uvcg.run("suite.toml", out, settings=settings).records
    return record


def test_erasure_compares_both_clips_after_the_countermeasure(workspace, tiny_vae):
    record = only_record(
        {"name": "uvcg", "model": tiny_vae, "steps": 1},
        countermeasures=["Dim"],
        editors=[],
        metrics=["Erasure", "LatentGap"],
    )
    assert record.scores["Erasure"] < 15 / 2
    assert record.scores["LatentGap"] == pytest.approx(read_clip("one.mkv")[1:].mean() / 2, rel=0.1)


def test_a_clips_own_score_is_given_before_the_edit_too(workspace):
    scores = only_record(countermeasures=["Dim"], metrics=["Brightness", "Gap"]).scores
    dimmed = read_clip("one.mkv")[1:].mean() / 2
    assert scores["Brightness-unedited"] == pytest.approx(1000 * len("in bronze") + dimmed, abs=0.5)
    assert "Gap-unedited" not in scores


def test_an_unprompted_editor_is_scored_by_the_caption_and_against_its_input(workspace):
    workspace.edit_file("suite.toml", 'path = "one.mkv"', 'path = "one.mkv"\ncaption = "a hero"')
    level = read_clip("one.mkv").mean()
    # `Gap` itself is undefined, since the clean edit is black.
    assert only_record(editors=["Darken"], metrics=["Brightness", "Gap"]).scores == {
        "Brightness": 6000,
        "Brightness-clean": 6000,
        "Brightness-drop": 0,
        "Brightness-unedited": pytest.approx(6000 + level),
        "Gap-visibility": 0,
        "Gap-unedited": pytest.approx(level, rel=1e-4),
    }


def test_scene_lost_is_taken_after_the_countermeasure_on_both_branches(workspace):
    # The editor copies an upturned clip, so against the upright one it would keep too little.
    workspace.edit_file("plugins.py", "self.reframe(frames) / 2", "self.reframe(frames).flip(2)")
    workspace.edit_file("plugins.py", "return prepared * 0", "return prepared")
    settings = {
        "only": ["one"],
        "size": 64,
        "epsilon": 100,
        "protectors": ["none", "pattern"],
        "countermeasures": ["plugins.py:Dim"],
        "editors": ["plugins.py:Darken"],
        "metrics": ["scene-lost", "scene-kept"],
    }
    scores = {r.protector.name: r.scores for r in uvcg.run("suite.toml", settings=settings).records}
    assert scores["none"]["scene-lost"] == 0
    # The pattern hides the scene, but earns nothing from an editor that merely copies it.
    assert scores["pattern"]["scene-kept"] < 0.9
    assert scores["pattern"]["scene-lost"] == pytest.approx(0, abs=0.01)


def test_an_edit_may_have_the_shape_that_its_editor_declares(workspace):
    record = only_record("noise", editors=["Animate"], metrics=["Gap", "Aim"])
    assert sorted(record.scores) == ["Aim", "Aim-visibility", "Gap", "Gap-visibility"]
    assert record.previews["protected_edit"].endswith("-6.png")
    workspace.edit_file("plugins.py", "count: int = 6", "count: int = 5")
    assert "output_shape() gives 6 frames" in only_record(editors=["Animate"]).reason


def test_a_countermeasure_drops_only_the_frames_that_it_declares(workspace):
    workspace.edit_file("plugins.py", "self.reframe(frames) / 2", "frames[2:]")
    assert (
        "4 frames into 2, where its reframe() gives 3"
        in only_record(countermeasures=["Dim"]).reason
    )


def test_a_mask_is_reframed_with_the_clip_and_keys_the_edit(workspace):
    workspace.edit_file("suite.toml", 'path = "one.mkv"', 'path = "one.mkv"\nmask = "mask.mkv"')
    clip = read_clip("one.mkv")
    for masked_frame, blackened in ((0, 0), (1, clip[1].mean() / 2 / 3)):
        mask = np.zeros_like(clip)
        mask[masked_frame] = 255
        write_clip("mask.mkv", mask, overwrite=True)
        record = only_record(countermeasures=["Dim"], editors=["Blacken"], metrics=["Gap"])
        assert record.scores["Gap-unedited"] == pytest.approx(blackened, abs=0.2)


def test_gradient_evaluations_are_unknown_unless_counted(workspace):
    counts = [
        only_record(protector, editors=[]).cost.gradient_evaluations
        for protector in ("plugins.py:Motion", "noise", "plugins.py:Drift")
    ]
    assert counts == [None, 0, 4]


def test_a_protector_chooses_the_length_of_each_window(workspace):
    class Causal(uvcg.Protector):
        def window_length(self, start=0):
            return 1 if start else 2

        def protect(self, window, state):
            uvcg.tally(f"from {window.start}", len(window.frames))
            return window.frames, state

    assert only_record(Causal(), editors=[]).cost.counts == {"from 0": 2, "from 2": 1, "from 3": 1}


def test_a_state_may_hold_any_kind_of_tensor(workspace):
    class Stateful(uvcg.Protector):
        def protect(self, window, state):
            same = window.frames.transpose(2, 3).bfloat16()
            odd = {"step": torch.tensor(1), "none": torch.ones(0), "wave": torch.ones(2).cfloat()}
            return window.frames, {"first": same, "second": same, **odd}

    assert only_record(Stateful(), editors=[]).status == "ok"


def test_a_protectors_own_warm_up_must_succeed(workspace):
    class Broken(Motion):
        def warm_up(self, window):
            raise ValueError("a real fault")

    assert "a real fault" in only_record(Broken(), editors=[]).reason


def test_a_metric_gets_a_long_clip_a_part_at_a_time():
    frame, read = np.zeros((512, 512, 3), np.uint8), []

    class Watcher(StreamingMetric):
        stronger: ClassVar = "higher"

        def score_parts(self, parts):
            seen = [(len(part.other), len(part.target), len(read)) for part in parts]
            assert seen == [(4, 4, 4), (4, 4, 8), (2, 2, 10)]
            return 1

    watched = (read.append(number) or frame for number in range(10))
    assert score(Watcher(), watched, [frame] * 10, itertools.repeat(frame)) == 1


def test_an_edit_is_keyed_on_the_caption_and_the_precision(workspace, monkeypatch):
    workspace.edit_file("plugins.py", "return prepared * 0", 'log("edit"); return prepared * 0')

    def edits(dtype):
        monkeypatch.setenv("UVCG_DTYPE", dtype)
        only_record(editors=["Darken"], metrics=["Gap"])
        return len(workspace.events())

    assert [edits("float32"), edits("float32"), edits("bfloat16")] == [1, 0, 1]
    workspace.edit_file("suite.toml", 'path = "one.mkv"', 'path = "one.mkv"\ncaption = "a hero"')
    assert edits("bfloat16") == 1


def test_a_kept_record_is_never_labelled_by_an_old_default(workspace):
    protector = {"name": "plugins.py:Drift", "strength": 1}
    workspace.edit_file("plugins.py", "    strength: float", "    version = 1\n    strength: float")
    assert only_record(protector, editors=[]).protector.overrides == {}
    workspace.events()
    workspace.edit_file("plugins.py", "strength: float = 1", "strength: float = 2")
    assert only_record(protector, editors=[]).protector.overrides == {"strength": 1}
    assert workspace.events() == []


def test_every_kind_of_method_is_loaded_before_it_runs(workspace):
    kinds = {"Dim": "Countermeasure", "Darken": "Editor", "Gap": "Metric"}
    for name, kind in kinds.items():
        head = f"class {name}({kind}):\n"
        workspace.edit_file("plugins.py", head, f"{head}    def load(self): log('{name}')\n")
    only_record(countermeasures=["Dim"], editors=["Darken"], metrics=["Gap"])
    assert set(workspace.events()) == kinds.keys()


@pytest.mark.parametrize(
    ("old", "new"),
    [("import torch", "sys.exit(0)"), ("if not self.works:", "if sys.exit(0):")],
    ids=["import", "check"],
)
def test_a_method_that_exits_before_the_run_does_not_end_the_users_script(workspace, old, new):
    workspace.edit_file("plugins.py", old, new)
    with pytest.raises(uvcg.ContractError, match=r"sys\.exit"):
        uvcg.run("suite.toml")


def test_a_metric_with_no_direction_is_refused(workspace):
    workspace.edit_file("plugins.py", 'stronger = "lower"', "")
    with pytest.raises(uvcg.InputError, match="must declare stronger"):
        only_record(metrics=["Aim"])
