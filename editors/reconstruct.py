"""The autoencoder's round trip."""

from typing import ClassVar

from torch import Tensor

from uvcg.harness.contracts import Editor
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.vae import DEFAULT_VAE, load_autoencoder, vae_checkpoint
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt


class Reconstruct(Editor):
    """Encodes and decodes: what any editor on this VAE sees. Not a prompted edit."""

    version = 1
    libraries = ("diffusers",)
    prompted: ClassVar[bool] = False

    model: ModelName = DEFAULT_VAE

    def checkpoints(self) -> list[Checkpoint]:
        return [vae_checkpoint(self.model)]

    def load(self) -> None:
        load_autoencoder(self.model)

    def edit(self, prepared: Tensor, prompt: Prompt, seed: int) -> Tensor:
        return load_autoencoder(self.model).reconstruct(prepared)
