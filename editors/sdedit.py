"""SDEdit (arXiv 2108.01073) on each frame."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from uvcg.editors.diffusion.diffusion_base import FRAMES_PER_PASS, DiffusionEditor
from uvcg.harness.models.checkpoint import ALIASES
from uvcg.harness.models.vae import (
    Posterior,
    encode_posterior,
    gaussian_like,
    seeded_generator,
    vae_checkpoint,
)
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt

_POCKET_STRENGTHS = {0: 0.1, 24: 0.14, 48: 0.2}
"""By the least number of latents along a frame's shorter side. Small frames lose a scene sooner."""
_SDXL_SHARE = 0.6
"""On SDXL's latents, this share of each strength loses as much of a scene."""
_POCKET_STEPS = 50


class SDEdit(DiffusionEditor):
    """Img2img on each frame alone: the control that has no temporal model.

    It runs DDIM with independent noise for each frame, for at least one step. A pocket model always
    uses a grid of at least 50 steps, and its default strength goes by the frame's shorter side:
    0.1, then 0.14 from 192 pixels, and 0.2 from 384. On SDXL's autoencoder it is 0.6 times that.
    These were chosen by looking at the edits of the tuning clips.
    """

    version = 2
    libraries = ("diffusers", "transformers")
    needs_prompt: ClassVar[bool] = False
    edit_only: ClassVar[frozenset[str]] = DiffusionEditor.edit_only | {"steps", "strength"}

    model: ModelName = "sd-1.5"
    strength: float | None = Field(default=None, gt=0, le=1)
    """The share of the steps that is run, and so how much noise is added first.

    Unless set it is 0.8, or for a pocket model the most that leaves the subject in view.
    """

    def analyse(self, frames: Tensor, caption: str, seed: int) -> Posterior:
        return encode_posterior(self.model, frames)

    def denoise(self, analysis: Posterior, prompt: Prompt, seed: int) -> Tensor:
        schedule, generator = self.denoiser.schedule, seeded_generator(seed)
        timesteps = self.timesteps(min(analysis.mean.shape[2:]))
        clean = analysis.sample(generator)
        noisy = schedule.add_noise(clean, gaussian_like(clean, generator), timesteps[0])
        predict = self.denoiser.guided(prompt.text, self.negative_prompt, self.guidance)
        batches = noisy.split(FRAMES_PER_PASS)
        return torch.cat([schedule.sample(batch, timesteps, predict) for batch in batches])

    def timesteps(self, side: int) -> list[int]:
        """The timesteps that are run, given the number of latents along a frame's shorter side."""
        strength, steps = self.strength or 0.8, self.steps
        if self.strength is None and not self.takes_prompt():
            strength = max(each for least, each in _POCKET_STRENGTHS.items() if side >= least)
            if vae_checkpoint(self.model).source == ALIASES["sdxl-vae"]:
                strength *= _SDXL_SHARE
            # A coarser grid would round so low a strength down to no noise at all.
            steps = max(steps, _POCKET_STEPS)
        return self.denoiser.schedule.timesteps(steps)[-max(1, int(strength * steps)) :]
