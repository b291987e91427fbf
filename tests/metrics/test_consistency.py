import json
import shutil
from itertools import pairwise

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from support.clips import pan
from uvcg import InputError, Sample
from uvcg.harness.models.checkpoint import override_variable
from uvcg.harness.models.embeddings import clip_checkpoint
from uvcg.harness.models.resident import release_models
from uvcg.harness.util.frames import to_frames
from uvcg.metrics.consistency import (
    DEFAULT_CLIP,
    DEFAULT_DINO,
    DinoConsistency,
    FrameConsistency,
    PromptConsistency,
    load_clip,
)


def alone(frames, prompt=None):
    return Sample(frames, frames, prompt=prompt)


def test_clip_scores_equal_open_clip_used_frame_by_frame(stand_ins):
    import open_clip

    model, prompt = stand_ins[DEFAULT_CLIP], "an astronaut"
    pixels = pan(frames=18, height=40, width=56)  # More than one batch.
    network, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{model}")
    images = [network.encode_image(preprocess(Image.fromarray(frame))[None]) for frame in pixels]
    text = network.encode_text(open_clip.tokenize([prompt]))
    to_text = torch.cat([torch.cosine_similarity(image, text) for image in images])
    to_next = torch.cat([torch.cosine_similarity(*pair) for pair in pairwise(images)])

    sample = alone(to_frames(pixels), prompt)
    assert PromptConsistency(model=model).score(sample) == pytest.approx(
        to_text.mean().item(), abs=1e-6
    )
    assert FrameConsistency(model=model).score(sample) == pytest.approx(
        to_next.mean().item(), abs=1e-6
    )


def test_the_default_clip_is_open_clips_openai_vit_b_32():
    import open_clip

    assert open_clip.get_pretrained_cfg("ViT-B-32", "openai")["hf_hub"] == f"{DEFAULT_CLIP}/"


def test_only_the_default_clip_is_forced_to_quick_gelu(stand_ins, tmp_path, monkeypatch):
    folder = shutil.copytree(stand_ins[DEFAULT_CLIP], tmp_path / "clip")
    config = json.loads((folder / "open_clip_config.json").read_text())
    del config["model_cfg"]["quick_gelu"]
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    monkeypatch.setenv(override_variable(DEFAULT_CLIP), str(folder))
    release_models()
    quick, default, plain = (
        load_clip(model).texts(["a camel"])
        for model in (stand_ins[DEFAULT_CLIP], DEFAULT_CLIP, str(folder))
    )
    release_models()
    assert torch.equal(default, quick)
    assert not torch.equal(plain, quick)


@pytest.mark.parametrize("metric", [FrameConsistency, DinoConsistency])
@pytest.mark.parametrize("fault", ["absent", "cut short", "a tensor short"])
def test_incomplete_weights_are_never_made_up(stand_ins, metric, fault, tmp_path):
    folder = shutil.copytree(stand_ins[metric().model], tmp_path / "model")
    (file,) = folder.glob("*.safetensors")
    if fault == "absent":
        file.unlink()
    elif fault == "cut short":
        file.write_bytes(file.read_bytes()[:-8])
    else:
        save_file({key: value.clone() for key, value in list(load_file(file).items())[1:]}, file)
    with pytest.raises(InputError, match=r"lacks|damaged|cannot be loaded"):
        metric(model=str(folder)).score(alone(torch.zeros(2, 3, 8, 8)))


@pytest.mark.parametrize(
    "metric",
    [
        pytest.param(DinoConsistency, marks=pytest.mark.weights, id=DEFAULT_DINO),
        pytest.param(FrameConsistency, marks=pytest.mark.weights, id=DEFAULT_CLIP),
    ],
)
def test_real_weights_tell_a_pan_from_a_cut(metric):
    astronaut, coffee = (to_frames(pan(still, 2, 224, 224)) for still in ("astronaut", "coffee"))
    assert metric().score(alone(astronaut)) > 0.9
    assert metric().score(alone(torch.stack([astronaut[0], coffee[0]]))) < 0.7


@pytest.mark.weights
def test_real_clip_prefers_the_right_prompt():
    frames = to_frames(pan("astronaut", 1, 224, 224))
    right, wrong = (
        PromptConsistency().score(alone(frames, prompt))
        for prompt in ("a portrait of an astronaut", "a cup of coffee")
    )
    assert right > 0.25 > wrong


@pytest.mark.weights
def test_real_clip_equals_open_clips_own_quick_gelu_model():
    import open_clip

    weights = clip_checkpoint(DEFAULT_CLIP).fetch() / "open_clip_model.safetensors"
    network, preprocess = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", str(weights))
    pixels, prompt = pan("astronaut", 2, 96, 128), "a portrait of an astronaut"
    with torch.no_grad():
        images = torch.stack([preprocess(Image.fromarray(frame)) for frame in pixels])
        first, second = network.eval().encode_image(images, normalize=True)
        (text,) = network.encode_text(open_clip.tokenize([prompt]), normalize=True)
    sample = alone(to_frames(pixels), prompt)
    to_text, to_next = ((first + second) @ text / 2).item(), (first @ second).item()
    assert PromptConsistency().score(sample) == pytest.approx(to_text, abs=1e-5)
    assert FrameConsistency().score(sample) == pytest.approx(to_next, abs=1e-5)
