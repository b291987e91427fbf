"""Trains a pocket denoiser. Its defaults are the recipe of `pocket-sd`.

    python -m uvcg.editors.pocket_training PICTURES OUTPUT [--model sdxl-vae]

OUTPUT is a folder, which `sdedit` and `tokenflow` then take as their `model`. Progress is kept
beside it, so the same command resumes an interrupted run.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import DDIMScheduler, UNet2DConditionModel
from torch import Tensor
from torch.nn import functional

from uvcg.harness.models.device import device, gradient_dtype
from uvcg.harness.models.encoder import load_encoder
from uvcg.harness.models.pocket import DESCRIPTION
from uvcg.harness.models.training import Training, TrainingRecipe, train_by_command
from uvcg.harness.models.vae import load_autoencoder
from uvcg.harness.util.frames import to_frames

RECIPE = TrainingRecipe(squares=1927, side=256, updates=3000, batch=16)

_CONTEXT_WIDTH = 8
_MOST_ZOOM = 2
"""A square of 256 pixels then shows detail as large as it is in a frame of 512×512."""
_ENCODED_TOGETHER = 8


def train(recipe: TrainingRecipe, pictures: list[Path], output: Path) -> None:
    """Train a small denoiser that takes no prompt, and write it to the folder `output`."""
    training = Training(recipe, pictures, output)
    latents = _encode(training, recipe)
    unet, scheduler = _network(latents.shape[1]), _stable_diffusion_schedule()
    training.fit(unet, partial(_loss, unet, scheduler, latents, recipe.batch))

    unet.to(memory_format=torch.contiguous_format).half().save_pretrained(output / "unet")
    scheduler.save_pretrained(output / "scheduler")
    description = recipe.model_dump() | {"pictures": len(pictures)}
    (output / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
    training.file.unlink(missing_ok=True)


def _encode(training: Training, recipe: TrainingRecipe) -> Tensor:
    """The squares' latents, on the denoiser's scale."""
    squares, done = training.squares(_MOST_ZOOM), training.kept.setdefault("latents", [])
    encoder, scale = load_encoder(recipe.model), load_autoencoder(recipe.model).normalisation
    for start in range(_ENCODED_TOGETHER * len(done), len(squares), _ENCODED_TOGETHER):
        frames = to_frames(np.stack(squares[start : start + _ENCODED_TOGETHER])).to(device())
        done.append(scale.apply(encoder.latents(frames)))
        training.save(f"Encoded {start + len(frames)}/{len(squares)} squares")
    return torch.cat(done)


def _network(channels: int) -> Any:
    """Stable Diffusion's class of U-Net, so that the editors find the attention that they patch."""
    unet = UNet2DConditionModel(
        in_channels=channels,
        out_channels=channels,
        block_out_channels=(64, 96, 128),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=8,
        attention_head_dim=2,
        cross_attention_dim=_CONTEXT_WIDTH,
        use_linear_projection=True,
    )
    torch.nn.init.zeros_(unet.conv_out.weight)
    return unet.to(device()).to(memory_format=torch.channels_last)


def _stable_diffusion_schedule() -> Any:
    return DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        clip_sample=False,
    )


def _loss(
    unet: Any, scheduler: Any, latents: Tensor, batch: int, random: np.random.Generator
) -> Tensor:
    clean = latents[random.integers(len(latents), size=batch).tolist()]
    if clean.shape[2] % 2 == 0 and random.random() < 0.25:
        # In quarters, as in a small frame, every place is near a border.
        clean = torch.cat(torch.cat(clean.chunk(2, dim=2)).chunk(2, dim=3))
    noise = torch.from_numpy(random.standard_normal(clean.shape, np.float32)).to(device())
    # Edits start from little noise, so the lower of two draws is taken. Inversion needs the rest.
    drawn = random.integers(len(scheduler), size=(2, len(clean))).min(axis=0)
    timesteps = torch.from_numpy(drawn).to(device())
    noisy = scheduler.add_noise(clean, noise, timesteps).to(memory_format=torch.channels_last)
    context = clean.new_zeros(len(clean), 1, _CONTEXT_WIDTH)
    with torch.autocast(device().type, torch.bfloat16, gradient_dtype() == torch.bfloat16):
        predicted = unet(noisy, timesteps, context).sample
    return functional.mse_loss(predicted.float(), scheduler.get_velocity(clean, noise, timesteps))


if __name__ == "__main__":
    train_by_command(RECIPE, train)
