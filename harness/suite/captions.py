"""Captions from BLIP-2 (Li et al., 2023), as in the paper, for clips that have none."""

import hashlib
from typing import Any

import torch
from PIL import Image

from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.resident import read_network, resident
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import cache_folder, write_atomically
from uvcg.harness.util.frames import Pixels

DEFAULT_CAPTIONER = "Salesforce/blip2-opt-2.7b"
_MAX_TOKENS = 30


def caption_checkpoint(model: str) -> Checkpoint:
    """The files of a BLIP-2 model."""
    return Checkpoint(model, (("config.json", "*.json", "model*.safetensors"),))


def caption(model: str, pixels: Pixels) -> str:
    """Describe the middle frame of a clip (T, H, W, 3).

    The caption is cached: a resumed run must edit with the same words, on any device, and has
    no other use for 15 GB of weights.
    """
    frame = pixels[len(pixels) // 2]
    revision = caption_checkpoint(model).describe().revision
    key = hashlib.sha256(f"{revision} {frame.shape}".encode() + frame.tobytes()).hexdigest()
    stored = cache_folder() / "captions" / f"{key}.txt"
    if not stored.exists():
        write_atomically(stored, _describe(model, frame))
    return stored.read_text(encoding="utf-8")


def _describe(model: str, frame: Pixels) -> str:
    try:
        network, processor = _load_captioner(model)
        inputs = processor(images=Image.fromarray(frame), return_tensors="pt")
        inputs = inputs.to(device(), network.dtype)
        tokens = network.generate(**inputs, do_sample=False, max_new_tokens=_MAX_TOKENS)
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"model {model} does not fit on the GPU: write the clip's `caption`, or start the run "
            "once with UVCG_DEVICE=cpu, since captions are cached"
        ) from error
    text: str = processor.decode(tokens[0], skip_special_tokens=True)
    if not text.strip():
        raise InputError(f"model {model} gave an empty caption: write the clip's `caption`")
    return " ".join(text.split())


@resident
def _load_captioner(model: str) -> tuple[Any, Any]:
    from transformers import Blip2ForConditionalGeneration, Blip2Processor
    from transformers.utils import logging

    logging.disable_progress_bar()
    folder = caption_checkpoint(model).fetch()
    # Half precision takes the default model from 15 GB to 7.5, but a CPU is slow in it.
    dtype = torch.float32 if device().type == "cpu" else torch.float16
    network = read_network(Blip2ForConditionalGeneration, folder, dtype).to(device())
    return network, Blip2Processor.from_pretrained(folder)
