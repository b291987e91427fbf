"""Image embeddings by CLIP (Radford et al., 2021) and DINOv2 (Oquab et al., 2023)."""

from collections.abc import Callable, Iterable
from itertools import chain, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor
from torch.nn import functional

from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.resident import read_network, resident
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import to_pixels

_BATCH_FRAMES = 16


def embed_frames(frames: Tensor, embed: Callable[[list[Image.Image]], Tensor]) -> Tensor:
    """Embed frames (T, 3, H, W) as unit vectors (T, D), with no gradient.

    The frames go through 8-bit images, so that each model's own preprocessing applies unchanged.
    """
    batches = [
        embed([Image.fromarray(pixels) for pixels in to_pixels(batch)])
        for batch in frames.split(_BATCH_FRAMES)
    ]
    return functional.normalize(torch.cat(batches), dim=1)


def consecutive_cosine(parts: Iterable[Tensor]) -> float:
    """The mean cosine between each unit embedding and the next. They arrive in parts (T, D)."""
    cosines = [(first @ second).item() for first, second in pairwise(chain.from_iterable(parts))]
    if not cosines:
        raise InputError("consistency is measured between frames: give a clip of two or more")
    return fmean(cosines)


DEFAULT_CLIP = "timm/vit_base_patch32_clip_224.openai"
"""OpenAI's ViT-B/32, in the repository where open_clip itself looks for it."""


def clip_checkpoint(model: str) -> Checkpoint:
    """The files of a CLIP in open_clip's layout."""
    layout = ("open_clip_config.json", "open_clip_model.safetensors")
    return Checkpoint(model, (layout,), size=605_000_000 if model == DEFAULT_CLIP else None)


class ClipModel:
    """A frozen CLIP that gives unit embeddings in float32, on `device()`."""

    def __init__(self, folder: Path, quick_gelu: bool) -> None:
        import open_clip

        name = f"local-dir:{folder}"
        network, self._preprocess = open_clip.create_model_from_pretrained(
            name, device=device(), force_quick_gelu=quick_gelu
        )
        self.network = network.requires_grad_(False).eval()
        self._tokenizer = open_clip.get_tokenizer(name)

    def images(self, frames: Tensor) -> Tensor:
        """Embed frames (T, 3, H, W) in [0, 1] as (T, D), after CLIP's resize and centre crop."""
        return embed_frames(frames, self._embed)

    def texts(self, texts: list[str]) -> Tensor:
        """Embed N texts as (N, D), each cut to the model's context length."""
        tokens = self._tokenizer(texts).to(device())
        embeddings: Tensor = self.network.encode_text(tokens, normalize=True)
        return embeddings

    def _embed(self, images: list[Image.Image]) -> Tensor:
        batch = torch.stack([self._preprocess(image) for image in images])
        embeddings: Tensor = self.network.encode_image(batch.to(device()))
        return embeddings


@resident
def load_clip(model: str) -> ClipModel:
    """The CLIP of a hub id or a folder in open_clip's layout. It is loaded once."""
    folder = clip_checkpoint(model).fetch()
    try:
        # OpenAI trained with QuickGELU. Plain GELU loads the same weights and scores wrongly.
        return ClipModel(folder, quick_gelu=model == DEFAULT_CLIP)
    except (SafetensorError, RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"model {model} cannot be loaded ({cause}): check its files") from error


DEFAULT_DINO = "facebook/dinov2-small"


def dino_checkpoint(model: str) -> Checkpoint:
    """The files of a DINOv2 in transformers' layout."""
    layout = ("config.json", "preprocessor_config.json", "model.safetensors")
    return Checkpoint(model, (layout,), size=88_000_000 if model == DEFAULT_DINO else None)


@resident
def load_dino(model: str) -> tuple[Any, Any]:
    """The frozen network on `device()`, and its image processor. They are loaded once."""
    from transformers import AutoImageProcessor, AutoModel

    folder = dino_checkpoint(model).fetch()
    return read_network(AutoModel, folder).to(device()), AutoImageProcessor.from_pretrained(folder)
