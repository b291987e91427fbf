"""From frames to the scaled latents that a U-Net works on, and back."""

from dataclasses import dataclass

import torch
from torch import Tensor

from uvcg.harness.models.autoencoder import load_autoencoder
from uvcg.harness.models.device import device
from uvcg.harness.models.vae import load_vae
from uvcg.harness.util.errors import ContractError
from uvcg.harness.util.frames import pad_to_multiple


@dataclass(frozen=True)
class Posterior:
    """The distribution of each frame's scaled latent, (T, C, h, w)."""

    mean: Tensor
    deviation: Tensor

    def sample(self, generator: torch.Generator) -> Tensor:
        """One draw, which is the same on every device."""
        return self.mean + self.deviation * gaussian_like(self.mean, generator)


def encode_posterior(model: str, frames: Tensor) -> Posterior:
    """The posterior of frames (T, 3, H, W) in [0, 1], on the U-Net's scale."""
    vae, autoencoder = load_vae(model), load_autoencoder(model)
    padded = pad_to_multiple(frames.to(device()), autoencoder.spatial_stride)
    parts = [vae.encode(2 * frame - 1).latent_dist for frame in padded.split(1)]
    return Posterior(
        mean=autoencoder.normalisation.apply(torch.cat([part.mean for part in parts])),
        deviation=autoencoder.normalisation.stretch(torch.cat([part.std for part in parts])),
    )


def decode_latents(model: str, latents: Tensor) -> Tensor:
    """Frames in [0, 1], still padded to whole latents."""
    autoencoder = load_autoencoder(model)
    return autoencoder.decode(autoencoder.normalisation.undo(require_finite(latents)))


def seeded(seed: int) -> torch.Generator:
    """A generator on the CPU."""
    return torch.Generator().manual_seed(seed)


def gaussian_like(latents: Tensor, generator: torch.Generator) -> Tensor:
    """Drawn on the CPU, so that a seed means the same on every device."""
    return torch.randn(latents.shape, generator=generator).to(latents.device)


def require_finite(latents: Tensor) -> Tensor:
    """Such latents decode to blank frames, which would score as perfect protection."""
    if not latents.isfinite().all():
        raise ContractError("the latents hold NaN or infinity")
    return latents
