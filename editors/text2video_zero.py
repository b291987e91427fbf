"""Video Instruct-Pix2Pix, from Text2Video-Zero (arXiv 2303.13439)."""

from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from uvcg.editors.diffusion.attention import (
    CrossFrameAttention,
    first_frame,
    install,
    transformer_blocks,
)
from uvcg.editors.diffusion.diffusion_base import DiffusionEditor
from uvcg.harness.models.denoiser import Denoiser, guide
from uvcg.harness.models.pipeline import scheduler_config
from uvcg.harness.models.vae import gaussian_like, load_autoencoder, seeded_generator
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt


class Text2VideoZero(DiffusionEditor):
    """Text2Video-Zero: Instruct-Pix2Pix in which every frame attends to the first.

    It reads a prompt's instruction, or else its text, and needs an Instruct-Pix2Pix U-Net, which
    the other editors cannot use. It departs from Picsart-AI-Research/Text2Video-Zero in two ways.
    There is no token merging, which is off by default there. At an `image_guidance` of 1 the branch
    without the image is not run, since it cancels out.
    """

    version = 1
    libraries = ("diffusers", "transformers")
    input_channels: ClassVar[int] = 8
    edit_only: ClassVar[frozenset[str]] = DiffusionEditor.edit_only | {
        "steps",
        "image_guidance",
        "chunk_size",
    }

    model: ModelName = "instruct-pix2pix"
    image_guidance: NonNegativeFloat = 1.0
    """How closely the edit keeps to the clip."""
    chunk_size: int = Field(8, ge=2)
    """Frames in a pass, counting the copy of the first frame that leads each."""

    def analyse(self, frames: Tensor, caption: str, seed: int) -> Tensor:
        # Instruct-Pix2Pix was trained on conditions that are not scaled.
        return load_autoencoder(self.model).encode(frames)

    def denoise(self, analysis: Tensor, prompt: Prompt, seed: int) -> Tensor:
        video = self.video_denoiser()
        instruction = prompt.instruction or prompt.text
        chunks = (torch.cat([analysis[:1], run]) for run in analysis.split(self.chunk_size - 1))
        return torch.cat([self.edit_chunk(video, chunk, instruction, seed)[1:] for chunk in chunks])

    def video_denoiser(self) -> Denoiser:
        video = self.denoiser.fork()
        for block in transformer_blocks(video.unet).values():
            install(block.attn1, CrossFrameAttention(first_frame))
        return video

    def edit_chunk(self, video: Denoiser, images: Tensor, instruction: str, seed: int) -> Tensor:
        """Edit from pure noise. Every chunk starts from the seed, so their first slots agree."""
        from diffusers import EulerAncestralDiscreteScheduler

        scheduler = EulerAncestralDiscreteScheduler.from_config(
            scheduler_config(self.model), timestep_spacing="linspace"
        )
        scheduler.set_timesteps(self.steps)
        text, negative = video.embed(instruction), video.embed(self.negative_prompt)

        def predict(scaled: Tensor, timestep: float) -> Tensor:
            conditioned = torch.cat([scaled, images], dim=1)
            image_only = video.predict(conditioned, timestep, negative)
            guided = guide(image_only, video.predict(conditioned, timestep, text), self.guidance)
            if self.image_guidance == 1:  # The branch without the image cancels out.
                return guided
            blank = torch.cat([scaled, torch.zeros_like(images)], dim=1)
            neither = video.predict(blank, timestep, negative)
            return guided + (self.image_guidance - 1) * (image_only - neither)

        generator = seeded_generator(seed)
        latents = gaussian_like(images, generator) * float(scheduler.init_noise_sigma)
        for timestep in scheduler.timesteps:
            prediction = predict(scheduler.scale_model_input(latents, timestep), float(timestep))
            latents = scheduler.step(prediction, timestep, latents, generator=generator).prev_sample
        return latents
