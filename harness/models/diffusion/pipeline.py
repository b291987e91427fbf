"""A Stable Diffusion pipeline's files, and what its configuration says that it can do."""

from typing import Any

from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.util.errors import IncompatibleError

# Named one by one, because the repositories also hold a safety checker and several copies of
# each network.
_NETWORKS = (
    "unet/config.json",
    "unet/diffusion_pytorch_model.safetensors",
    "vae/config.json",
    "vae/diffusion_pytorch_model.safetensors",
    "text_encoder/config.json",
    "text_encoder/model.safetensors",
    "scheduler/scheduler_config.json",
    "tokenizer/tokenizer_config.json",
)
_HUB_TOKENIZER = (
    "tokenizer/vocab.json",
    "tokenizer/merges.txt",
    "tokenizer/special_tokens_map.json",
)
_RESAVED_TOKENIZER = ("tokenizer/tokenizer.json",)

_SIZES = {
    **dict.fromkeys(("sd-1.4", "sd-1.5", "instruct-pix2pix"), 4_270_000_000),
    "sd-2.1": 5_160_000_000,
}

_KINDS = {4: "a text-to-image model such as sd-1.5", 8: "an Instruct-Pix2Pix model"}
_STANDARD_BLOCKS = {
    "down_block_types": ["CrossAttnDownBlock2D"] * 3 + ["DownBlock2D"],
    "up_block_types": ["UpBlock2D"] + ["CrossAttnUpBlock2D"] * 3,
    "layers_per_block": 2,
}


def pipeline_checkpoint(model: str) -> Checkpoint:
    """The U-Net, autoencoder, text encoder, tokenizer and schedule."""
    layouts = (_NETWORKS + _HUB_TOKENIZER, _NETWORKS + _RESAVED_TOKENIZER)
    return Checkpoint(model, layouts, size=_SIZES.get(model))


def scheduler_config(model: str) -> dict[str, Any]:
    """The settings of the noise schedule that the U-Net was trained on."""
    return pipeline_checkpoint(model).read_json("scheduler/scheduler_config.json")


def require_denoiser(model: str, input_channels: int = 4) -> None:
    """Raise `IncompatibleError` unless this is an SD 1 or SD 2 U-Net with these input channels."""
    unet, name = pipeline_checkpoint(model).read_json("unet/config.json"), public_name(model)
    if (found := unet.get("in_channels", 4)) != input_channels:
        raise IncompatibleError(
            f"the U-Net of {name} takes {found} channels, not {input_channels}: "
            f"use {_KINDS[input_channels]}"
        )
    if any(unet.get(key) for key in ("addition_embed_type", "class_embed_type")):
        raise IncompatibleError(f"the U-Net of {name} needs more than a prompt: use SD 1 or SD 2")
    prediction = scheduler_config(model).get("prediction_type", "epsilon")
    if prediction not in ("epsilon", "v_prediction"):
        raise IncompatibleError(
            f"the U-Net of {name} predicts '{prediction}', not noise or velocity"
        )


def require_standard_blocks(model: str) -> None:
    """Raise `IncompatibleError` unless layers can be found by the names that they have in SD."""
    unet = pipeline_checkpoint(model).read_json("unet/config.json")
    if any(unet.get(key, value) != value for key, value in _STANDARD_BLOCKS.items()):
        raise IncompatibleError(
            f"the U-Net of {public_name(model)} lacks the four levels of two layers that SD 1 "
            "and SD 2 have"
        )
