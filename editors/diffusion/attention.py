"""Attention across frames. Features are (T, N, C): frames, tokens and channels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Sources = Callable[[int], list[list[int]]]
"""Given a clip's length: for each group of keys, the frame that every frame takes it from."""

_MOST_PROBABILITIES = 2**28


def own_frame(length: int) -> list[list[int]]:
    return [list(range(length))]


def first_frame(length: int) -> list[list[int]]:
    return [[0] * length]


def middle_frame(length: int) -> list[list[int]]:
    return [[(length - 1) // 2] * length]


def first_and_previous_frames(length: int) -> list[list[int]]:
    return [[0] * length, [0, *range(length - 1)]]


def gather(features: Tensor, sources: Sources) -> Tensor:
    """Each frame's keys or values, replaced by those of the frames that it attends to."""
    return torch.cat([features[frames] for frames in sources(len(features))], dim=1)


def split_heads(features: Tensor, heads: int) -> Tensor:
    return torch.unflatten(features, 2, (heads, -1)).transpose(1, 2)


def merge_heads(features: Tensor) -> Tensor:
    return features.transpose(1, 2).flatten(2)


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Multi-head attention that never holds all the probabilities in memory."""
    query, key, value = (split_heads(features, heads) for features in (query, key, value))
    if not query.is_mps:
        return merge_heads(functional.scaled_dot_product_attention(query, key, value))
    # Metal has no fused kernel for SD 1's head size of 40, and would hold the whole matrix.
    runs = query.split(max(1, _MOST_PROBABILITIES // key.shape[:3].numel()), dim=2)
    parts = [functional.scaled_dot_product_attention(run, key, value) for run in runs]
    return merge_heads(torch.cat(parts, dim=2))


def transformer_blocks(unet: Any) -> dict[str, Any]:
    """By name. In each, `attn1` is the self-attention and `attn2` attends to the prompt."""
    return {name: layer for name, layer in unet.named_modules() if hasattr(layer, "attn1")}


def install(layer: Any, attention: Callable[[Any, Tensor, Tensor], Tensor]) -> None:
    """Make an attention layer return `attention(layer, features, context)`.

    The context of a self-attention layer is its features.
    """

    def processor(
        layer: Any, features: Tensor, encoder_hidden_states: Tensor | None, attention_mask: None
    ) -> Tensor:
        context = features if encoder_hidden_states is None else encoder_hidden_states
        return attention(layer, features, context)

    layer.set_processor(processor)


def project_out(layer: Any, attended: Tensor) -> Tensor:
    projected: Tensor = layer.to_out[0](attended)
    return projected


@dataclass(frozen=True)
class CrossFrameAttention:
    """Self-attention whose keys and values come from other frames of the batch."""

    sources: Sources

    def __call__(self, layer: Any, features: Tensor, context: Tensor) -> Tensor:
        key = gather(layer.to_k(context), self.sources)
        value = gather(layer.to_v(context), self.sources)
        return project_out(layer, attend(layer.to_q(features), key, value, layer.heads))
