"""FateZero's U-Net: fuses the source's attention into the edit's.

The authors store every attention map of the inversion. Repeating one step of the inversion just
before it is needed gives the same maps, and self-attention needs only its queries and keys.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from uvcg.editors.diffusion.alignment import Alignment
from uvcg.editors.diffusion.attention import (
    Sources,
    attend,
    gather,
    install,
    merge_heads,
    project_out,
    split_heads,
    transformer_blocks,
)
from uvcg.harness.models.denoiser import Denoiser

MASK_LAYERS = ("down_blocks.2.", "up_blocks.1.")
_MASK_LEVEL = 2
_LEVELS = 4


@dataclass(frozen=True)
class Blend:
    """The words whose attention marks where the edit is free to depart from the source."""

    source_tokens: Tensor
    target_tokens: Tensor
    threshold: float
    attention: bool
    """Queries within the source's mask keep their own self-attention."""


class Fusion:
    """A patched fork of a video denoiser, with the source's attention at the current step."""

    def __init__(
        self,
        video: Denoiser,
        sources: Callable[[int], Sources],
        max_queries: int,
        alignment: Alignment,
        blend: Blend | None,
    ) -> None:
        self._video = video.fork()
        self._max_queries = max_queries
        self._alignment = alignment
        self._blend = blend
        self._branch: Literal["source", "target"] = "source"
        self._fuse_self = self._fuse_cross = False
        self._queries_and_keys: dict[str, tuple[Tensor, Tensor]] = {}
        self._probabilities: dict[str, Tensor] = {}
        # The blend words' attention by layer: the source's at this step, the target's at all.
        self._heat: dict[str, list[Tensor]] = {"source": [], "target": []}
        self._grids: list[tuple[int, int]] = []
        for name, block in transformer_blocks(self._video.unet).items():
            frames = sources(block.attn1.query_dim)
            install(block.attn1, partial(self._self_attention, name, frames))
            install(block.attn2, partial(self._cross_attention, name))

    def observe(
        self, latents: Tensor, timestep: int, caption: Tensor, fuse_self: bool, fuse_cross: bool
    ) -> None:
        """Repeat a step of the inversion, keeping what the next `predict` will fuse."""
        self._branch, self._fuse_self, self._fuse_cross = "source", fuse_self, fuse_cross
        self._heat["source"].clear()
        height, width = latents.shape[2:]
        self._grids = [(-(-height >> level), -(-width >> level)) for level in range(_LEVELS)]
        self._video.predict(latents, timestep, caption)

    def predict(self, latents: Tensor, timestep: int, context: Tensor) -> Tensor:
        """The conditional prediction, using up whatever was last observed."""
        self._branch = "target"
        return self._video.predict(latents, timestep, context)

    def edited_region(self) -> Tensor:
        """Where either prompt's blend words attend, (T, 1, h, w) like the latents."""
        return self._mask("source", self._grids[0]) | self._mask("target", self._grids[0])

    def _self_attention(
        self, name: str, sources: Sources, layer: Any, features: Tensor, context: Tensor
    ) -> Tensor:
        query, key = layer.to_q(features), layer.to_k(features)
        value = gather(layer.to_v(features), sources)

        def attend_with(query: Tensor, key: Tensor) -> Tensor:
            return attend(query, gather(key, sources), value, layer.heads)

        queries = features.shape[1]
        if self._branch == "source" and self._fuse_self and queries <= self._max_queries:
            self._queries_and_keys[name] = query, key
        if self._branch == "source" or name not in self._queries_and_keys:
            return project_out(layer, attend_with(query, key))
        fused = attend_with(*self._queries_and_keys.pop(name))
        if self._blend and self._blend.attention:
            grid = next(grid for grid in self._grids if grid[0] * grid[1] == queries)
            free = self._mask("source", grid).flatten(1)[..., None]
            fused = torch.where(free, attend_with(query, key), fused)
        return project_out(layer, fused)

    def _cross_attention(self, name: str, layer: Any, features: Tensor, context: Tensor) -> Tensor:
        query, key, value = layer.to_q(features), layer.to_k(context), layer.to_v(context)
        wanted = self._fuse_cross if self._branch == "source" else name in self._probabilities
        fuse = wanted and features.shape[1] <= self._max_queries
        blend = self._blend if name.startswith(MASK_LAYERS) else None
        if not (fuse or blend):
            return project_out(layer, attend(query, key, value, layer.heads))

        query, key, value = (split_heads(part, layer.heads) for part in (query, key, value))
        probabilities = (query.float() @ key.float().mT * layer.scale).softmax(dim=3)
        if blend:
            tokens = blend.source_tokens if self._branch == "source" else blend.target_tokens
            self._heat[self._branch].append((probabilities @ tokens).mean(dim=1))
        if fuse and self._branch == "source":
            self._probabilities[name] = probabilities
        elif fuse:
            borrowed = self._probabilities.pop(name) @ self._alignment.borrowed
            probabilities = borrowed + probabilities * self._alignment.kept
        return project_out(layer, merge_heads(probabilities.to(value.dtype) @ value))

    def _mask(self, branch: str, grid: tuple[int, int]) -> Tensor:
        assert self._blend is not None
        heat = torch.stack(self._heat[branch]).mean(dim=0).view(-1, 1, *self._grids[_MASK_LEVEL])
        heat = functional.interpolate(functional.max_pool2d(heat, 3, stride=1, padding=1), grid)
        return heat / heat.amax(dim=(2, 3), keepdim=True) > self._blend.threshold
