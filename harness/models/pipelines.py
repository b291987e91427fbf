"""Whole diffusers pipelines built on a diffusion transformer, such as Wan's and FLUX.2's."""

from importlib import import_module
from typing import Any

import torch

from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.device import device, gradient_dtype
from uvcg.harness.models.network import read_network
from uvcg.harness.models.resident import resident
from uvcg.harness.util.errors import InputError

NETWORKS = ("text_encoder", "transformer", "vae")

# Named one by one, because the repositories also hold sample videos and spare copies of weights.
_FILES = (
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
    return Checkpoint(model, (_FILES,), size=size)


def components(model: str) -> dict[str, tuple[str, str]]:
    """The library and the class of each part that the pipeline has."""
    index = transformer_checkpoint(model).read_json("model_index.json")
    return {
        name: (entry[0], entry[1])
        for name, entry in index.items()
        if isinstance(entry, list) and None not in entry
    }


@resident
def load_pipeline(kind: str, model: str, float32_vae: bool) -> Any:
    """A frozen instance of diffusers' class `kind`.

    On CUDA each network stays in the host's memory until its turn comes, because together they can
    fill a card of 24 GB.
    """
    import diffusers
    from transformers.utils import logging

    logging.disable_progress_bar()
    diffusers.utils.logging.disable_progress_bar()
    folder, parts = transformer_checkpoint(model).fetch(), components(model)
    precision = gradient_dtype() if device().type == "cuda" else torch.float32
    networks = {}
    for name in NETWORKS:
        library, class_name = parts[name]
        if library not in ("diffusers", "transformers"):
            raise InputError(f"model {public_name(model)} takes its {name} from '{library}'")
        dtype = torch.float32 if name == "vae" and float32_vae else precision
        networks[name] = read_network(
            getattr(import_module(library), class_name), folder / name, dtype
        )
    pipeline = getattr(diffusers, kind).from_pretrained(folder, **networks)
    pipeline.set_progress_bar_config(disable=True)
    if device().type == "cuda":
        pipeline.enable_model_cpu_offload(device=device())
        return pipeline
    return pipeline.to(device())
