"""Pocket models: small denoisers that take no prompt, and stand in for Stable Diffusion on a CPU.

A pocket model is a folder with a U-Net and a noise schedule in diffusers' layout, and with
`pocket.json`, which names its autoencoder.
"""

from pathlib import Path

from uvcg.harness.models.checkpoint import Checkpoint

DESCRIPTION = "pocket.json"
_FILES = (
    DESCRIPTION,
    "unet/config.json",
    "unet/diffusion_pytorch_model.safetensors",
    "scheduler/scheduler_config.json",
)


def pocket_checkpoint(model: str) -> Checkpoint:
    """The files of a pocket model, which do not include its autoencoder's."""
    return Checkpoint(model, (_FILES,))


def is_pocket(model: str) -> bool:
    """Whether an alias or a folder is a pocket model."""
    return Path(pocket_checkpoint(model).source, DESCRIPTION).expanduser().is_file()


def autoencoder_of(model: str) -> str:
    """The model that holds this one's autoencoder: itself, unless it is a pocket model."""
    if not is_pocket(model):
        return model
    return str(pocket_checkpoint(model).read_json(DESCRIPTION)["model"])
