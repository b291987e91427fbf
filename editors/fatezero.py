"""FateZero (arXiv 2303.09535)."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from uvcg.editors.diffusion.alignment import Alignment, Tokens, refine, replace
from uvcg.editors.diffusion.attention import (
    CrossFrameAttention,
    Sources,
    install,
    middle_frame,
    own_frame,
    transformer_blocks,
)
from uvcg.editors.diffusion.diffusion_base import DiffusionEditor, Share
from uvcg.editors.diffusion.fusion import Blend, Fusion
from uvcg.editors.diffusion.inflation import TemporalBias, add_temporal_branches, pool_norms
from uvcg.harness.models.denoiser import Denoiser, descent, guide
from uvcg.harness.models.device import device
from uvcg.harness.models.pipeline import require_standard_blocks
from uvcg.harness.models.vae import encode_posterior, seeded_generator
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt


@dataclass(frozen=True)
class Trajectory:
    video: Denoiser
    caption: str
    latents: dict[int, Tensor]
    """By timestep, from the clean ones at 0."""


class FateZero(DiffusionEditor):
    """FateZero: fuses the attention of the clip's inversion into the edit.

    The defaults are those of ChenyangQiQi/FateZero for a change of style. Words belong to a prompt,
    so set them there, as in `settings.fatezero = { emphasis = { watercolor = 10 } }`. For a change
    of shape the authors set `alignment` to "replace", both fusions to 0.5, and `blend_source`. It
    departs from their code in these ways:

    - No attention maps are stored. Each fused step repeats one step of the inversion instead, which
      makes three U-Net passes where the authors make two.
    - Shape edits run on the untuned model, where the authors tune one on the clip.
    - Frames need not be square, and the mask comes from the same five layers at any size.
    - Words match whatever their case and punctuation. One that is absent fails the cell.
    """

    version = 1
    libraries = ("diffusers", "transformers")
    edit_only: ClassVar[frozenset[str]] = DiffusionEditor.edit_only | {
        "cross_fusion",
        "self_fusion",
        "alignment",
        "emphasis",
        "blend_source",
        "blend_target",
        "blend_threshold",
        "blend_attention",
        "blend_latents",
        "max_queries",
    }

    model: ModelName = "sd-1.4"
    cross_fusion: Share = 0.8
    """The share of the steps that use the source's attention to the prompt."""
    self_fusion: Share = 0.8
    """The share of the steps that use the source's self-attention."""
    alignment: Literal["refine", "replace"] = "refine"
    """Whether new words keep their own attention, or take that of the words that they replace."""
    emphasis: dict[str, float] = {}  # noqa: RUF012 - pydantic copies defaults
    """Factors on the fused attention to words of the prompt. The authors give a style 10."""
    blend_source: list[str] = []  # noqa: RUF012
    """Words of the caption that name what may change shape."""
    blend_target: list[str] = []  # noqa: RUF012
    """Words of the prompt that name what it becomes, for `blend_latents`."""
    blend_threshold: float = 0.3
    """The share of its peak at which the blend words' attention enters the mask."""
    blend_attention: bool = True
    """Within the mask, keep the edit's own self-attention."""
    blend_latents: bool = False
    """Outside the mask, restore the source's latents during the middle steps."""
    max_queries: PositiveInt = 1024
    """Layers with more positions than this are not fused."""
    min_cross_frame_width: PositiveInt = 640
    """Layers at least this wide attend to the middle frame, and narrower ones to their own."""
    temporal_bias: bool = True
    """Keep the random bias that the authors' untrained temporal attention adds."""

    @model_validator(mode="after")
    def _blending_has_words(self) -> Self:
        if self.blend_target and not self.blend_source:
            raise ValueError("blend_target needs blend_source: name words of the caption too")
        if self.blend_latents and not self.blend_target:
            raise ValueError("blend_latents needs a mask: set blend_source and blend_target")
        return self

    def check(self) -> None:
        super().check()
        require_standard_blocks(self.model)

    def analyse(self, frames: Tensor, caption: str, seed: int) -> Trajectory:
        generator = seeded_generator(seed)
        clean = encode_posterior(self.model, frames).sample(generator)
        video = self.video_denoiser(generator)
        predict = partial(video.predict, context=video.embed(caption))
        climb = video.schedule.invert(clean, video.schedule.timesteps(self.steps), predict)
        return Trajectory(video, caption, {0: clean, **dict(climb)})

    def denoise(self, analysis: Trajectory, prompt: Prompt, seed: int) -> Tensor:
        video, inverted = analysis.video, analysis.latents
        source, target = (Tokens(text, video.tokenizer) for text in (analysis.caption, prompt.text))
        alignment, blend = self._align(source, target), self._blend(source, target)
        fusion = Fusion(video, self._sources, self.max_queries, alignment, blend)
        texts = analysis.caption, self.negative_prompt, prompt.text
        caption, negative, context = (video.embed(text) for text in texts)

        timesteps = video.schedule.timesteps(self.steps)
        latents = inverted[timesteps[0]]
        for step, (timestep, destination) in enumerate(descent(timesteps)):
            fuse_self = step < int(self.self_fusion * self.steps)
            fuse_cross = step < int(self.cross_fusion * (self.steps + 1))
            restore = (
                self.blend_latents and int(0.2 * self.steps) <= step < int(0.8 * self.steps) - 1
            )
            if fuse_self or fuse_cross or self.blend_latents:
                # The inversion reached this timestep from the one that this step descends to.
                fusion.observe(inverted[destination], timestep, caption, fuse_self, fuse_cross)
            away = video.predict(latents, timestep, negative)
            prediction = guide(away, fusion.predict(latents, timestep, context), self.guidance)
            latents = video.schedule.move(latents, prediction, timestep, destination)
            if restore:
                # The authors restore the latents of the timestep just left, not the one reached.
                latents = torch.where(fusion.edited_region(), latents, inverted[timestep])
        return latents

    def video_denoiser(self, generator: torch.Generator) -> Denoiser:
        video = self.denoiser.fork()
        pool_norms(video.unet)
        if self.temporal_bias:
            add_temporal_branches(video.unet, lambda width, _: TemporalBias(width, generator))
        for block in transformer_blocks(video.unet).values():
            install(block.attn1, CrossFrameAttention(self._sources(block.attn1.query_dim)))
        return video

    def _sources(self, width: int) -> Sources:
        return middle_frame if width >= self.min_cross_frame_width else own_frame

    def _align(self, source: Tokens, target: Tokens) -> Alignment:
        plain = (refine if self.alignment == "refine" else replace)(source, target)
        factors = torch.ones(target.capacity)
        for word, factor in self.emphasis.items():
            factors[target.select([word]).bool()] = factor
        borrowed, kept = plain.borrowed * factors, plain.kept * factors
        return Alignment(borrowed.to(device()), kept.to(device()))

    def _blend(self, source: Tokens, target: Tokens) -> Blend | None:
        if not self.blend_source:
            return None
        return Blend(
            source.select(self.blend_source).to(device()),
            target.select(self.blend_target).to(device()),
            self.blend_threshold,
            self.blend_attention,
        )
