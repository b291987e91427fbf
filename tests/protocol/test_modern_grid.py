"""The modern suite's editors against each autoencoder, on one tiny clip and random weights.

It runs in one process, since each isolated editor would import its libraries anew.
"""

from itertools import product

import numpy as np

import uvcg
from support.clips import pan
from support.encoders import save_tiny_clip
from support.modern import EDITORS, save_tiny_transformer_pipeline
from support.vae import save_tiny_vae
from uvcg.harness import registry
from uvcg.harness.media.write import write_clip
from uvcg.harness.models.checkpoint import override_variable
from uvcg.harness.models.embeddings import DEFAULT_CLIP

SHARED_ENCODERS = {
    "sd-vae": set(),
    "wan-2.1-vae": {"wan-video", "wan-vace"},
    "wan-2.2-vae": {"lucy-edit", "wan-animate-frame"},
    "flux-2-vae": {"flux-klein"},
}


def test_every_surrogate_meets_every_editor(tmp_path, monkeypatch, unisolated, no_reports):
    def point(model, folder):
        monkeypatch.setenv(override_variable(model), str(folder))

    for name in EDITORS:
        model = registry.create("editor", name).model
        point(model, save_tiny_transformer_pipeline(tmp_path / name, name))
    for name in SHARED_ENCODERS:
        point(name, save_tiny_vae(tmp_path / name, name))
    (tmp_path / "clip").mkdir()
    point(DEFAULT_CLIP, save_tiny_clip(tmp_path / "clip"))

    clip = {"prompts": ["a bronze dog"], "caption": "a dog"}
    mask = np.zeros_like(pan("astronaut"))
    mask[:, :8] = 255
    for key, pixels in {"path": pan("astronaut"), "target": pan("coffee"), "mask": mask}.items():
        clip[key] = str(tmp_path / f"{key}.mkv")
        write_clip(clip[key], pixels)
    small = {"clips": [clip], "only": ["path"], "size": "48x32", "frames": 2}
    small |= {"metrics": ["prompt-consistency", "content-erased", "psnr"]}
    small |= {"protectors.steps": 1, "editors.steps": 1, "editors.length": 1}
    small["protectors"] = ["none", {"name": "uvcg", "model": {"sweep": list(SHARED_ENCODERS)}}]
    small |= {"countermeasures": ["trim"], "second_seed": False}
    small["editors"] = [{"name": name} for name in EDITORS]
    records = uvcg.run("modern", tmp_path / "out", settings=small).records

    assert {record.reason for record in records} == {None}
    cells = {(record.surrogate, record.editor.name) for record in records}
    assert cells == set(product([None, *SHARED_ENCODERS], EDITORS))
    for record in records:
        assert {"content-erased", "prompt-consistency-drop"} <= record.scores.keys()
        if record.protector.name == "uvcg":
            assert record.shares_encoder == (
                record.editor.name in SHARED_ENCODERS[record.surrogate]
            )
        if record.protector.name == "none":
            assert record.scores["psnr"] == float("inf")
