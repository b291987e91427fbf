"""An autoencoder in float32, as editors and metrics see it."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from uvcg.harness.models import wan
from uvcg.harness.models.device import device
from uvcg.harness.models.normalisation import Normalisation
from uvcg.harness.models.resident import resident
from uvcg.harness.models.vae import Strides, encoder_fingerprint, load_vae
from uvcg.harness.util.frames import pad_to_multiple


class Autoencoder:
    """Maps a whole clip, of any length and size, to latents and back.

    Frames are (T, 3, H, W) in [0, 1], and latents are the posterior's unscaled means (L, C, h, w).
    A clip that does not fill its last latents is padded by repeating its edges and its last frame.
    """

    def __init__(self, model: str) -> None:
        self._model, self._vae = model, load_vae(model)
        strides = Strides.of(self._vae)
        self.spatial_stride = strides.spatial
        """Pixels per latent, along one side."""
        self.temporal_stride = strides.temporal
        """Frames per latent frame, after the first frame, which has one to itself.

        Above 1, a latent frame also depends on the frames before its own.
        """
        self.normalisation = Normalisation.of(self._vae)
        """Between these latents and those that the model's denoiser works on."""

    @property
    def fingerprint(self) -> str:
        """A digest of the encoder's weights."""
        return encoder_fingerprint(self._model)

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
        """The round trip, at the frames' own count and size."""
        count, _, height, width = frames.shape
        return self.decode(self.encode(frames))[:count, :, :height, :width]


@resident
def load_autoencoder(model: str) -> Autoencoder:
    """The autoencoder of an alias, hub id or folder. It is loaded once."""
    return Autoencoder(model)
