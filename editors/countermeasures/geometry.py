"""Changes of size, framing and length, which move a perturbation off the encoder's grid."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from uvcg.harness.contracts import Countermeasure
from uvcg.harness.util.errors import IncompatibleError


class Resize(Countermeasure):
    """Shrinks the frames, bicubically with antialiasing, and leaves them small."""

    version = 1

    scale: float = Field(0.75, gt=0, le=1)
    """The share of each side that is left, rounded to whole pixels."""

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        return self.reframe(frames)

    def reframe(self, frames: Tensor) -> Tensor:
        size = [max(1, round(side * self.scale)) for side in frames.shape[-2:]]
        resized: Tensor = functional.interpolate(frames.cpu(), size, mode="bicubic", antialias=True)
        return resized.clamp(0, 1).to(frames.device)


class Crop(Countermeasure):
    """Cuts a border from all four sides."""

    version = 1

    pixels: int = Field(4, ge=1)
    """The border's width. The default is half a latent, the furthest from the encoder's grid."""

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        return self.reframe(frames)

    def reframe(self, frames: Tensor) -> Tensor:
        height, width = frames.shape[-2:]
        if min(height, width) <= 2 * self.pixels:
            raise IncompatibleError(
                f"cropping {self.pixels} pixels a side leaves nothing of {width}×{height} frames"
            )
        return frames[..., self.pixels : -self.pixels, self.pixels : -self.pixels]


class Trim(Countermeasure):
    """Drops the first frames, so that a video autoencoder groups the rest differently."""

    version = 1

    frames: int = Field(1, ge=1)
    """How many are dropped."""

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        return self.reframe(frames)

    def reframe(self, frames: Tensor) -> Tensor:
        if len(frames) <= self.frames:
            raise IncompatibleError(
                f"trimming {self.frames} of a clip's {len(frames)} frames leaves nothing"
            )
        return frames[self.frames :]
