"""What the editors built on Stable Diffusion have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor

from uvcg.harness.contracts import Editor
from uvcg.harness.models.checkpoint import ALIASES, Checkpoint, public_name
from uvcg.harness.models.denoiser import Denoiser, Steps, editing_dtype, load_denoiser
from uvcg.harness.models.device import device
from uvcg.harness.models.pipeline import pipeline_checkpoint, require_denoiser
from uvcg.harness.models.pocket import is_pocket
from uvcg.harness.models.vae import decode_latents, load_autoencoder, vae_checkpoint
from uvcg.harness.util.errors import IncompatibleError
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Prompt

Share = Annotated[float, Field(ge=0, le=1)]
Guidance = Annotated[float, Field(ge=1)]

FRAMES_PER_PASS = 8
"""For work that treats frames independently."""
_AUTHORS_STEPS = 50
_UNET_PARAMETERS = 860_000_000
_FLOAT32_BYTES = 830_000_000
"""The autoencoder, and the smaller of the text encoders."""


@dataclass(frozen=True)
class Prepared:
    analysis: Any
    height: int
    width: int


class DiffusionEditor(Editor):
    """An editor that works on latents. Its subclasses leave decoding and cropping to it."""

    input_channels: ClassVar[int] = 4
    needs_prompt: ClassVar[bool] = True
    """False where it can also redraw a clip with a pocket model, which takes no prompt."""
    edit_only: ClassVar[frozenset[str]] = frozenset({"guidance", "negative_prompt"})

    model: ModelName
    steps: Steps = _AUTHORS_STEPS
    """Denoising steps."""
    guidance: Guidance = 7.5
    """The scale of classifier-free guidance; 1 is none."""
    negative_prompt: str = ""

    @abstractmethod
    def analyse(self, frames: Tensor, caption: str, seed: int) -> Any:
        """Encode the clip, and do whatever else no prompt affects."""

    @abstractmethod
    def denoise(self, analysis: Any, prompt: Prompt, seed: int) -> Tensor:
        """The scaled latents of the edit."""

    @property
    def denoiser(self) -> Denoiser:
        """Shared with every other cell: patch only its `fork()`."""
        return load_denoiser(self.model, editing_dtype())

    def checkpoints(self) -> list[Checkpoint]:
        apart = [vae_checkpoint(self.model)] if is_pocket(self.model) else []
        return [pipeline_checkpoint(self.model), *apart]

    def takes_prompt(self) -> bool:
        return not is_pocket(self.model)

    def least_memory(self) -> tuple[int, int]:
        if is_pocket(self.model) or pipeline_checkpoint(self.model).source not in ALIASES.values():
            return 0, 0
        weights = _UNET_PARAMETERS * editing_dtype().itemsize + _FLOAT32_BYTES
        return (weights, 0) if device().type == "cuda" else (0, weights)

    def check(self) -> None:
        if not is_pocket(self.model):
            require_denoiser(self.model, self.input_channels)
        elif self.needs_prompt:
            raise IncompatibleError(
                f"it needs a prompt, and {public_name(self.model)} follows none: "
                "use sdedit or tokenflow"
            )

    def load(self) -> None:
        load_autoencoder(self.model)
        load_denoiser(self.model, editing_dtype())

    def prepare(self, frames: Tensor, caption: str, seed: int) -> Prepared:
        height, width = frames.shape[2:]
        return Prepared(self.analyse(frames, caption, seed), height, width)

    def edit(self, prepared: Prepared, prompt: Prompt, seed: int) -> Tensor:
        frames = decode_latents(self.model, self.denoise(prepared.analysis, prompt, seed))
        return frames[..., : prepared.height, : prepared.width]

    def in_proportion(self, authors_count: int) -> int:
        """A count that its authors pair with 50 steps, reduced in proportion for fewer."""
        return min(authors_count, authors_count * self.steps // _AUTHORS_STEPS)
