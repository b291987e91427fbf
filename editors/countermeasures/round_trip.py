"""A round trip through an autoencoder of the attacker's choice."""

from pydantic import Field
from torch import Tensor

from uvcg.editors.countermeasures.filters import GaussianNoise
from uvcg.harness.contracts import Countermeasure
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.vae import load_autoencoder, vae_checkpoint
from uvcg.harness.util.parameters import ModelName


class RoundTrip(Countermeasure):
    """Encodes and decodes with another autoencoder, optionally after adding noise.

    A perturbation that was tuned to one encoder is partly lost in another's latents.
    """

    version = 1
    libraries = ("diffusers",)

    model: ModelName = "sdxl-vae"
    """Whose autoencoder the attacker uses."""
    noise: float = Field(0.0, ge=0, le=1)
    """The standard deviation of Gaussian noise added first, on the frames' scale of 0 to 1."""

    def checkpoints(self) -> list[Checkpoint]:
        return [vae_checkpoint(self.model)]

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        if self.noise:
            frames = GaussianNoise(sigma=self.noise).apply(frames, seed)
        return load_autoencoder(self.model).reconstruct(frames)
