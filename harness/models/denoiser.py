"""Stable Diffusion's U-Net with its schedule, as editors run it and protectors differentiate it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from math import sqrt
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.device import device, gradient_dtype
from uvcg.harness.models.encoder import Arrangement
from uvcg.harness.models.pipeline import pipeline_checkpoint, require_denoiser, scheduler_config
from uvcg.harness.models.pocket import is_pocket
from uvcg.harness.models.resident import read_network, resident
from uvcg.harness.models.vae import Normalisation, is_modern, read_vae, require_finite
from uvcg.harness.util.errors import IncompatibleError

Steps = Annotated[int, Field(ge=1, le=500)]
"""A count of DDIM steps. Over 500, evenly spaced timesteps no longer span the trained thousand."""


@dataclass(frozen=True)
class Schedule:
    """DDIM's noise schedule, with sampling and inversion. Timestep 0 is the clean latent."""

    signal: tuple[float, ...]
    """ᾱ, the share of a latent's variance that is signal, by timestep."""
    predicts_velocity: bool

    def timesteps(self, steps: int) -> list[int]:
        """The timesteps of sampling, noisiest first: 981, 961, …, 1 for 50 steps."""
        stride = len(self.signal) // steps
        return [1 + stride * step for step in reversed(range(steps))]

    def add_noise(self, clean: Tensor, noise: Tensor, timestep: int) -> Tensor:
        """Clean latents as they would be at this timestep, given their noise."""
        kept, added = self._shares(timestep)
        return kept * clean + added * noise

    def noise_in(self, noisy: Tensor, clean: Tensor, timestep: int) -> Tensor:
        """The noise with which `add_noise` would turn `clean` into `noisy`."""
        kept, added = self._shares(timestep)
        return (noisy - kept * clean) / added

    def ideal_prediction(self, clean: Tensor, noise: Tensor, timestep: int) -> Tensor:
        """The U-Net's training target: the noise, or the velocity."""
        kept, added = self._shares(timestep)
        return kept * noise - added * clean if self.predicts_velocity else noise

    def move(
        self,
        latents: Tensor,
        prediction: Tensor,
        origin: int,
        destination: int,
        fresh_noise: Tensor | None = None,
    ) -> Tensor:
        """Take one DDIM step up or down, with η = 0. With `fresh_noise`, step down with η = 1."""
        kept, added = self._shares(origin)
        if self.predicts_velocity:
            clean, noise = kept * latents - added * prediction, kept * prediction + added * latents
        else:
            clean, noise = (latents - added * prediction) / kept, prediction
        if fresh_noise is not None:
            renewed = (1 - self.signal[origin] / self.signal[destination]) / added**2
            noise = sqrt(1 - renewed) * noise + sqrt(renewed) * fresh_noise
        return self.add_noise(clean, noise, destination)

    def invert(
        self, latents: Tensor, timesteps: Sequence[int], predict: Callable[[Tensor, int], Tensor]
    ) -> Iterator[tuple[int, Tensor]]:
        """Run DDIM inversion from clean latents, yielding each timestep with its latents."""
        for origin, destination in pairwise([0, *sorted(timesteps)]):
            # The U-Net is told the timestep being reached, whose latents are not yet known.
            latents = self.move(latents, predict(latents, destination), origin, destination)
            yield destination, latents

    def sample(
        self, latents: Tensor, timesteps: Sequence[int], predict: Callable[[Tensor, int], Tensor]
    ) -> Tensor:
        """Run DDIM sampling, from latents at the first timestep to clean ones."""
        for origin, destination in descent(timesteps):
            latents = self.move(latents, predict(latents, origin), origin, destination)
        return latents

    def _shares(self, timestep: int) -> tuple[float, float]:
        return sqrt(self.signal[timestep]), sqrt(1 - self.signal[timestep])


def descent(timesteps: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The origin and destination of each sampling step."""
    return pairwise([*timesteps, 0])


@dataclass(frozen=True)
class Denoiser:
    """A U-Net with its text encoder and schedule. Latents are float32, whatever `dtype` is."""

    unet: Any
    dtype: torch.dtype
    schedule: Schedule
    tokenizer: Any = None
    text_encoder: Any = None
    """None for a pocket model, which gives every prompt the same blank context."""

    def embed(self, text: str) -> Tensor:
        """The context (1, 77, D) for a prompt."""
        if self.text_encoder is None:
            return torch.zeros(1, 1, self.unet.config.cross_attention_dim, device=device())
        tokens = self.tokenizer(text, padding="max_length", truncation=True, return_tensors="pt")
        context: Tensor = self.text_encoder(tokens.input_ids.to(device())).last_hidden_state
        return context

    def predict(self, latents: Tensor, timestep: float, context: Tensor) -> Tensor:
        """Predict the noise or velocity in latents, given one context or one for each latent."""
        context = context.to(self.dtype).expand(len(latents), -1, -1)
        prediction = self.unet(latents.to(self.dtype), timestep, context).sample
        return require_finite(prediction.float())

    def guided(self, text: str, negative: str, scale: float) -> Callable[[Tensor, int], Tensor]:
        """Prediction with classifier-free guidance.

        Each branch has a pass of its own, so a patched layer sees one clip as its whole batch.
        """
        if self.text_encoder is None:
            return partial(self.predict, context=self.embed(text))
        contexts = self.embed(negative), self.embed(text)

        def predict(latents: Tensor, timestep: int) -> Tensor:
            away, towards = (self.predict(latents, timestep, context) for context in contexts)
            return guide(away, towards, scale)

        return predict

    def fork(self) -> Self:
        """A copy with its own layers and the same weights, which costs no device memory.

        Editors patch a fork and then drop it, so no patch can outlive its edit or reach another.
        The weights are shared: replace a parameter before training it.
        """
        shared = {id(t): t for t in chain(self.unet.parameters(), self.unet.buffers())}
        return replace(self, unet=copy.deepcopy(self.unet, shared))


def editing_dtype() -> torch.dtype:
    """The precision of an editor's U-Net: float16 on CUDA, as its authors use, or else float32."""
    return torch.float16 if device().type == "cuda" else torch.float32


def guide(negative: Tensor, positive: Tensor, scale: float) -> Tensor:
    """Combine two predictions by classifier-free guidance."""
    return negative + scale * (positive - negative)


@resident
def load_denoiser(model: str, dtype: torch.dtype) -> Denoiser:
    """A pipeline's denoiser, with its U-Net in `dtype`. It is loaded once for each precision."""
    from diffusers import DDIMScheduler, UNet2DConditionModel

    folder = pipeline_checkpoint(model).fetch()
    unet = read_network(UNet2DConditionModel, folder / "unet", dtype).to(device())
    scheduler = DDIMScheduler.from_config(scheduler_config(model))
    schedule = Schedule(
        signal=tuple(scheduler.alphas_cumprod.tolist()),
        predicts_velocity=scheduler.config.prediction_type == "v_prediction",
    )
    if is_pocket(model):
        return Denoiser(unet, dtype, schedule)

    from transformers import CLIPTextModel, CLIPTokenizer

    tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
    text_encoder = read_network(CLIPTextModel, folder / "text_encoder").to(device())
    return Denoiser(unet, dtype, schedule, tokenizer, text_encoder)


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
