"""The gradient step that all encoder-based protectors share, arranged to be fast and small."""

import copy
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional

from uvcg.harness.models import wan
from uvcg.harness.models.device import device, gradient_dtype, repeatable, return_free_memory
from uvcg.harness.models.resident import resident
from uvcg.harness.models.vae import Strides, read_vae
from uvcg.harness.models.winograd import use_winograd
from uvcg.harness.util.errors import ContractError
from uvcg.harness.util.frames import pad_to_multiple
from uvcg.harness.util.progress import GRADIENT_EVALUATIONS, tally

# glibc takes blocks of this size from the system, however much of its heap is free.
_LARGE_BYTES = 32 << 20


@dataclass(frozen=True)
class Arrangement:
    """Choices that change a gradient step's time and memory, and its result only by rounding."""

    batch_pixels: int = 0
    """Pixels per pass. Batches pay until the device is busy; beyond that they only cost memory."""
    channels_last: bool = False
    """Store each pixel's channels side by side."""
    recompute_norms: bool = False
    """Run each GroupNorm again in the backward pass, rather than keep its output."""
    forget_inputs: bool = True
    """Keep no convolution's input, which only the gradient of its weights would need."""
    winograd: bool = False
    """Use Winograd's convolution, which is faster in float32 on a CPU."""

    @classmethod
    def for_device(cls) -> Self:
        """The choices for the device and precision in use. `benchmarks/gpu.py` times others."""
        if device().type == "cuda":
            # CUDA's GroupNorm has no channels-last kernel, and fills the device only in batches.
            return cls(2 * 512 * 512)
        on_cpu = device().type == "cpu"
        return cls(
            4 * 96 * 96 if on_cpu else 512 * 512,
            channels_last=True,
            recompute_norms=True,
            winograd=on_cpu and gradient_dtype() == torch.float32,
        )

    @property
    def memory_format(self) -> torch.memory_format:
        """The layout of the weights, which the inputs should share."""
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def apply(self, layers: nn.Module) -> None:
        """Freeze `layers`, move them to the device and precision in use, and rearrange them."""
        layers.requires_grad_(False)
        layers.to(device(), gradient_dtype(), memory_format=self.memory_format)  # type: ignore[call-overload]
        if self.winograd:
            use_winograd(layers)
        for block in [block for block in layers.modules() if next(block.children(), None)]:
            if self.recompute_norms and isinstance(getattr(block, "nonlinearity", None), nn.SiLU):
                block.norm1, block.norm2 = _NormSiLU(block.norm1), _NormSiLU(block.norm2)
                block.nonlinearity = nn.Identity()
            for name, child in block.named_children():
                if self.forget_inputs and isinstance(child, nn.Conv2d | nn.Conv3d):
                    setattr(block, name, _Forgetful(child))
        # One parameter that still points into its file would keep all the pages read in memory.
        for parameter in layers.parameters():
            if parameter.is_cpu:
                parameter.data = parameter.data.clone()


