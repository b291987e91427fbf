"""What every diffusion editor promises."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.clips import pan
from support.pipelines import assert_far
from uvcg import ContractError, IncompatibleError, InputError, Prompt
from uvcg.editors.diffusion import diffusion_base
from uvcg.editors.diffusion.diffusion_base import DiffusionEditor
from uvcg.harness.models.denoiser import Denoiser
from uvcg.harness.registry import create, find, names
from uvcg.harness.util.frames import to_frames, to_pixels

QUICK = {
    "sdedit": {"strength": 1.0},
    "tokenflow": {"inversion_steps": 2, "chunk_size": 2},
    "tune-a-video": {"tuning_steps": 1, "learning_rate": 0.01},
    "fatezero": {"blend_source": ["cat"], "min_cross_frame_width": 16},
}
DOG, FOX = Prompt(text="a dog"), Prompt(text="one red fox")
each_editor = pytest.mark.parametrize(
    "name", [n for n in names("editor") if issubclass(find("editor", n), DiffusionEditor)]
)


def build(name, models, shape="sd1"):
    model = models["pix2pix" if name == "text2video-zero" else shape]
    return create("editor", name, {"model": model, "steps": 2, **QUICK.get(name, {})})


@each_editor
def test_one_frame_of_an_awkward_size_comes_back_whole(name, models):
    frames = to_frames(pan(frames=1, height=9, width=21))
    editor = build(name, models, "velocity").model_copy(update={"steps": 1, "inversion_steps": 1})
    editor.check()
    edited = editor.edit(editor.prepare(frames, "a cat", 0), DOG, 0)
    assert to_pixels(edited).shape == (1, 9, 21, 3)


@each_editor
def test_an_edit_depends_on_its_own_inputs_alone(name, models, frames, monkeypatch):
    editor = build(name, models)
    shared = editor.denoiser
    probe = torch.ones(2, editor.input_channels, 4, 4).cumsum(0), 500, shared.embed("")
    stock, random_state = shared.predict(*probe), torch.get_rng_state()
    prepared = editor.prepare(frames, "a cat", 0)
    first = editor.edit(prepared, DOG, 0)
    assert first.shape == frames.shape
    assert torch.equal(torch.get_rng_state(), random_state)

    rival = editor.prepare(frames[:1].flip(3), "a cat", 1)
    assert_far(editor.edit(prepared, FOX, 0), first)
    with monkeypatch.context() as patch:
        patch.setattr("uvcg.harness.models.denoiser.require_finite", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            editor.edit(rival, FOX, 1)

    assert torch.equal(editor.edit(prepared, DOG, 0), first)
    assert torch.equal(shared.predict(*probe), stock)


@each_editor
def test_half_precision_stays_near_full_precision(name, models, frames, monkeypatch):
    editor = build(name, models, "sd2").model_copy(update={"learning_rate": 3e-5})
    full = editor.edit(editor.prepare(frames[:2], "a cat", 0), DOG, 0)
    monkeypatch.setattr(diffusion_base, "editing_dtype", lambda: torch.float16)
    half = editor.edit(editor.prepare(frames[:2], "a cat", 0), DOG, 0)
    assert half.dtype == torch.float32
    assert 0 < (half - full).abs().mean() < 0.02


@each_editor
def test_latents_that_are_not_finite_fail_the_cell(name, models, frames, monkeypatch):
    editor = build(name, models)
    context = editor.denoiser.embed("")
    monkeypatch.setattr(Denoiser, "embed", lambda *_: context * torch.nan)
    with pytest.raises(ContractError, match="NaN or infinity"):
        editor.edit(editor.prepare(frames, "a cat", 0), DOG, 0)


@each_editor
def test_a_unet_of_the_wrong_kind_is_skipped_with_the_reason(name, models):
    wrong = models["sd1" if name == "text2video-zero" else "pix2pix"]
    with pytest.raises(IncompatibleError, match=r"takes \d channels"):
        create("editor", name, {"model": wrong}).check()


@pytest.mark.parametrize(
    ("name", "file", "change", "reason"),
    [
        ("sdedit", "unet/config.json", {"addition_embed_type": "text_time"}, "more than a prompt"),
        ("sdedit", "scheduler/scheduler_config.json", {"prediction_type": "sample"}, "predicts"),
        ("tokenflow", "unet/config.json", {"layers_per_block": 1}, "four levels"),
        ("fatezero", "unet/config.json", {"layers_per_block": 1}, "four levels"),
    ],
)
def test_other_architectures_are_skipped(name, file, change, reason, models, tmp_path):
    folder = shutil.copytree(models["sd1"], tmp_path / "other")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))
    with pytest.raises(IncompatibleError, match=reason):
        create("editor", name, {"model": str(folder)}).check()


@pytest.mark.parametrize(
    "file", ["unet/diffusion_pytorch_model.safetensors", "text_encoder/model.safetensors"]
)
@pytest.mark.parametrize("damage", ["incomplete", "truncated"])
def test_damaged_weights_are_refused(file, damage, models, tmp_path):
    folder = shutil.copytree(models["sd1"], tmp_path / "damaged")
    weights = load_file(Path(models["sd1"], file))
    del weights[max(weights)]
    save_file(weights, folder / file, metadata={"format": "pt"})
    if damage == "truncated":
        (folder / file).write_bytes((folder / file).read_bytes()[:500])
    with pytest.raises(InputError, match="download it again"):
        create("editor", "sdedit", {"model": str(folder)}).load()


def test_a_pipeline_that_diffusers_saved_again_loads(models, tmp_path):
    folder = shutil.copytree(models["sd2"], tmp_path / "resaved")
    original = build("sdedit", models, "sd2").denoiser
    shutil.rmtree(folder / "tokenizer")
    original.tokenizer.save_pretrained(folder / "tokenizer")
    resaved = create("editor", "sdedit", {"model": str(folder)}).denoiser
    assert torch.equal(resaved.embed("a cat"), original.embed("a cat"))


@pytest.mark.gpu
@each_editor
def test_cuda_agrees_with_the_cpu(name, models, frames, monkeypatch):
    editor = build(name, models).model_copy(update={"learning_rate": 3e-5})
    on_cpu = editor.edit(editor.prepare(frames, "a cat", 0), DOG, 0)
    monkeypatch.setenv("UVCG_DEVICE", "cuda")
    on_cuda = editor.edit(editor.prepare(frames.cuda(), "a cat", 0), DOG, 0)
    assert (on_cuda.cpu() - on_cpu).abs().mean() < 0.02


@pytest.mark.checkpoints
@each_editor
def test_real_weights_follow_the_prompt(name, monkeypatch):
    from uvcg.harness.models.embeddings import DEFAULT_CLIP, load_clip

    monkeypatch.delenv("UVCG_DEVICE")
    frames = to_frames(pan("chelsea", frames=2, height=512, width=512))
    prompt = Prompt(text="a pencil sketch of a cat", instruction="make it a pencil sketch")
    editor = create("editor", name, {"steps": 20})
    editor.check()
    edited = editor.edit(editor.prepare(frames, "a photo of a cat", 0), prompt, 0)
    clip = load_clip(DEFAULT_CLIP)
    before, after = (clip.images(video) @ clip.texts([prompt.text]).T for video in (frames, edited))
    assert after.mean() > before.mean()
