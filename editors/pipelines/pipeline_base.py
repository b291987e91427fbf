"""What the editors that call one of diffusers' own pipelines have in common."""

from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveInt
from torch import Tensor

from uvcg.harness.contracts import Editor
from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.device import device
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
    swaps_networks: ClassVar[bool]
    """On CUDA, each network leaves the GPU after its turn in a call of the pipeline."""
    billions: ClassVar[tuple[float, float, float]]
    """The parameters of the default model's text encoder, transformer and autoencoder."""

    model: ModelName
    steps: PositiveInt = 50
    """Denoising steps."""
    guidance: float = Field(5.0, ge=1)
    """The scale of classifier-free guidance; 1 is none."""
    precision: Literal["bfloat16", "float16", "float32"] | None = None
    """Unless set it is bfloat16, or float16 on a GPU that lacks it, or float32 on a CPU."""

    @property
    def pipeline(self) -> Any:
        return load_pipeline(self.pipeline_class, self.model, self.dtypes(), self.swaps_networks)

    def dtypes(self) -> tuple[torch.dtype, ...]:
        """The precisions of the text encoder, the transformer and the autoencoder."""
        dtype = getattr(torch, self.precision) if self.precision else _native_dtype()
        # Text encoders overflow in float16, and run so briefly that emulation costs little.
        text = torch.bfloat16 if dtype == torch.float16 else dtype
        return text, dtype, torch.float32 if self.float32_vae else dtype

    def least_memory(self) -> tuple[int, int]:
        if transformer_checkpoint(self.model).source != self._default_model():
            return 0, 0
        text, transformer, vae = sizes = [
            round(count * 1e9 * dtype.itemsize)
            for count, dtype in zip(self.billions, self.dtypes(), strict=True)
        ]
        if device().type != "cuda":
            return 0, sum(sizes)
        return (max(sizes), sum(sizes)) if self.swaps_networks else (transformer + vae, text)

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
            # A distilled model ignores guidance, and would say so in every call.
            guidance_scale=1 if self.pipeline.config.get("is_distilled") else self.guidance,
            # On the CPU, so that a seed means the same on every device.
            generator=torch.Generator().manual_seed(seed),
            output_type="np",
            return_dict=False,
            **arguments,
        )[0][0]
        return outputs

    def _default_model(self) -> str:
        return str(type(self).model_fields["model"].default)


def _native_dtype() -> torch.dtype:
    if device().type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.float32 if device().type == "cpu" else torch.bfloat16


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