class _NormSiLU(nn.Module):
    """GroupNorm then SiLU, keeping one tensor for the backward pass where autograd keeps two."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, features: Tensor) -> Tensor:
        normed = self.norm(features)

        def recompute(_: None) -> Tensor:
            if features.is_cpu and features.nbytes >= _LARGE_BYTES:
                return_free_memory()  # The deeper layers' small tensors, 0.3 GB at 512×512.
            with torch.no_grad():
                return self.norm(features)  # type: ignore[no-any-return]

        # SiLU saves only its input, which costs little to make again from the norm's own.
        with saved_tensors_hooks(lambda _: None, recompute):
            return functional.silu(normed)


class _Forgetful(nn.Module):
    """A frozen convolution whose backward pass gets a blank in place of its input."""

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, *inputs: Tensor | None) -> Tensor:
        with saved_tensors_hooks(_forget, _recall):
            output: Tensor = self.conv(*inputs)
        return output


def _forget(saved: Tensor) -> Any:
    # Of the two tensors that a frozen convolution saves, only the input can require a gradient.
    if not saved.requires_grad:
        return saved
    return saved.shape, saved.stride(), saved.dtype, saved.device


def _recall(kept: Any) -> Tensor:
    if isinstance(kept, Tensor):
        return kept
    shape, strides, dtype, where = kept
    return torch.empty_strided(shape, strides, dtype=dtype, device=where)


LatentLoss = Callable[[Tensor, slice], Tensor]
"""Maps some latent frames, and the slice of all the latent frames that they are, to a scalar."""


class Encoder:
    """A VAE's encoder, frozen and arranged for fast gradients with respect to its input.

    It takes frames (T, 3, H, W) in [0, 1] and gives unscaled float32 latents (L, C, h, w).
    Every backward pass through it is counted in the record.
    """

    def __init__(self, vae: Any, arrangement: Arrangement | None = None) -> None:
        strides = Strides.of(vae)
        self.spatial_stride = strides.spatial
        """Pixels per latent, along one side."""
        self.temporal_stride = strides.temporal
        """Frames per latent frame. Where it is 1, L is T."""
        self.reach = 0
        """The most frames before a group of frames that its latent can depend on."""
        self._dtype = gradient_dtype()
        self._arrangement = arrangement or Arrangement.for_device()
        self.layers = nn.Sequential(vae.encoder, vae.quant_conv or nn.Identity())
        """The network, which maps inputs in [-1, 1] to the posterior's moments."""
        self._arrangement.apply(self.layers)

    def after(self, earlier: Tensor | None) -> "Encoder":
        """An encoder for the frames that follow `earlier` in a clip.

        An image encoder takes each frame alone, so it returns itself.
        """
        return self

    def posterior(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's mean and log-variance, differentiable with respect to the frames."""
        moments = self._moments(self._inputs(frames)).float()
        if moments.requires_grad:
            count = len(frames)
            moments.register_hook(lambda _: tally(GRADIENT_EVALUATIONS, count))
        mean, log_variance = moments.chunk(2, dim=1)
        return mean, log_variance

    def latents(self, frames: Tensor) -> Tensor:
        """The posterior means of any number of frames, differentiable if the frames are."""
        batches = frames.split(self.batch_size(frames))
        return torch.cat([self.posterior(batch)[0] for batch in batches])

    def gradient(self, frames: Tensor, targets: Tensor) -> Tensor:
        """For frames x and target latents z, the gradient of ‖E(x) − z‖²."""
        return self.gradient_of(frames, lambda own, part: (own - targets[part]).square().sum())

    def gradient_of(self, frames: Tensor, loss: LatentLoss) -> Tensor:
        """The gradient of any loss that is a sum over latent frames, taken a batch at a time."""
        gradients, done = [], 0
        for batch in frames.detach().split(self.batch_size(frames)):
            with torch.enable_grad():
                with repeatable():
                    latents = self.posterior(batch.requires_grad_())[0]
                value = loss(latents, slice(done, done + len(latents)))
            slope = torch.autograd.grad(value, latents)
            with repeatable():
                gradients.append(torch.autograd.grad(latents, batch, slope)[0])
            done += len(latents)
        gradient = torch.cat(gradients)
        # The sign of NaN is 0, so a broken step would otherwise pass for a converged one.
        if not gradient.isfinite().all():
            raise ContractError("the encoder's gradient holds NaN or infinity")
        return gradient

    def batch_size(self, frames: Tensor) -> int:
        """How many of these frames go through the encoder at once."""
        return max(1, self._arrangement.batch_pixels // (frames.shape[2] * frames.shape[3]))

    def _moments(self, inputs: Tensor) -> Tensor:
        moments: Tensor = self.layers(inputs)
        return moments

    def _inputs(self, frames: Tensor) -> Tensor:
        padded = pad_to_multiple(2 * frames - 1, self.spatial_stride)
        return padded.to(self._dtype, memory_format=self._arrangement.memory_format)


class VideoEncoder(Encoder):
    """A causal video encoder, for which the frames of one call are consecutive.

    They start a clip, unless the encoder came from `after`. A gradient's memory grows with their
    number, so a long clip is taken a few frames at a time.
    """

    def __init__(self, vae: Any) -> None:
        super().__init__(vae, Arrangement())
        self.reach = wan.reach(vae.encoder)
        vae.decoder = None
        self._vae = vae
        self._cache: wan.Cache = []
        self._unfinished: list[Tensor] = []
        # The latest frames and cache of two clips: the one being protected, and its target.
        self._recent: deque[tuple[Tensor, wan.Cache]] = deque(maxlen=2)

    def after(self, earlier: Tensor | None) -> Encoder:
        """An encoder for the frames that follow `earlier`, which is taken to start the clip.

        If `earlier` ends inside a group of frames, the first latent frame is that group's.
        """
        if earlier is None or not len(earlier):
            self._recent.clear()
            return self
        earlier = earlier.detach()
        finished = len(earlier) - (len(earlier) - 1) % self.temporal_stride
        follower = copy.copy(self)
        follower._cache = self._cache_after(earlier[:finished][-self.reach :])
        follower._unfinished = [self._inputs(frame[None]) for frame in earlier[finished:]]
        return follower

    def batch_size(self, frames: Tensor) -> int:
        """The frames go through in one batch, since each latent depends on those before it."""
        return len(frames)

    def _cache_after(self, frames: Tensor) -> wan.Cache:
        """The convolutions' cache after these frames, continued from a recent one if possible."""
        cache: wan.Cache = []
        news = frames
        for index, (known, its_cache) in enumerate(self._recent):
            if known.shape[1:] != frames.shape[1:]:
                continue
            if torch.equal(known, frames):
                return its_cache
            if torch.equal(torch.cat([known, frames[-wan.GROUP :]])[-self.reach :], frames):
                cache, news = list(its_cache), frames[-wan.GROUP :]
                del self._recent[index]
                break
        for group in wan.groups([news], started=bool(cache)):
            wan.encode_group(self._vae, self._inputs(group), cache)
        self._recent.append((frames.clone(), cache))
        return cache

    def _moments(self, inputs: Tensor) -> Tensor:
        cache = list(self._cache)
        groups = wan.groups([*self._unfinished, inputs], started=bool(cache))
        return torch.cat([wan.encode_group(self._vae, group, cache) for group in groups])


@resident
def load_encoder(model: str) -> Encoder:
    """The encoder of an alias, hub id or folder, arranged for gradients. It is loaded once."""
    vae = read_vae(model)
    return Encoder(vae) if Strides.of(vae).temporal == 1 else VideoEncoder(vae)
