"""PhotoGuard's diffusion attack (arXiv 2302.06588), moved from inpainting to img2img."""

from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from uvcg.harness.contracts import State, Window
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.denoiser import (
    Steps,
    descent,
    load_surrogate,
    require_surrogate,
    surrogate_checkpoints,
)
from uvcg.harness.models.device import repeatable
from uvcg.harness.models.vae import Posterior, gaussian_like
from uvcg.harness.util.errors import ContractError
from uvcg.harness.util.parameters import ModelName
from uvcg.protectors.encoder_base import EncoderProtector

# The bounds that diffusers puts on the posterior.
_LOG_VARIANCE_RANGE = (-30, 20)


class PhotoGuardDiffusion(EncoderProtector):
    """PhotoGuard's diffusion attack: each frame on its own, so that img2img turns it grey."""

    version = 1
    libraries = ("diffusers", "transformers")
    window: ClassVar[int] = 1
    encoder_only: ClassVar[bool] = False

    model: ModelName = "sd-1.5"
    """The surrogate, differentiated from its encoder through its U-Net to its decoder."""
    step_size: PositiveFloat = 0.765
    """In levels of 255: the authors' 0.006 on [-1, 1]."""
    samples: PositiveInt = 5
    """Gradients averaged for each step, each under fresh noise."""
    denoising_steps: Steps = 4
    """The steps of the edit that is differentiated. Four start from timestep 751."""

    def checkpoints(self) -> list[Checkpoint]:
        return surrogate_checkpoints(self.model)

    def check(self) -> None:
        require_surrogate(self.model)

    def load(self) -> None:
        super().load()
        load_surrogate(self.model)

    def planned_evaluations(self, frames: int) -> int:
        return frames * self.steps * self.samples

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        frames = window.frames
        for _ in range(self.steps):
            gradients = [self._gradient(frames, window.generator) for _ in range(self.samples)]
            direction = torch.stack(gradients).mean(dim=0).sign()
            frames = window.project(frames - self.step_size / 255 * direction)
        return frames, state

    def img2img(self, frames: Tensor, generator: torch.Generator) -> Tensor:
        """The edit on [-1, 1]. Under the authors' empty prompt, guidance has no effect."""
        surrogate = load_surrogate(self.model)
        schedule = surrogate.denoiser.schedule
        timesteps = schedule.timesteps(self.denoising_steps)
        mean, log_variance = self.encoder.posterior(frames)
        posterior = Posterior(mean, (log_variance.clamp(*_LOG_VARIANCE_RANGE) / 2).exp())
        latents = surrogate.normalisation.apply(posterior.sample(generator))
        latents = schedule.add_noise(latents, gaussian_like(latents, generator), timesteps[0])
        for timestep, destination in descent(timesteps):
            prediction = surrogate.predict(latents, timestep)
            noise = gaussian_like(latents, generator)
            latents = schedule.move(latents, prediction, timestep, destination, noise)
        return surrogate.decode(latents)

    def _gradient(self, frames: Tensor, generator: torch.Generator) -> Tensor:
        frames = frames.detach().requires_grad_()
        with torch.enable_grad():
            distance_from_grey = self.img2img(frames, generator).flatten(1).norm(dim=1).sum()
        with repeatable():
            (gradient,) = torch.autograd.grad(distance_from_grey, frames)
        if not gradient.isfinite().all():
            raise ContractError("the gradient through img2img holds NaN or infinity")
        return gradient
