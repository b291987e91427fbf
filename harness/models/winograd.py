"""Frozen 3×3 convolutions in a quarter of the multiplications (Lavin and Gray, 2016).

PyTorch's CPU kernels convolve directly, so a processor without bfloat16 spends nearly all of a
gradient step on them. F(4×4, 3×3) computes the same function, to float32 rounding.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_INPUT = torch.tensor([
    [4.0, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
])  # fmt: skip
_KERNEL = torch.tensor([
    [6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24],
]) / 24  # fmt: skip
_OUTPUT = torch.tensor([
    [1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1],
])  # fmt: skip
# On flattened tiles each two-sided transform is a single matrix product.
_INPUT, _KERNEL, _OUTPUT = (torch.kron(side, side) for side in (_INPUT, _KERNEL, _OUTPUT))

# Tiles transformed at once: enough to amortise reading the kernel, few enough to stay in cache.
_TILES_PER_BAND = 96
# With fewer channels the transforms cost more than the products save.
_MIN_CHANNELS = 128


class WinogradConv(nn.Module):
    """A stand-in for a frozen 3×3 convolution with stride 1 and padding 1."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self._taps = conv.weight.detach().permute(2, 3, 1, 0)
        self.bias = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.clone()

    @cached_property
    def kernel(self) -> Tensor:
        """The transformed weights. They are four times the size, so they are made on first use."""
        kernel = (_KERNEL @ self._taps.reshape(9, -1)).view(36, *self._taps.shape[2:])
        del self._taps
        return kernel

    @staticmethod
    def suits(module: nn.Module) -> bool:
        """Whether a layer is such a convolution, and wide enough to gain."""
        return (
            isinstance(module, nn.Conv2d)
            and (module.kernel_size, module.stride, module.padding) == ((3, 3), (1, 1), (1, 1))
            and min(module.in_channels, module.out_channels) >= _MIN_CHANNELS
        )

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = _Convolve.apply(features, self.kernel, self.bias)
        return output


def use_winograd(network: nn.Module) -> None:
    """Replace each convolution of a frozen float32 network on the CPU that gains by it."""
    for block in list(network.modules()):
        for name, child in block.named_children():
            if isinstance(child, nn.Conv2d) and WinogradConv.suits(child):
                setattr(block, name, WinogradConv(child))


def _bands(count: int, rows: int, columns: int) -> Iterator[tuple[slice, slice]]:
    """Split a batch's grid of tiles into (images, tile rows) of a cache-friendly size."""
    images = max(1, _TILES_PER_BAND // (rows * columns))
    height = max(1, _TILES_PER_BAND // columns)
    for first in range(0, count, images):
        for top in range(0, rows, height):
            yield slice(first, first + images), slice(top, top + height)


def _tiles(images: Tensor, side: int) -> Tensor:
    """View (N, H, W, C) as (side, side, N, rows, columns, C), with a tile every four pixels."""
    return images.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)


def _transform(tiles: Tensor, before: Tensor, kernel: Tensor, after: Tensor) -> Tensor:
    spectra = before @ tiles.reshape(before.shape[1], -1)
    products = torch.bmm(spectra.view(36, -1, kernel.shape[1]), kernel)
    return after @ products.view(36, -1)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        ctx.kernel = kernel
        count, _, height, width = features.shape
        rows, columns = -(-height // 4), -(-width // 4)
        margins = (0, 0, 1, 1 + 4 * columns - width, 1, 1 + 4 * rows - height)
        source = _tiles(functional.pad(features.permute(0, 2, 3, 1), margins), 6)
        output = features.new_empty(count, 4 * rows, 4 * columns, kernel.shape[2])
        for images, band in _bands(count, rows, columns):
            target = _tiles(output, 4)[:, :, images, band]
            result = _transform(source[:, :, images, band], _INPUT, kernel, _OUTPUT)
            torch.add(result.view(target.shape), bias, out=target)
        return output[:, :height, :width].permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        # The adjoint of the forward pass, which needs no second copy of the large kernel.
        kernel = ctx.kernel.transpose(1, 2)
        count, _, height, width = gradients[0].shape
        rows, columns = -(-height // 4), -(-width // 4)
        incoming = gradients[0].permute(0, 2, 3, 1)
        if height % 4 or width % 4:
            incoming = functional.pad(incoming, (0, 0, 0, -width % 4, 0, -height % 4))
        source = _tiles(incoming, 4)
        output = incoming.new_zeros(count, 4 * rows + 2, 4 * columns + 2, kernel.shape[2])
        for images, band in _bands(count, rows, columns):
            target = _tiles(output, 6)[:, :, images, band]
            result = _transform(source[:, :, images, band], _OUTPUT.T, kernel, _INPUT.T)
            # Neighbouring tiles share two pixels; within each of these quarters none overlap.
            for down in (slice(0, 4), slice(4, 6)):
                for across in (slice(0, 4), slice(4, 6)):
                    target[down, across].add_(result.view(target.shape)[down, across])
        return output[:, 1 : height + 1, 1 : width + 1].permute(0, 3, 1, 2), None, None
