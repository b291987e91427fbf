"""Turns an image U-Net into the video U-Net of Tune-A-Video and FateZero.

The batch is then one clip, in order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from uvcg.editors.diffusion.attention import attend, transformer_blocks


class ClipGroupNorm(nn.Module):
    """A GroupNorm whose statistics are pooled over all frames."""

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, features: Tensor) -> Tensor:
        pooled: Tensor = self.norm(features.transpose(0, 1)[None])
        return pooled[0].transpose(0, 1).contiguous()


class TemporalBias(nn.Module):
    """All that an untrained `TemporalAttention` adds, without the cost of attending."""

    def __init__(self, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.bias = _initial((width,), generator)

    def forward(self, features: Tensor) -> Tensor:
        return self.bias


class TemporalAttention(nn.Module):
    """Attention across frames at each position, with no positional encoding.

    As in the authors' model, the output's weight starts at zero but its bias does not.
    """

    def __init__(self, width: int, heads: int, generator: torch.Generator) -> None:
        super().__init__()
        self.heads = heads
        self.query = _initial((width, width), generator)
        self.key = _initial((width, width), generator)
        self.value = _initial((width, width), generator)
        self.output = nn.Parameter(torch.zeros(width, width), requires_grad=False)
        self.bias = _initial((width,), generator)

    def forward(self, features: Tensor) -> Tensor:
        # The authors never train this norm, so its scale and shift stay 1 and 0.
        tracks = functional.layer_norm(features.transpose(0, 1), features.shape[2:])
        query, key, value = (
            functional.linear(tracks, weight) for weight in (self.query, self.key, self.value)
        )
        attended = attend(query, key, value, self.heads)
        return functional.linear(attended, self.output, self.bias).transpose(0, 1)


def pool_norms(unet: Any) -> None:
    """Pool the ResNets' norms and the last one. The transformers' stay per frame."""
    for block in list(unet.modules()):
        if hasattr(block, "time_emb_proj"):
            block.norm1, block.norm2 = ClipGroupNorm(block.norm1), ClipGroupNorm(block.norm2)
    unet.conv_norm_out = ClipGroupNorm(unet.conv_norm_out)


def add_temporal_branches(unet: Any, build: Callable[[int, int], nn.Module]) -> None:
    """Add `build(width, heads)` as a residual branch at the end of every transformer block."""
    for block in transformer_blocks(unet).values():
        weight = block.attn1.to_k.weight
        block.temporal = build(block.attn1.query_dim, block.attn1.heads).to(weight)
        block.register_forward_hook(lambda block, _, output: output + block.temporal(output))


def _initial(shape: tuple[int, ...], generator: torch.Generator) -> nn.Parameter:
    """PyTorch's initial values for a linear layer, drawn from a generator."""
    unit = 2 * torch.rand(shape, generator=generator) - 1
    return nn.Parameter(unit * shape[-1] ** -0.5, requires_grad=False)
