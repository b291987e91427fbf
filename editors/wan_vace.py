"""Masked editing with VACE (Jiang et al., arXiv 2503.07598)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from uvcg.editors.pipelines.wan_base import WanEditor
from uvcg.harness.util.errors import IncompatibleError
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt

_GREY = 128 / 255


class WanVace(WanEditor):
    """VACE on Wan 2.1: regenerates the region that the clip's mask marks, and keeps the rest."""

    version = 2
    licence = "Apache-2.0"
    download_bytes = 19 * 10**9
    billions = 5.7, 2.2, 0.13
    needs_mask = True
    pipeline_class = "WanVACEPipeline"
    required_classes = WanEditor.required_classes | {"transformer": "WanVACETransformer3DModel"}
    takes_wan_2_2_vae = False

    model: ModelName = "Wan-AI/Wan2.1-VACE-1.3B-diffusers"
    shift: PositiveFloat = 16.0
    inpaint: bool = True
    """Paint the masked region grey first, as VACE's authors do, erasing any perturbation there."""
    conditioning_scale: NonNegativeFloat = 1.0
    """How strongly the clip and its mask steer the result."""

    def prepare(
        self, frames: Tensor, caption: str, seed: int, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if mask is None:
            raise IncompatibleError("wan-vace edits a region: set the clip's `mask`")
        region = (mask.to(frames.device) > 0.5).expand_as(frames)
        return torch.where(region, _GREY, frames) if self.inpaint else frames, region.float()

    def edit(self, prepared: tuple[Tensor, Tensor], prompt: Prompt, seed: int) -> Tensor:
        video, mask = map(self.images, prepared)
        return self.generate(
            prepared[0],
            video[0],
            prompt.text,
            seed,
            video=video,
            mask=mask,
            num_frames=len(video),
            conditioning_scale=self.conditioning_scale,
        )
