"""From frames to latents and back, in float32, as editors and metrics need."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from uvcg.harness.models import wan
from uvcg.harness.models.device import device
from uvcg.harness.models.resident import resident
from uvcg.harness.models.vae import Normalisation, Strides, load_vae
from uvcg.harness.util.errors import ContractError
from uvcg.harness.util.frames import pad_to_multiple


class Autoencoder:
    """Maps a whole clip, of any length and size, to latents and back.

    Frames are (T, 3, H, W) in [0, 1], and latents are the posterior's unscaled means (L, C, h, w).
    A clip that does not fill its last latents is padded by repeating its edges and its last frame.
    """

    def __init__(self, model: str) -> None:
        self._vae = load_vae(model)
        strides = Strides.of(self._vae)
        self.spatial_stride = strides.spatial
        """Pixels per latent, along one side."""
        self.temporal_stride = strides.temporal
        """Frames per latent frame, after the first frame, which has one to itself.

        Above 1, a latent frame also depends on the frames before its own.
        """
        self.normalisation = Normalisation.of(self._vae)
        """Converts these latents to those that the model's denoiser works on, and back."""

    def encode(self, frames: Tensor) -> Tensor:
        """The latents of a whole clip."""
        return torch.cat(list(self.encode_parts([frames])))

    def encode_parts(self, parts: Iterable[Tensor]) -> Iterator[Tensor]:
        """Each latent frame (1, C, h, w) of a clip that arrives in parts of any lengths.

        They equal `encode`'s, and memory does not grow with the clip.
        """
        frames = (
            2 * pad_to_multiple(frame.to(device()), self.spatial_stride) - 1
            for part in parts
            for frame in part.split(1)
        )
        if self.temporal_stride == 1:
            return (self._vae.encode(frame).latent_dist.mean for frame in frames)
        cache: wan.Cache = []
        moments = (wan.encode_group(self._vae, group, cache) for group in wan.groups(frames))
        return (both.chunk(2, dim=1)[0] for both in moments)

    def decode(self, latents: Tensor) -> Tensor:
        """The frames for a whole clip's latents, with any padding that `encode` added."""
        if self.temporal_stride == 1:
            parts = [self._vae.decode(latent).sample for latent in latents.split(1)]
        else:
            cache: wan.Cache = []
            parts = [wan.decode_group(self._vae, latent, cache) for latent in latents.split(1)]
        return (torch.cat(parts) / 2 + 0.5).clamp(0, 1)

    def reconstruct(self, frames: Tensor) -> Tensor:
        """Encode and decode frames. The result has their count and size."""
        count, _, height, width = frames.shape
        return self.decode(self.encode(frames))[:count, :, :height, :width]


@resident
def load_autoencoder(model: str) -> Autoencoder:
    """The autoencoder of an alias, hub id or folder. It is loaded once."""
    return Autoencoder(model)


@dataclass(frozen=True)
class Posterior:
    """The distribution of each frame's scaled latent, (T, C, h, w)."""

    mean: Tensor
    deviation: Tensor

    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw latents from the posterior. A seed gives the same draw on every device."""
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
    """Decode a U-Net's latents to frames in [0, 1], which are still padded to whole latents."""
    autoencoder = load_autoencoder(model)
    return autoencoder.decode(autoencoder.normalisation.undo(require_finite(latents)))


def seeded_generator(seed: int) -> torch.Generator:
    """A random generator on the CPU, with this seed."""
    return torch.Generator().manual_seed(seed)


def gaussian_like(latents: Tensor, generator: torch.Generator) -> Tensor:
    """Noise shaped like `latents`. It is drawn on the CPU, so a seed means the same everywhere."""
    return torch.randn(latents.shape, generator=generator).to(latents.device)


def require_finite(latents: Tensor) -> Tensor:
    """Refuse NaN and infinity, which decode to blank frames and so pass for perfect protection."""
    if not latents.isfinite().all():
        raise ContractError("the latents hold NaN or infinity")
    return latents
