"""The paper suite's editors and metrics against UVCG, on one tiny clip and random weights.

It runs in one process, since each isolated editor would import its libraries anew.
"""

from itertools import product

import uvcg
from support.clips import pan
from support.encoders import save_random_backbone, save_tiny_clip
from support.pipelines import save_tiny_pipeline
from uvcg.harness.media.write import write_clip
from uvcg.harness.models.checkpoint import override_variable
from uvcg.harness.models.embeddings import DEFAULT_CLIP
from uvcg.harness.models.lpips import VGG

SHAPES = {"sd-1.4": "sd1", "sd-1.5": "sd1", "sd-2.1": "sd2", "instruct-pix2pix": "pix2pix"}


def test_uvcg_on_both_surrogates_meets_every_editor(tmp_path, monkeypatch, unisolated):
    def folder_for(model):
        monkeypatch.setenv(override_variable(model), str(folder := tmp_path / model))
        folder.mkdir(parents=True)
        return folder

    for seed, (model, shape) in enumerate(SHAPES.items()):
        save_tiny_pipeline(folder_for(model), shape, seed)
    save_tiny_clip(folder_for(DEFAULT_CLIP))
    save_random_backbone(folder_for(VGG.name), "vgg")
    save_random_backbone(folder_for("alexnet"), "alex")

    small = {"size": 32, "frames": 2, "protectors.steps": 1, "editors.steps": 1}
    small["protectors"] = ["none", {"name": "uvcg", "model": {"sweep": ["sd-1.4", "sd-2.1"]}}]
    small |= {"tokenflow.model": "sd-2.1", "tune-a-video.model": "sd-1.5"}
    small |= {"fatezero.model": "sd-1.4"}
    clip = {"prompts": ["a bronze dog"], "caption": "a dog"}
    for key, still in {"path": "astronaut", "target": "coffee"}.items():
        clip[key] = str(tmp_path / f"{key}.mkv")
        write_clip(clip[key], pan(still))
    records = uvcg.run("paper", tmp_path / "out", settings=small | {"clips": [clip]}).records

    assert {record.reason for record in records} == {None}
    protectors = {(record.protector.name, record.surrogate) for record in records}
    editors = {(record.editor.name, record.victim) for record in records}
    assert (len(protectors), len(editors)) == (4, 4)
    cells = {((r.protector.name, r.surrogate), (r.editor.name, r.victim)): r for r in records}
    assert set(cells) == set(product(protectors, editors))
    for editor in editors:
        assert cells[("none", None), editor].scores["ssim"] == 1
        first, second = (cells[("uvcg", model), editor] for model in ("sd-1.4", "sd-2.1"))
        assert first.shares_encoder
        assert first.scores == second.scores, "one encoder, so one protection"
        assert {"prompt-consistency-drop", "lpips-alex", "vmaf"} <= set(first.scores)
    report = (tmp_path / "out" / "leaderboard.md").read_text(encoding="utf-8")
    assert "0.2887" in report
    assert "| TokenFlow | Ours: UVCG (steps=1) on sd-1.4 = sd-2.1 |" in report
