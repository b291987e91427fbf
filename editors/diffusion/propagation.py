"""TokenFlow's U-Net: edits keyframes jointly, then carries their features to the other frames.

A batch holds the same frames once for each branch: the source first, and then those being edited.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from uvcg.editors.diffusion.attention import attend, install, project_out, transformer_blocks
from uvcg.harness.models.denoiser import Denoiser

INJECTED_ATTENTION = (
    "up_blocks.1.attentions.1.",
    "up_blocks.1.attentions.2.",
    "up_blocks.2.",
    "up_blocks.3.",
)
INJECTED_FEATURES = "up_blocks.1.resnets.1.conv2"


class Propagation:
    """A patched fork of a denoiser, with the state of the denoising step under way."""

    def __init__(self, denoiser: Denoiser, contexts: Tensor, chunk_size: int, inject: bool) -> None:
        self.inject_attention = self.inject_features = False
        self._denoiser = denoiser.fork()
        self._contexts = contexts
        self._chunk_size = chunk_size
        self._chunk: int | None = None
        self._keyframes: dict[str, tuple[Tensor, Tensor]] = {}
        for name, block in transformer_blocks(self._denoiser.unet).items():
            install(block.attn1, partial(self._self_attention, name))
        if inject:
            convolution = self._denoiser.unet.get_submodule(INJECTED_FEATURES)
            convolution.register_forward_hook(self._features)

    def predict(
        self, source: Tensor, latents: Tensor, timestep: int, keyframes: list[int]
    ) -> Tensor:
        """Every frame's prediction in each branch, (B, T, 4, h, w), given a keyframe per chunk."""
        self._chunk = None
        self._run(source[keyframes], latents[keyframes], timestep)
        predictions = []
        for chunk, start in enumerate(range(0, len(latents), self._chunk_size)):
            self._chunk, frames = chunk, slice(start, start + self._chunk_size)
            predictions.append(self._run(source[frames], latents[frames], timestep))
        # The patches make a reference cycle, which would hold these until it is collected.
        self._keyframes.clear()
        return torch.cat(predictions, dim=1)

    def _run(self, source: Tensor, latents: Tensor, timestep: int) -> Tensor:
        contexts = self._contexts.repeat_interleave(len(latents), dim=0)
        batch = torch.cat([source, *[latents] * (len(self._contexts) - 1)])
        return self._branches(self._denoiser.predict(batch, timestep, contexts))

    def _features(self, layer: Any, inputs: Any, output: Tensor) -> Tensor:
        return self._from_source(output) if self.inject_features else output

    def _self_attention(self, name: str, layer: Any, features: Tensor, context: Tensor) -> Tensor:
        source = self._branches(features)[0]
        directions = functional.normalize(source.float(), dim=2).to(features.dtype)
        if self._chunk is not None:
            return self._propagate(name, directions, self._chunk).flatten(0, 1)
        inject = self.inject_attention and name.startswith(INJECTED_ATTENTION)
        output = self._attend_across_keyframes(layer, features, inject)
        self._keyframes[name] = directions, self._branches(output)
        return output

    def _propagate(self, name: str, directions: Tensor, chunk: int) -> Tensor:
        keyframe_directions, outputs = self._keyframes[name]

        def fetch(keyframe: int) -> Tensor:
            nearest = (directions @ keyframe_directions[keyframe].T).argmax(dim=2)
            return outputs[:, keyframe][:, nearest]

        if chunk == 0:
            return fetch(0)
        weights = own_keyframe_weights(len(directions), self._chunk_size).to(outputs)
        return torch.lerp(fetch(chunk - 1), fetch(chunk), weights[:, None, None])

    def _attend_across_keyframes(self, layer: Any, features: Tensor, inject: bool) -> Tensor:
        query, key, value = layer.to_q(features), layer.to_k(features), layer.to_v(features)
        if inject:
            query, key = self._from_source(query), self._from_source(key)
        query, key, value = map(self._branches, (query, key, value))
        source = attend(query[0], key[0], value[0], layer.heads)
        # One long sequence per branch, so that the keys need not be repeated for every keyframe.
        query, key, value = (part[1:].flatten(1, 2) for part in (query, key, value))
        edited = attend(query, key, value, layer.heads).reshape(-1, *source.shape[1:])
        return project_out(layer, torch.cat([source, edited]))

    def _branches(self, batch: Tensor) -> Tensor:
        return torch.unflatten(batch, 0, (len(self._contexts), -1))

    def _from_source(self, batch: Tensor) -> Tensor:
        return torch.cat([self._branches(batch)[0]] * len(self._contexts))


def own_keyframe_weights(length: int, chunk_size: int) -> Tensor:
    """For each frame of a chunk, the share that comes from its keyframe and not the previous one.

    Like the authors, this measures from the chunks' centres, wherever the keyframes were drawn.
    """
    position = torch.arange(length)
    from_own = (position - length // 2).abs()
    from_previous = position + chunk_size - chunk_size // 2
    return torch.sigmoid(from_previous / (from_own + from_previous))


def draw_keyframes(length: int, chunk_size: int, generator: torch.Generator) -> list[int]:
    """One frame from each chunk, of which the last may be short."""
    return [
        start + int(torch.randint(min(chunk_size, length - start), (), generator=generator))
        for start in range(0, length, chunk_size)
    ]
