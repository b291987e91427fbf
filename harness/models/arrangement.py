"""How a frozen encoder's layers are arranged, so that input gradients are fast and small."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional

from uvcg.harness.models.device import device, gradient_dtype, return_free_memory
from uvcg.harness.models.winograd import use_winograd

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
