"""The adapters on diffusers' Wan and FLUX.2 pipelines."""

import json
import shutil

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from support.clips import pan
from support.modern import EDITORS, save_tiny_transformer_pipeline
from uvcg import IncompatibleError, InputError, Prompt
from uvcg.harness.models.resident import release_models
from uvcg.harness.registry import create
from uvcg.harness.util.frames import to_frames

PROMPT = Prompt(text="a bronze dog", instruction="make it bronze")
each_editor = pytest.mark.parametrize("name", EDITORS)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modern")
    return {name: save_tiny_transformer_pipeline(folder / name, name) for name in EDITORS}


def build(name, saved, **parameters):
    length = {"length": 5} if name == "wan-animate-frame" else {}
    return create("editor", name, {"model": saved[name], "steps": 2, **length, **parameters})


def left_half(pixels):
    mask = np.zeros_like(pixels)
    mask[:, :, : pixels.shape[2] // 2] = 255
    return mask


def edit(editor, pixels, prompt=PROMPT, seed=7):
    mask = {"mask": to_frames(left_half(pixels))} if editor.needs_mask else {}
    return editor.edit(editor.prepare(to_frames(pixels), "a dog", seed, **mask), prompt, seed)


def images(pixels):
    return [Image.fromarray(frame) for frame in pixels]


@each_editor
def test_it_gives_the_frames_of_a_direct_call_with_its_makers_settings(name, saved):
    pixels = pan(frames=2 if name == "flux-klein" else 5, height=64, width=64)
    editor = build(name, saved)
    editor.check()
    stock = getattr(diffusers, editor.pipeline_class).from_pretrained(saved[name])
    video, mask = images(pixels), left_half(pixels)
    greyed = images(np.where(mask, 128, pixels))
    calls = {
        "wan-video": [{"video": video, "strength": 0.75, "guidance_scale": 6}],
        "wan-vace": [{"video": greyed, "mask": images(mask), "num_frames": 5}],
        "lucy-edit": [{"video": video, "num_frames": 5}],
        "wan-animate-frame": [{"image": video[0], "num_frames": 5}],
        "flux-klein": [{"image": image} for image in video],
    }[name]
    text = PROMPT.instruction if name in ("lucy-edit", "flux-klein") else PROMPT.text
    common = {"prompt": text, "height": 64, "width": 64, "num_inference_steps": 2}
    if name != "flux-klein":
        shift = {"wan-video": 8, "wan-vace": 16}.get(name, 5)
        stock.scheduler = type(stock.scheduler).from_config(
            stock.scheduler.config, flow_shift=shift
        )
        assert editor.negative_prompt.startswith("色调艳丽") == (name != "lucy-edit")
        common["negative_prompt"] = editor.negative_prompt
    outputs = [
        stock(**call, **common, generator=torch.Generator().manual_seed(7), output_type="np")[0]
        for call in calls
    ]
    expected = np.concatenate(outputs).reshape(-1, 64, 64, 3)
    edited = edit(editor, pixels)
    assert np.array_equal(edited.permute(0, 2, 3, 1), expected)
    assert edited.std() > 0.01


@each_editor
def test_an_awkward_clip_comes_back_whole_and_its_last_frame_counts(name, saved):
    pixels = pan(frames=3, height=19, width=48)
    animates = name == "wan-animate-frame"
    editor = build(name, saved, steps=1, **({"frame": 2, "length": 4} if animates else {}))
    edited = edit(editor, pixels)
    assert edited.shape == (4 if animates else 3, 3, 19, 48)
    assert editor.output_shape(3, 19, 48) == (len(edited), 19, 48)
    pixels[-1] = 255 - pixels[-1]
    assert not torch.equal(edit(editor, pixels), edited)


def test_wan_video_keeps_as_much_of_the_clip_as_stable_diffusion_does():
    editor = create("editor", "wan-video")
    scheduler = diffusers.UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=editor.shift
    )
    scheduler.set_timesteps(editor.steps)
    noise = float(scheduler.sigmas[editor.steps - int(editor.strength * editor.steps)])
    assert (1 - noise) / noise == pytest.approx(0.21, abs=0.02)


@pytest.mark.parametrize("name", ["wan-video", "flux-klein"])
def test_an_editors_precision_is_its_own(name, saved, monkeypatch):
    monkeypatch.setenv("UVCG_DTYPE", "float32")
    editor = build(name, saved, steps=1, precision="float16")
    assert edit(editor, pan(frames=1)).isfinite().all()
    assert editor.pipeline.transformer.dtype == torch.float16
    assert editor.pipeline.text_encoder.dtype == torch.bfloat16


def test_klein_offloads_only_its_text_encoder_and_reads_it_once_for_all_frames(saved, monkeypatch):
    class Card(str):
        """The CPU to PyTorch, and CUDA to the loader."""

        type = "cuda"

    editor, pixels, readings = build("flux-klein", saved, steps=1), pan(frames=3), []
    expected = edit(editor, pixels)
    release_models()
    monkeypatch.setattr("uvcg.harness.models.pipeline.device", lambda: Card("cpu"))
    pipeline = editor.pipeline
    # diffusers finds a pipeline's device by looking for a network that is on a real card.
    monkeypatch.setattr(type(pipeline), "device", torch.device("cpu"))
    pipeline.text_encoder.register_forward_hook(lambda *_: readings.append(1))
    assert torch.equal(edit(editor, pixels), expected)
    release_models()
    assert len(readings) == 2  # The prompt, and the empty negative one.
    offloaded = [name for name, part in pipeline.components.items() if hasattr(part, "_hf_hook")]
    assert offloaded == ["text_encoder"]


