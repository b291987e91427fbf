"""Black Forest Labs' FLUX.2 klein, on each frame."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from uvcg.editors.pipelines.pipeline_base import PipelineEditor, padded_images, round_up, trimmed
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt

# The pipeline refuses an image beyond these.
_SMALLEST_SIDE, _LONGEST_ASPECT = 64, 8


class FluxKlein(PipelineEditor):
    """FLUX.2 klein: follows an instruction on each frame alone, from the same noise every time.

    It reads a prompt's instruction, or else its text. The default model is distilled to four steps,
    which the suites use. Sides are padded to a multiple of 16 and to at least 64, and the pipeline
    shrinks an input above one megapixel.
    """

    version = 1
    licence = "Apache-2.0"
    download_bytes = 16 * 10**9
    pipeline_class = "Flux2KleinPipeline"
    required_classes: ClassVar[dict[str, str]] = {
        "text_encoder": "Qwen3ForCausalLM",
        "transformer": "Flux2Transformer2DModel",
        "vae": "AutoencoderKLFlux2",
    }
    # The pipeline hands the transformer's latents to the decoder without converting them.
    float32_vae = False
    # The pipeline is called for each frame, and would move its transformer every time.
    swaps_networks = False
    billions = 4.0, 3.9, 0.08

    model: ModelName = "black-forest-labs/FLUX.2-klein-4B"
    guidance: float = Field(4.0, ge=1)
    """The scale of classifier-free guidance; 1 is none. A distilled model ignores it."""

    def edit(self, prepared: Tensor, prompt: Prompt, seed: int) -> Tensor:
        count, _, height, width = prepared.shape
        least = max(_SMALLEST_SIDE, math.ceil(max(height, width) / (_LONGEST_ASPECT - 1)))
        # Latents are packed two by two.
        multiple = 2 * self.pipeline.vae_scale_factor
        sides = (round_up(max(side, least), multiple) for side in (height, width))
        # Once for all frames, so that the text encoder is sent to the GPU only here.
        towards, away = (
            self.pipeline.encode_prompt(text)[0].to(self.pipeline.transformer.dtype)
            for text in (prompt.instruction or prompt.text, "")
        )
        edits = [
            self.call(seed, image, image=image, prompt_embeds=towards, negative_prompt_embeds=away)
            for image in padded_images(prepared, count, *sides)
        ]
        return trimmed(np.stack(edits), count, height, width)
