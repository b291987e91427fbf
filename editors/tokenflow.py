"""TokenFlow (arXiv 2307.10373)."""

from dataclasses import dataclass
from math import ceil
from typing import ClassVar, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from uvcg.editors.diffusion.diffusion_base import FRAMES_PER_PASS, DiffusionEditor, Share
from uvcg.editors.diffusion.propagation import Propagation, draw_keyframes
from uvcg.harness.models.denoiser import Steps, descent, guide
from uvcg.harness.models.pipeline import require_standard_blocks
from uvcg.harness.models.vae import encode_posterior, seeded_generator
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt

_AUTHORS_INVERSION_STEPS = {"pnp": 500, "sdedit": 100}


@dataclass(frozen=True)
class Inversion:
    caption: str
    clean: Tensor
    noise: Tensor
    """What the whole inversion added to the clean latents."""
    sources: dict[int, Tensor]
    """The inverted latents at each sampling timestep."""


class TokenFlow(DiffusionEditor):
    """TokenFlow: edits keyframes jointly and propagates their features along the clip's motion.

    It first inverts the clip under its caption. The defaults are those of omerbt/TokenFlow, whose
    SDEdit variant always starts from the inversion's noise here, and runs one step fewer than
    `start` gives, as theirs does. It departs from that code in these ways:

    - A last, short chunk gets its own keyframe, where the authors trim the clip to whole chunks.
    - The inversion also stops at any sampling timestep that is not on its grid.
    - Where `start` × `steps` is below 2, that many steps run, rounded up. The authors' code runs
      all.
    """

    version = 1
    libraries = ("diffusers", "transformers")
    needs_prompt: ClassVar[bool] = False
    edit_only: ClassVar[frozenset[str]] = DiffusionEditor.edit_only | {
        "chunk_size",
        "attention_injection",
        "feature_injection",
        "start",
    }

    model: ModelName = "sd-2.1"
    mode: Literal["pnp", "sdedit"] | None = None
    """How the keyframes are edited: by Plug-and-Play injection, or from partial noise.

    Unless set it is pnp, or sdedit for a pocket model, which lacks the layers that pnp names.
    """
    negative_prompt: str = "ugly, blurry, low res, unrealistic, unaesthetic"
    inversion_steps: Steps | None = None
    """Unless set: 500 for pnp and 100 for sdedit, or fewer in proportion below 50 `steps`."""
    chunk_size: PositiveInt = 8
    """Frames for each keyframe."""
    attention_injection: Share = 0.5
    """For pnp, the share of the steps that use the source's queries and keys."""
    feature_injection: Share = 0.8
    """For pnp, the share of the steps that use the source's ResNet features."""
    start: float = Field(0.9, gt=0, le=1)
    """For sdedit, the share of the steps that is run."""

    @property
    def variant(self) -> str:
        """The `mode` in use."""
        return self.mode or ("pnp" if self.takes_prompt() else "sdedit")

    def check(self) -> None:
        super().check()
        if self.variant == "pnp":
            require_standard_blocks(self.model)

    def analyse(self, frames: Tensor, caption: str, seed: int) -> Inversion:
        denoiser, schedule = self.denoiser, self.denoiser.schedule
        clean, context = encode_posterior(self.model, frames).mean, denoiser.embed(caption)

        def predict(latents: Tensor, timestep: int) -> Tensor:
            batches = latents.split(FRAMES_PER_PASS)
            return torch.cat([denoiser.predict(batch, timestep, context) for batch in batches])

        count = self.inversion_steps or self.in_proportion(_AUTHORS_INVERSION_STEPS[self.variant])
        needed = schedule.timesteps(self.steps)
        # The authors' grids nest. Others may not, so the inversion also stops where sampling will.
        grid = sorted({*schedule.timesteps(count), *needed})
        climb = schedule.invert(clean, grid, predict)
        kept = {level: latents for level, latents in climb if level in (*needed, grid[-1])}
        return Inversion(caption, clean, schedule.noise_in(kept[grid[-1]], clean, grid[-1]), kept)

    def denoise(self, analysis: Inversion, prompt: Prompt, seed: int) -> Tensor:
        denoiser, schedule = self.denoiser, self.denoiser.schedule
        generator = seeded_generator(seed)
        # A pocket model's negative branch would only repeat its target branch.
        negative = [self.negative_prompt] if self.takes_prompt() else []
        texts = analysis.caption, *negative, prompt.text
        contexts = torch.cat([denoiser.embed(text) for text in texts])
        pnp = self.variant == "pnp"
        flow = Propagation(denoiser, contexts, self.chunk_size, inject=pnp)

        timesteps = self.sampling_timesteps()
        latents = schedule.add_noise(analysis.clean, analysis.noise, timesteps[0])
        for step, (timestep, destination) in enumerate(descent(timesteps)):
            flow.inject_attention = pnp and step < int(self.attention_injection * self.steps)
            flow.inject_features = pnp and step < int(self.feature_injection * self.steps)
            keyframes = draw_keyframes(len(latents), self.chunk_size, generator)
            _, *edited = flow.predict(analysis.sources[timestep], latents, timestep, keyframes)
            prediction = guide(edited[0], edited[-1], self.guidance)
            latents = schedule.move(latents, prediction, timestep, destination)
        return latents

    def sampling_timesteps(self) -> list[int]:
        timesteps = self.denoiser.schedule.timesteps(self.steps)
        if self.variant == "pnp":
            return timesteps
        # The authors run one step fewer than `start` suggests: 44 of 50, not 45.
        share = self.start * self.steps
        return timesteps[-(int(share - 1) or ceil(share)) :]
