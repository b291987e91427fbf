"""Video-to-video editing with Wan 2.1."""

from pydantic import Field
from torch import Tensor

from uvcg.editors.pipelines.wan_base import WanEditor
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt


class WanVideo(WanEditor):
    """Wan 2.1: adds noise to the clip's latents, then denoises them under the prompt."""

    version = 1
    licence = "Apache-2.0"
    download_bytes = 29 * 10**9
    pipeline_class = "WanVideoToVideoPipeline"
    takes_wan_2_2_vae = False

    model: ModelName = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"
    strength: float = Field(0.8, gt=0, le=1)
    """The share of the steps that is run, and so how much noise is added first."""

    def edit(self, prepared: Tensor, prompt: Prompt, seed: int) -> Tensor:
        video = self.images(prepared)
        # The pipeline rounds the steps down, and fails where that leaves none.
        strength = self.strength if int(self.strength * self.steps) else min(1, 1.5 / self.steps)
        return self.generate(prepared, video[0], prompt.text, seed, video=video, strength=strength)
