"""Tiny random-weight image encoders, saved in the layouts of the real ones."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file


def save_tiny_clip(folder, seed=0):
    """Save a CLIP in open_clip's layout, and return the name to load it by."""
    import open_clip

    config = {
        "embed_dim": 16,
        "quick_gelu": True,
        "vision_cfg": {
            "image_size": 32,
            "patch_size": 8,
            "width": 16,
            "head_width": 8,
            "layers": 1,
        },
        "text_cfg": {"vocab_size": 49408, "width": 8, "heads": 2, "layers": 1},
    }
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = open_clip.CLIP(**config)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(network.state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


def save_tiny_dino(folder):
    """Save a DINOv2 in transformers' layout, and return the name to load it by."""
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        Dinov2Model(config).save_pretrained(folder)
    BitImageProcessor(size={"shortest_edge": 32}, crop_size=28).save_pretrained(folder)
    return str(folder)


def save_random_backbone(folder, backbone):
    """Save the convolutions of "alex" or "vgg" under their real file's name and keys."""
    from torchvision import models

    with torch.device("meta"):
        features = (models.alexnet if backbone == "alex" else models.vgg16)().features
    generator = torch.Generator().manual_seed(0)
    weights = {
        key: torch.randn(blank.shape, generator=generator) * (2 / blank[0].numel()) ** 0.5
        for key, blank in features.state_dict(prefix="features.").items()
    }
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if backbone == "alex":
        torch.save(weights, folder / "alexnet-owt-7be5be79.pth")
    else:
        save_file(weights, folder / "model.safetensors")
    return str(folder)
