"""CLIP (Radford et al., 2021), through open_clip."""

from pathlib import Path

import torch
from PIL.Image import Image
from safetensors import SafetensorError
from torch import Tensor

from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.embeddings import embed_frames
from uvcg.harness.models.resident import resident
from uvcg.harness.util.errors import InputError

DEFAULT_CLIP = "timm/vit_base_patch32_clip_224.openai"
"""OpenAI's ViT-B/32, in the repository where open_clip itself looks for it."""


def clip_checkpoint(model: str) -> Checkpoint:
    """The files of a CLIP in open_clip's layout."""
    layout = ("open_clip_config.json", "open_clip_model.safetensors")
    return Checkpoint(model, (layout,), size=605_000_000 if model == DEFAULT_CLIP else None)


class Clip:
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
        """(T, D) for frames (T, 3, H, W) in [0, 1], resized and centre-cropped as CLIP expects."""
        return embed_frames(frames, self._embed)

    def texts(self, texts: list[str]) -> Tensor:
        """(N, D) for N texts, each cut to the model's context."""
        tokens = self._tokenizer(texts).to(device())
        embeddings: Tensor = self.network.encode_text(tokens, normalize=True)
        return embeddings

    def _embed(self, images: list[Image]) -> Tensor:
        batch = torch.stack([self._preprocess(image) for image in images])
        embeddings: Tensor = self.network.encode_image(batch.to(device()))
        return embeddings


@resident
def load_clip(model: str) -> Clip:
    """The CLIP of a hub id or a folder in open_clip's layout. It is loaded once."""
    folder = clip_checkpoint(model).fetch()
    try:
        # OpenAI trained with QuickGELU. Plain GELU loads the same weights and scores wrongly.
        return Clip(folder, quick_gelu=model == DEFAULT_CLIP)
    except (SafetensorError, RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"model {model} cannot be loaded ({cause}): check its files") from error
