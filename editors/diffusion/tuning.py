"""Tune-A-Video's training on one clip."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from uvcg.editors.diffusion.attention import transformer_blocks
from uvcg.harness.models.denoiser import Denoiser
from uvcg.harness.models.device import repeatable
from uvcg.harness.models.vae import Posterior, gaussian_like


def tune(
    video: Denoiser,
    posterior: Posterior,
    caption: str,
    steps: int,
    learning_rate: float,
    generator: torch.Generator,
    down_blocks: bool,
) -> Tensor:
    """Train an inflated fork's queries and temporal attention; return the last step's latents."""
    trained = _detach_trained(video, down_blocks)
    optimiser = torch.optim.AdamW(trained, learning_rate, weight_decay=0.01)
    half, device_type = video.dtype == torch.float16, posterior.mean.device.type
    scaler = torch.amp.GradScaler(device_type, enabled=half)
    schedule, context = video.schedule, video.embed(caption)
    video.unet.enable_gradient_checkpointing()

    latents = posterior.mean
    for _ in range(steps):
        latents = posterior.sample(generator)
        noise = gaussian_like(latents, generator)
        timestep = int(torch.randint(len(schedule.signal), (), generator=generator))
        noisy = schedule.add_noise(latents, noise, timestep)
        with torch.enable_grad():
            with torch.autocast(device_type, torch.float16, enabled=half):
                prediction = video.predict(noisy, timestep, context)
            ideal = schedule.ideal_prediction(latents, noise, timestep)
            with repeatable():
                scaler.scale(functional.mse_loss(prediction, ideal)).backward()
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(trained, 1)
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()

    for parameter in trained:
        parameter.requires_grad_(False)
        parameter.data = parameter.data.to(video.dtype)
    return latents


def _detach_trained(video: Denoiser, down_blocks: bool) -> list[nn.Parameter]:
    """Give the fork its own copy of each weight to train, in float32 so that updates register."""
    trained = []
    for place, block in transformer_blocks(video.unet).items():
        if place.startswith("down_blocks.") and not down_blocks:
            continue
        for layer in (block.attn1.to_q, block.attn2.to_q, block.temporal):
            for name, shared in list(layer.named_parameters()):
                trained.append(nn.Parameter(shared.to(torch.float32, copy=True)))
                setattr(layer, name, trained[-1])
    return trained