@pytest.mark.gpu
@each_editor
def test_it_runs_with_its_networks_offloaded_and_repeats(name, saved, monkeypatch):
    monkeypatch.setenv("UVCG_DEVICE", "cuda")
    first, second = (edit(build(name, saved), pan(frames=2)) for _ in range(2))
    assert torch.equal(first, second)


def test_vace_never_sees_what_it_paints_over_unless_asked(saved):
    pixels = pan(frames=1, height=16, width=32)
    changed = np.where(left_half(pixels), 255 - pixels, pixels)
    for inpaint in (True, False):
        editor = build("wan-vace", saved, steps=1, inpaint=inpaint)
        assert torch.equal(edit(editor, pixels), edit(editor, changed)) == inpaint


@pytest.mark.parametrize(
    ("name", "model", "reason"),
    [
        ("wan-video", "wan-animate-frame", "Wan 2.2's VAE"),
        ("wan-video", "lucy-edit", r"takes \d+ channels"),
        ("wan-vace", "wan-video", "not WanVACETransformer3DModel"),
        ("lucy-edit", "wan-animate-frame", r"takes \d+ channels"),
        ("wan-animate-frame", "wan-video", "not trained to start from an image"),
        ("flux-klein", "wan-video", "not Qwen3ForCausalLM"),
    ],
)
def test_a_model_that_cannot_work_is_skipped_with_the_reason(name, model, reason, saved):
    with pytest.raises(IncompatibleError, match=reason):
        create("editor", name, {"model": saved[model]}).check()


def test_a_model_with_a_second_transformer_is_skipped(saved, tmp_path):
    index = shutil.copytree(saved["wan-video"], tmp_path / "large") / "model_index.json"
    second = {"transformer_2": ["diffusers", "WanTransformer3DModel"]}
    index.write_text(json.dumps(json.loads(index.read_text()) | second))
    with pytest.raises(IncompatibleError, match="transformer_2"):
        create("editor", "wan-video", {"model": str(index.parent)}).check()


def test_missing_weights_are_refused(saved, tmp_path):
    folder = shutil.copytree(saved["wan-video"], tmp_path / "damaged")
    file = folder / "transformer" / "diffusion_pytorch_model.safetensors"
    save_file(dict(sorted(load_file(file).items())[1:]), file)
    with pytest.raises(InputError, match="download it again"):
        edit(create("editor", "wan-video", {"model": str(folder)}), pan(frames=1))


# From diffusers' conversion scripts, with each maker's count of parameters in billions.
WAN_1_3B = {"num_attention_heads": 12, "num_layers": 30, "ffn_dim": 8960}
WAN_5B = {"num_attention_heads": 24, "num_layers": 30, "ffn_dim": 14336, "out_channels": 48}
WAN_2_1_VAE, WAN_2_2_VAE = {"z_dim": 16}, {"z_dim": 48, "scale_factor_spatial": 16}
REAL = {
    "wan-video": (WAN_1_3B, WAN_2_1_VAE, 1.4),
    "wan-vace": (WAN_1_3B | {"vace_layers": list(range(0, 30, 2))}, WAN_2_1_VAE, 2.2),
    "wan-animate-frame": (WAN_5B | {"in_channels": 48}, WAN_2_2_VAE, 5.0),
    "lucy-edit": (WAN_5B | {"in_channels": 96}, WAN_2_2_VAE, 5.0),
}


@pytest.mark.parametrize("name", REAL)
def test_the_real_configuration_is_accepted_and_takes_the_padded_clip(name, saved, tmp_path):
    settings, vae, billions = REAL[name]
    folder = shutil.copytree(saved[name], tmp_path / name)
    editor = create("editor", name, {"model": str(folder)})
    with torch.device("meta"):
        transformer = getattr(diffusers, editor.required_classes["transformer"])(**settings)
    transformer.save_config(folder / "transformer")
    assert json.loads((folder / "vae" / "config.json").read_text()).items() >= vae.items()
    editor.check()
    assert transformer.num_parameters() / 1e9 == pytest.approx(billions, abs=0.06)

    video = editor.images(torch.zeros(8, 3, 48, 100))
    stride = vae.get("scale_factor_spatial", 8)
    assert (len(video), video[0].size) == (9, (128, 64) if stride == 16 else (112, 48))
    grid = 3, video[0].height // stride, video[0].width // stride
    transformer.blocks = transformer.blocks[:1]
    with torch.device("meta"), torch.no_grad():
        control = {"control_hidden_states": torch.empty(1, 96, *grid)} if "vace" in name else {}
        latents = torch.empty(1, transformer.config.in_channels, *grid)
        (prediction,) = transformer(
            latents, torch.empty(1), torch.empty(1, 512, 4096), **control, return_dict=False
        )
    assert prediction.shape == (1, vae["z_dim"], *grid)


def test_kleins_real_configuration_takes_its_packed_latents():
    shape = {"num_layers": 5, "num_single_layers": 20, "num_attention_heads": 24}
    with torch.device("meta"):
        transformer = diffusers.Flux2Transformer2DModel(
            joint_attention_dim=7680, guidance_embeds=False, **shape
        )
        latents = diffusers.AutoencoderKLFlux2().encode(torch.empty(1, 3, 64, 80)).latent_dist.mean
    assert transformer.num_parameters() / 1e9 == pytest.approx(3.9, abs=0.06)
    assert latents.shape == (1, transformer.config.in_channels // 4, 8, 10)
