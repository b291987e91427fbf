"""The diffusers pipelines: Stable Diffusion's, and those built on a diffusion transformer."""

from importlib import import_module
from typing import Any

import torch

from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.device import device
from uvcg.harness.models.pocket import is_pocket, pocket_checkpoint
from uvcg.harness.models.resident import read_network, resident
from uvcg.harness.util.errors import IncompatibleError, InputError

# Named one by one, because the repositories also hold a safety checker and several copies of
# each network.
_SD_FILES = (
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
    """Stable Diffusion's networks, tokenizer and schedule, or a pocket model's files."""
    if is_pocket(model):
        return pocket_checkpoint(model)
    layouts = (_SD_FILES + _HUB_TOKENIZER, _SD_FILES + _RESAVED_TOKENIZER)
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


NETWORKS = ("text_encoder", "transformer", "vae")

# Named one by one, because the repositories also hold sample videos and spare copies of weights.
_TRANSFORMER_FILES = (
    "model_index.json",
    "scheduler/scheduler_config.json",
    "tokenizer/*",
    *(f"{network}/config.json" for network in NETWORKS),
    "text_encoder/model.safetensors",
    "transformer/diffusion_pytorch_model.safetensors",
    "vae/diffusion_pytorch_model.safetensors",
)


def transformer_checkpoint(model: str, size: int | None = None) -> Checkpoint:
    """The files of a pipeline with one text encoder, one transformer and one autoencoder."""
    return Checkpoint(model, (_TRANSFORMER_FILES,), size=size)


def components(model: str) -> dict[str, tuple[str, str]]:
    """The library and the class of each part that the pipeline has."""
    index = transformer_checkpoint(model).read_json("model_index.json")
    return {
        name: (entry[0], entry[1])
        for name, entry in index.items()
        if isinstance(entry, list) and None not in entry
    }


@resident
def load_pipeline(kind: str, model: str, dtypes: tuple[torch.dtype, ...], swaps: bool) -> Any:
    """Load a transformer pipeline, as a frozen instance of diffusers' class `kind`.

    Args:
        dtypes: The precision of each of its `NETWORKS`.
        swaps: On CUDA, each network waits in the host's memory for its turn in every call.
            Otherwise only the text encoder stays there, and is sent a layer at a time.
    """
    import diffusers
    from accelerate import cpu_offload

    folder, parts = transformer_checkpoint(model).fetch(), components(model)
    networks = {}
    for name, dtype in zip(NETWORKS, dtypes, strict=True):
        library, class_name = parts[name]
        if library not in ("diffusers", "transformers"):
            raise InputError(f"model {public_name(model)} takes its {name} from '{library}'")
        network_class = getattr(import_module(library), class_name)
        networks[name] = read_network(network_class, folder / name, dtype)
    pipeline = getattr(diffusers, kind).from_pretrained(folder, **networks)
    pipeline.set_progress_bar_config(disable=True)
    if device().type != "cuda":
        return pipeline.to(device())
    if swaps:
        pipeline.enable_model_cpu_offload(device=device())
    else:
        cpu_offload(pipeline.text_encoder, device())
        pipeline.transformer.to(device())
        pipeline.vae.to(device())
    return pipeline
