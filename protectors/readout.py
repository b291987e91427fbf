"""`uvcg-instant`'s loss: how strongly a scene's shapes still show in an encoder's latents.

A linear map reads a picture's brightness out of the latents, so the loss needs neither a decoder
nor a denoiser.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from uvcg.harness.models.device import device
from uvcg.harness.models.encoder import load_encoder
from uvcg.harness.models.resident import resident
from uvcg.harness.util.frames import pad_to_multiple
from uvcg.harness.util.shapes import brightness, gaussian_blur

_CELL = 4
"""The side, in pixels, of the finest squares whose brightness is read."""
_FITTING_SIDE = 20
"""In latents."""
_RIDGE = 0.2
"""An editor adds noise to the latents, so the readout may not lean on their faint directions."""


@dataclass(frozen=True)
class Readout:
    """A 3×3 convolution from an encoder's latents to the brightness of the cells under each."""

    weight: Tensor
    stride: int
    cell: int

    def scene(self, frames: Tensor) -> Tensor:
        """The brightness map that the latents of these frames should no longer show."""
        return brightness(pad_to_multiple(frames, self.stride), self.cell)

    def shapes_left(self, latents: Tensor, scene: Tensor) -> Tensor:
        """For each frame, the scene's strength in the latents: 1 is its own, and 0 is none.

        It is taken around each cell and without its sign, so an inverted scene still counts.
        """
        cells = functional.conv2d(functional.pad(latents, [1] * 4, "replicate"), self.weight)
        picture, shares = functional.pixel_shuffle(cells, self.stride // self.cell), []
        for level in (1, 2, 4):
            own, theirs = (_detail(each, level) for each in (picture, scene))
            covariance, variance = gaussian_blur(own * theirs, 2), gaussian_blur(theirs**2, 2)
            shares.append(covariance.abs().mean((1, 2, 3)) / (variance.mean((1, 2, 3)) + 1e-5))
        return torch.stack(shares).mean(0)


def _detail(cells: Tensor, level: int) -> Tensor:
    pooled = functional.avg_pool2d(cells, level, ceil_mode=True)
    return pooled - gaussian_blur(pooled, 1)


@resident
def fit_readout(model: str) -> Readout:
    """An encoder's readout, by least squares on three pictures of random blots."""
    encoder = load_encoder(model)
    stride, cell = encoder.spatial_stride, min(_CELL, encoder.spatial_stride)
    inputs, outputs = [], []
    for seed in range(3):
        frame = _blots(_FITTING_SIDE * stride, torch.Generator().manual_seed(seed))
        latents = encoder.latents(frame.to(device())).cpu()
        around = functional.pad(latents - gaussian_blur(latents, 4), [1] * 4, "replicate")
        inputs.append(functional.unfold(around, 3)[0])
        cells = functional.pixel_unshuffle(brightness(frame, cell), stride // cell)
        outputs.append((cells - gaussian_blur(cells.mean(1, keepdim=True), 4))[0].flatten(1))
    given, wanted = torch.cat(inputs, 1).double(), torch.cat(outputs, 1).double()
    gram = given @ given.T
    ridge = _RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
    weight = torch.linalg.solve(gram + ridge, given @ wanted.T).T.float()
    return Readout(weight.reshape(len(wanted), -1, 3, 3).to(device()), stride, cell)


def _blots(side: int, generator: torch.Generator) -> Tensor:
    """Shaded blots of many sizes. A readout fitted on them reads photographs too."""
    picture = torch.zeros(1, 3, side, side)
    for layer, knots in enumerate((3, 4, 6, 8, 12, 16, 24, 40)):
        noise = torch.randn(1, 5, knots, knots, generator=generator)
        smooth = functional.interpolate(noise, side, mode="bicubic")
        grey, tint, outline = smooth.split([1, 3, 1], 1)
        paint = 0.5 + 0.2 * grey + 0.06 * tint
        picture = picture.lerp(paint, (20 * (outline - 1)).sigmoid()) if layer else paint
    return picture.clamp(0, 1)
