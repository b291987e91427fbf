"""The autoencoder's round trip."""

from typing import ClassVar

from torch import Tensor

from uvcg.harness.contracts import Editor
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.vae import DEFAULT_VAE, decode, encode, vae_checkpoint
from uvcg.harness.parameters import ModelName
from uvcg.harness.records import Prompt


class Reconstruct(Editor):
    """Encodes and decodes: what any editor on this VAE sees. Not a prompted edit."""

    prompted: ClassVar[bool] = False

    model: ModelName = DEFAULT_VAE

    def checkpoints(self) -> list[Checkpoint]:
        return [vae_checkpoint(self.model)]

    def edit(self, prepared: Tensor, prompt: Prompt, seed: int) -> Tensor:
        height, width = prepared.shape[2:]
        return decode(self.model, encode(self.model, prepared))[..., :height, :width]
