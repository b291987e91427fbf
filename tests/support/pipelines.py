"""Stable Diffusion pipelines with random weights, small enough to run in a test."""

import json
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import save_file

from support.vae import build_tiny_vae

_UNETS = {
    "sd1": {"attention_head_dim": 2, "cross_attention_dim": 16},
    "sd2": {
        "attention_head_dim": (1, 2, 4, 4),
        "cross_attention_dim": 24,
        "use_linear_projection": True,
    },
    "pix2pix": {"attention_head_dim": 2, "cross_attention_dim": 16, "in_channels": 8},
}
_START, _END = "<|startoftext|>", "<|endoftext|>"


def save_tiny_pipeline(folder, shape, seed=0, prediction_type="epsilon"):
    """Save an "sd1", "sd2" or "pix2pix" pipeline in the hub's layout, and return its name.

    All have the same VAE, as the real ones do; `seed` varies the U-Net and the text encoder.
    Every character is a token, so only a prompt's first 75 letters count.
    """
    from diffusers import UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel

    folder = Path(folder)
    vocabulary = _save_tokenizer(folder / "tokenizer", pad="!" if shape == "sd2" else _END)
    text_config = CLIPTextConfig(
        vocab_size=len(vocabulary),
        hidden_size=_UNETS[shape]["cross_attention_dim"],
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=vocabulary[_START],
        eos_token_id=vocabulary[_END],
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        unet = UNet2DConditionModel(
            sample_size=8, block_out_channels=(8, 16, 32, 32), norm_num_groups=4, **_UNETS[shape]
        )
        text_encoder = CLIPTextModel(text_config)
    _save_text_encoder(folder / "text_encoder", text_encoder)
    unet.save_pretrained(folder / "unet")
    build_tiny_vae().save_pretrained(folder / "vae")

    pix2pix = shape == "pix2pix"
    scheduler = "EulerAncestralDiscreteScheduler" if pix2pix else "PNDMScheduler"
    _save_json(
        folder / "scheduler" / "scheduler_config.json",
        _class_name=scheduler,
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        num_train_timesteps=1000,
        prediction_type=prediction_type,
        set_alpha_to_one=False,
        skip_prk_steps=True,
        steps_offset=1,
    )
    _save_json(
        folder / "model_index.json",
        _class_name=f"StableDiffusion{'InstructPix2Pix' if pix2pix else ''}Pipeline",
        feature_extractor=[None, None],
        requires_safety_checker=False,
        safety_checker=[None, None],
        scheduler=["diffusers", scheduler],
        text_encoder=["transformers", "CLIPTextModel"],
        tokenizer=["transformers", "CLIPTokenizer"],
        unet=["diffusers", "UNet2DConditionModel"],
        vae=["diffusers", "AutoencoderKL"],
    )
    return str(folder)


def _save_text_encoder(folder, model):
    """Under the names that the hub's files have, which transformers no longer writes."""
    model.config.save_pretrained(folder)
    weights = {**model.state_dict(), "embeddings.position_ids": torch.arange(77)[None]}
    named = {f"text_model.{name.removeprefix('text_model.')}": w for name, w in weights.items()}
    save_file(named, folder / "model.safetensors", metadata={"format": "pt"})


def _save_tokenizer(folder, pad):
    from tokenizers.pre_tokenizers import ByteLevel

    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), _START, _END]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    special = {"bos_token": _START, "eos_token": _END, "unk_token": _END}
    _save_json(folder / "vocab.json", **vocabulary)
    (folder / "merges.txt").write_text("#version: 0.2\n")
    _save_json(folder / "special_tokens_map.json", pad_token=pad, **special)
    _save_json(
        folder / "tokenizer_config.json",
        tokenizer_class="CLIPTokenizer",
        model_max_length=77,
        pad_token=_END,
        **special,
    )
    return vocabulary


def _save_json(path, /, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


@cache
def stock_pipeline(name, model):
    """One of diffusers' own pipelines, as an independent reference. SD ones sample by DDIM."""
    import diffusers

    pipeline = getattr(diffusers, name).from_pretrained(model)
    if "Pix2Pix" not in name:
        pipeline.scheduler = diffusers.DDIMScheduler.from_config(pipeline.scheduler.config)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def assert_near(actual, expected):
    """Equal to float32's rounding, which guidance and a random U-Net's large latents magnify."""
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= 2e-5 * expected.abs().max()


def assert_far(actual, other):
    assert (actual - other).abs().max() > 1e-3 * other.abs().max()
