"""Wan's causal video autoencoder, run one latent frame at a time.

It encodes a clip's first frame alone and the rest in groups of four, and each convolution keeps
its last inputs in a cache for the next group. diffusers' `encode` and `decode` hide that cache,
so they need the whole clip at once, and they drop the frames of an unfinished last group. Here
the caller holds the cache.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

GROUP = 4
"""The frames that share a latent frame."""

Cache = list[Any]
"""What the convolutions remember of the frames so far. It is empty at the start of a clip."""


def groups(parts: Iterable[Tensor], started: bool = False) -> Iterator[Tensor]:
    """Regroup consecutive frames as the encoder takes them, repeating the last to fill its group.

    Args:
        parts: Frames (T, 3, H, W), in parts of any lengths.
        started: Whether the clip's first frame has been encoded already.
    """
    group: list[Tensor] = []
    for part in parts:
        for frame in part:
            group.append(frame)
            if len(group) == (GROUP if started else 1):
                yield torch.stack(group)
                group, started = [], True
    if group:
        yield torch.stack(group + group[-1:] * (GROUP - len(group)))


def reach(encoder: nn.Module) -> int:
    """A number of frames, 4k + 1, beyond which no earlier frame affects the next group's latent."""
    frames, rate = 0, 1
    for layer in encoder.modules():
        if isinstance(layer, nn.Conv3d):
            frames += (layer.kernel_size[0] - 1) * rate
            rate *= layer.stride[0]
    return 1 + frames + -frames % GROUP


def encode_group(vae: Any, group: Tensor, cache: Cache) -> Tensor:
    """The posterior's moments (1, 2C, h, w) for a group in [-1, 1]. It advances `cache`."""
    from diffusers.models.autoencoders.autoencoder_kl_wan import patchify

    video = patchify(group.transpose(0, 1)[None], vae.config.patch_size or 1)
    features = vae.encoder(video, feat_cache=_opened(cache, vae.encoder), feat_idx=[0])
    moments: Tensor = vae.quant_conv(features)[:, :, 0]
    return moments


def decode_group(vae: Any, latent: Tensor, cache: Cache) -> Tensor:
    """Decode one latent frame (1, C, h, w) to its frames, in about [-1, 1]. It advances `cache`."""
    from diffusers.models.autoencoders.autoencoder_kl_wan import unpatchify

    first = not cache
    features = vae.post_quant_conv(latent[:, :, None])
    video = vae.decoder(
        features, feat_cache=_opened(cache, vae.decoder), feat_idx=[0], first_chunk=first
    )
    frames: Tensor = unpatchify(video, vae.config.patch_size or 1)[0].transpose(0, 1)
    return frames


def _opened(cache: Cache, network: nn.Module) -> Cache:
    if not cache:
        cache.extend(None for layer in network.modules() if isinstance(layer, nn.Conv3d))
    return cache
