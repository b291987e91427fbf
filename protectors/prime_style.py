"""PRIME's search and early stopping, with nothing but an encoder."""

from collections.abc import Callable
from functools import cache

import torch
from skimage import data
from torch import Tensor
from torch.nn import functional

from uvcg.harness.contracts import Window
from uvcg.harness.util.frames import to_frames
from uvcg.protectors.prime_base import PrimeBase

# The colour photographs that scikit-image ships, rather than downloads.
_STILLS = ("astronaut", "chelsea", "coffee", "hubble_deep_field", "immunohistochemistry", "rocket")
# The search compares thumbnails, as CLIP does, so that its cost is the same at any frame size.
_SEARCH_SIZE = (64, 64)


class PrimeStyle(PrimeBase):
    """PRIME's per-frame target search and early stopping, on the encoder alone.

    It searches crops of scikit-image's stills by latent cosine, where PRIME searches ImageNet by
    CLIP, and keeps only the encoder's term of PRIME's seven-term loss.
    """

    version = 1
    libraries = ("av", "diffusers", "scikit-image")

    def load(self) -> None:
        super().load()
        _stills()

    def draw(self, window: Window) -> tuple[Tensor, Callable[[int], Tensor]]:
        crops = [_random_crop(window.generator) for _ in range(self.candidates)]
        device = window.frames.device
        thumbnails = torch.cat([_resize(crop, _SEARCH_SIZE) for crop in crops]).to(device)
        size = window.frames.shape[2:]
        return self.embed(thumbnails), lambda index: _resize(crops[index], size).to(device)

    def embed(self, frames: Tensor) -> Tensor:
        return self._direction(_resize(frames, _SEARCH_SIZE))

    def loss_towards(self, target: Tensor) -> Callable[[Tensor], Tensor]:
        goal = self.encoder.latents(target)
        return lambda frames: (self.encoder.posterior(frames)[0] - goal).abs().sum()


@cache
def _stills() -> list[Tensor]:
    return [to_frames(getattr(data, name)()[None]) for name in _STILLS]


def _random_crop(generator: torch.Generator) -> Tensor:
    which, zoom, down, across = torch.rand(4, generator=generator).tolist()
    still = _stills()[int(which * len(_STILLS))]
    height, width = still.shape[2:]
    side = int(min(height, width) * (0.3 + 0.7 * zoom))
    top, left = int(down * (height - side)), int(across * (width - side))
    return still[..., top : top + side, left : left + side]


def _resize(frames: Tensor, size: tuple[int, ...]) -> Tensor:
    return functional.interpolate(frames, size, mode="bilinear", antialias=True)
