"""Decart's Lucy Edit."""

from torch import Tensor

from uvcg.editors.pipelines.wan_base import WanEditor
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt


class LucyEdit(WanEditor):
    """Lucy Edit (non-commercial): follows an instruction, and sees the clip at every step.

    It reads a prompt's instruction, or else its text.
    """

    version = 2
    licence = "non-commercial"
    download_bytes = 34 * 10**9
    billions = 5.7, 5.0, 0.7
    pipeline_class = "LucyEditPipeline"
    latents_in = 2

    model: ModelName = "decart-ai/Lucy-Edit-Dev"
    negative_prompt: str = ""

    def edit(self, prepared: Tensor, prompt: Prompt, seed: int) -> Tensor:
        video, text = self.images(prepared), prompt.instruction or prompt.text
        return self.generate(prepared, video[0], text, seed, video=video, num_frames=len(video))
