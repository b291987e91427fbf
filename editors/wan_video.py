"""Video-to-video editing with Wan 2.1."""

from pydantic import Field, PositiveFloat
from torch import Tensor

from uvcg.editors.pipelines.wan_base import WanEditor
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt


class WanVideo(WanEditor):
    """Wan 2.1: adds noise to the clip's latents, then denoises them under the prompt."""

    version = 2
    licence = "Apache-2.0"
    download_bytes = 29 * 10**9
    billions = 5.7, 1.4, 0.13
    pipeline_class = "WanVideoToVideoPipeline"
    takes_wan_2_2_vae = False

    model: ModelName = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"
    guidance: float = Field(6.0, ge=1)
    shift: PositiveFloat = 8.0
    strength: float = Field(0.36, gt=0, le=1)
    """The share of the steps that is run, and so how much noise is added first.

    Under the default shift, 0.36 leaves as much of the clip as 0.8 does in Stable Diffusion.
    """

    def edit(self, prepared: Tensor, prompt: Prompt, seed: int) -> Tensor:
        video = self.images(prepared)
        # The pipeline rounds the steps down, and fails where that leaves none.
        strength = self.strength if int(self.strength * self.steps) else min(1, 1.5 / self.steps)
        return self.generate(prepared, video[0], prompt.text, seed, video=video, strength=strength)
