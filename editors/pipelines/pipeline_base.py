"""What the editors that call one of diffusers' own pipelines have in common."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveInt
from torch import Tensor

from uvcg.harness.contracts import Editor
from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.pipeline import (
    NETWORKS,
    components,
    load_pipeline,
    transformer_checkpoint,
)
from uvcg.harness.util.errors import IncompatibleError
from uvcg.harness.util.frames import to_pixels
from uvcg.harness.util.parameters import ModelName


class PipelineEditor(Editor):
    """Pads a clip to what its pipeline accepts, calls the pipeline, and trims the result."""

    libraries = ("diffusers", "pillow", "transformers")
    pipeline_class: ClassVar[str]
    required_classes: ClassVar[dict[str, str]]
    """The class that the model must have for each of these networks."""
    float32_vae: ClassVar[bool]

    model: ModelName
    steps: PositiveInt = 50
    """Denoising steps."""
    guidance: float = Field(5.0, ge=1)
    """The scale of classifier-free guidance; 1 is none."""

    @property
    def pipeline(self) -> Any:
        return load_pipeline(self.pipeline_class, self.model, self.float32_vae)

    def checkpoints(self) -> list[Checkpoint]:
        size = self.download_bytes if self.model == self._default_model() else None
        return [transformer_checkpoint(self.model, size)]

    def config(self, file: str) -> dict[str, Any]:
        """One of the model's JSON files, such as `model_index.json`."""
        return transformer_checkpoint(self.model).read_json(file)

    def check(self) -> None:
        parts = components(self.model)
        if extra := sorted(parts.keys() - {*NETWORKS, "scheduler", "tokenizer"}):
            raise self.unsuitable(f"also needs its {extra[0]}, which is not loaded")
        for network, wanted in self.required_classes.items():
            if (found := parts.get(network, ("", "missing"))[1]) != wanted:
                raise self.unsuitable(f"has {found} as its {network}, not {wanted}")

    def load(self) -> None:
        _ = self.pipeline

    def unsuitable(self, reason: str) -> IncompatibleError:
        """The error that skips this editor's cells, and names a model that works."""
        remedy = f"use one like {self._default_model()}"
        return IncompatibleError(f"{public_name(self.model)} {reason}: {remedy}")

    def call(self, seed: int, like: Image.Image, **arguments: Any) -> NDArray[np.float32]:
        """The pipeline's first output at the size of `like`, with channels last, in [0, 1]."""
        outputs: NDArray[np.float32] = self.pipeline(
            height=like.height,
            width=like.width,
            num_inference_steps=self.steps,
            guidance_scale=self.guidance,
            # On the CPU, so that a seed means the same on every device.
            generator=torch.Generator().manual_seed(seed),
            output_type="np",
            return_dict=False,
            **arguments,
        )[0][0]
        return outputs

    def _default_model(self) -> str:
        return str(type(self).model_fields["model"].default)


def padded_images(frames: Tensor, count: int, height: int, width: int) -> list[Image.Image]:
    """The frames, with the last one and the bottom and right edges repeated to fill this shape.

    Left to itself a pipeline would drop frames and resize the rest, which is a countermeasure.
    """
    pixels = to_pixels(frames)
    margins = [
        (0, new - old) for new, old in zip((count, height, width, 3), pixels.shape, strict=True)
    ]
    return [Image.fromarray(frame) for frame in np.pad(pixels, margins, "edge")]


def trimmed(output: NDArray[np.float32], count: int, height: int, width: int) -> Tensor:
    """A pipeline's (T, H, W, 3) output as frames, without what padding added."""
    return torch.from_numpy(output[:count, :height, :width]).permute(0, 3, 1, 2)


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
