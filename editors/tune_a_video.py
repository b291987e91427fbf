"""Tune-A-Video (arXiv 2212.11565)."""

from dataclasses import dataclass
from functools import partial

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from uvcg.editors.diffusion.attention import (
    CrossFrameAttention,
    first_and_previous_frames,
    install,
    transformer_blocks,
)
from uvcg.editors.diffusion.diffusion_base import DiffusionEditor, Guidance
from uvcg.editors.diffusion.inflation import TemporalAttention, add_temporal_branches, pool_norms
from uvcg.editors.diffusion.tuning import tune
from uvcg.harness.models.denoiser import Denoiser, Steps
from uvcg.harness.models.vae import Posterior, encode_posterior, seeded_generator
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt

_AUTHORS_TUNING_STEPS = 500


@dataclass(frozen=True)
class Tuned:
    video: Denoiser
    inverted: Tensor


class TuneAVideo(DiffusionEditor):
    """Tune-A-Video: trains a video U-Net on the clip, then samples from the clip's inversion.

    By default it trains the ten transformer blocks that showlab/Tune-A-Video really trains, on 24
    frames at a stride of 2. It departs from that code in two ways. The whole clip is inverted and
    edited, not only the frames that were tuned on. The inversion always ends at the first sampling
    timestep.
    """

    version = 2
    libraries = ("diffusers", "transformers")

    model: ModelName = "sd-1.4"
    guidance: Guidance = 12.5
    tuning_steps: NonNegativeInt | None = None
    """Unless set: 500, or fewer in proportion below 50 `steps`."""
    tuning_frames: PositiveInt = 24
    """The most frames to tune on. A longer clip gives every second frame, if it has enough."""
    inversion_steps: Steps | None = None
    """Unless set: as many as `steps`."""
    learning_rate: PositiveFloat = 3e-5
    tune_down_blocks: bool = False
    """The authors mark them as trainable, but their checkpointing lets no gradient reach them."""

    def analyse(self, frames: Tensor, caption: str, seed: int) -> Tuned:
        generator = seeded_generator(seed)
        video = self.video_denoiser(generator)
        count = self.tuning_steps
        if count is None:
            count = self.in_proportion(_AUTHORS_TUNING_STEPS)
        posterior = encode_posterior(self.model, frames)
        chosen = self.tuned_frames(len(frames))
        shown = Posterior(posterior.mean[chosen], posterior.deviation[chosen])
        latents = tune(
            video, shown, caption, count, self.learning_rate, generator, self.tune_down_blocks
        )
        if len(latents) < len(frames):
            latents = posterior.sample(generator)

        top = video.schedule.timesteps(self.steps)[0]
        grid = video.schedule.timesteps(self.inversion_steps or self.steps)
        grid = [top, *(timestep for timestep in grid if timestep < top)]
        predict = partial(video.predict, context=video.embed(""))
        return Tuned(video, dict(video.schedule.invert(latents, grid, predict))[top])

    def denoise(self, analysis: Tuned, prompt: Prompt, seed: int) -> Tensor:
        schedule = analysis.video.schedule
        predict = analysis.video.guided(prompt.text, self.negative_prompt, self.guidance)
        return schedule.sample(analysis.inverted, schedule.timesteps(self.steps), predict)

    def tuned_frames(self, count: int) -> slice:
        """The authors' 24 frames at a stride of 2, or of 1 where the clip is too short for that."""
        stride = 2 if count >= 2 * self.tuning_frames - 1 else 1
        return slice(0, stride * self.tuning_frames, stride)

    def video_denoiser(self, generator: torch.Generator) -> Denoiser:
        """The model before tuning."""
        video = self.denoiser.fork()
        pool_norms(video.unet)
        add_temporal_branches(video.unet, partial(TemporalAttention, generator=generator))
        for block in transformer_blocks(video.unet).values():
            install(block.attn1, CrossFrameAttention(first_and_previous_frames))
        return video
