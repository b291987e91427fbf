"""SDEdit (arXiv 2108.01073) on each frame."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from uvcg.editors.diffusion.diffusion_base import FRAMES_PER_PASS, DiffusionEditor
from uvcg.harness.models.autoencoder import (
    Posterior,
    encode_posterior,
    gaussian_like,
    seeded_generator,
)
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt


class SDEdit(DiffusionEditor):
    """Img2img on each frame alone: the control that has no temporal model."""

    version = 1
    libraries = ("diffusers", "transformers")
    edit_only: ClassVar[frozenset[str]] = DiffusionEditor.edit_only | {"steps", "strength"}

    model: ModelName = "sd-1.5"
    strength: float = Field(0.8, gt=0, le=1)
    """The share of the steps that is run, and so how much noise is added first."""

    def analyse(self, frames: Tensor, caption: str, seed: int) -> Posterior:
        return encode_posterior(self.model, frames)

    def denoise(self, analysis: Posterior, prompt: Prompt, seed: int) -> Tensor:
        schedule, generator = self.denoiser.schedule, seeded_generator(seed)
        timesteps = schedule.timesteps(self.steps)[-max(1, int(self.strength * self.steps)) :]
        clean = analysis.sample(generator)
        noisy = schedule.add_noise(clean, gaussian_like(clean, generator), timesteps[0])
        predict = self.denoiser.guided(prompt.text, self.negative_prompt, self.guidance)
        batches = noisy.split(FRAMES_PER_PASS)
        return torch.cat([schedule.sample(batch, timesteps, predict) for batch in batches])
