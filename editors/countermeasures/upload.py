"""What a site does to a clip that is posted to it."""

from pydantic import Field
from torch import Tensor

from uvcg.editors.countermeasures.compression import H264
from uvcg.editors.countermeasures.geometry import Resize
from uvcg.harness.contracts import Countermeasure


class Upload(Countermeasure):
    """Shrinks the frames and re-encodes them with H.264, as a site does to a posted clip."""

    version = 1
    role = "upload"
    libraries = ("av",)

    scale: float = Field(default=0.75, gt=0, le=1)
    """The share of each side that is left."""
    crf: int = Field(default=23, ge=0, le=51)
    """H.264's constant rate factor: higher loses more."""

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        return H264(crf=self.crf).apply(self.reframe(frames), seed)

    def reframe(self, frames: Tensor) -> Tensor:
        return Resize(scale=self.scale).reframe(frames)
