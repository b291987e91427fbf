"""A whole Stable Diffusion pipeline that protectors can differentiate."""

from dataclasses import dataclass

from torch import Tensor, nn

from uvcg.harness.models.arrangement import Arrangement
from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.denoiser import Denoiser, load_denoiser
from uvcg.harness.models.device import gradient_dtype
from uvcg.harness.models.pipeline import pipeline_checkpoint, require_denoiser
from uvcg.harness.models.pocket import is_pocket
from uvcg.harness.models.resident import resident
from uvcg.harness.models.vae import Normalisation, is_modern, read_vae
from uvcg.harness.util.errors import IncompatibleError


@dataclass(frozen=True)
class Surrogate:
    """A differentiable U-Net and decoder, in `Encoder`'s precision, with an empty prompt."""

    denoiser: Denoiser
    context: Tensor
    decoder: nn.Module
    normalisation: Normalisation
    """Converts the encoder's latents to the denoiser's, and back."""

    def predict(self, latents: Tensor, timestep: int) -> Tensor:
        """The U-Net's prediction for the denoiser's latents."""
        return self.denoiser.predict(latents, timestep, self.context)

    def decode(self, latents: Tensor) -> Tensor:
        """Decode latents to images in about [-1, 1]. Clamping them would stop gradients."""
        images: Tensor = self.decoder(self.normalisation.undo(latents).to(self.denoiser.dtype))
        return images.float()


def surrogate_checkpoints(model: str) -> list[Checkpoint]:
    """The pipeline's files, or nothing for a model that is known to have no U-Net."""
    return [] if is_modern(model) else [pipeline_checkpoint(model)]


def require_surrogate(model: str) -> None:
    """Raise `IncompatibleError` unless `model` is a text-to-image SD 1 or SD 2."""
    if is_modern(model):
        raise IncompatibleError(
            f"it differentiates a U-Net, and {public_name(model)} has none: use SD 1 or SD 2"
        )
    if is_pocket(model):
        raise IncompatibleError(
            f"{public_name(model)} judges the defences, so none may use it: use SD 1 or SD 2"
        )
    require_denoiser(model)


@resident
def load_surrogate(model: str) -> Surrogate:
    """Load the surrogate. It runs each block again in the backward pass, to fit a 12 GB card."""
    denoiser, vae = load_denoiser(model, gradient_dtype()).fork(), read_vae(model)
    denoiser.unet.enable_gradient_checkpointing()
    vae.enable_gradient_checkpointing()
    decoder = nn.Sequential(vae.post_quant_conv or nn.Identity(), vae.decoder)
    Arrangement().apply(decoder)
    return Surrogate(denoiser, denoiser.embed(""), decoder, Normalisation.of(vae))
