"""The device and the precision that this process computes in."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
_SLURM_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_ROOT = Path("/")
_SIGNS_OF_A_GPU = ("dev/nvidia[0-9]*", "usr/lib/wsl/lib/nvidia-smi", "Windows/System32/nvcuda.dll")


def device() -> torch.device:
    """The device to compute on: `UVCG_DEVICE`, or else the first of CUDA, MPS and the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    usable = [name for name, found in present.items() if found]
    chosen = os.environ.get("UVCG_DEVICE") or usable[0]
    if chosen not in usable:
        raise InputError(f"UVCG_DEVICE={chosen} is not available here: use {' or '.join(usable)}")
    return torch.device(chosen)


def gradient_dtype() -> torch.dtype:
    """The gradients' precision: `UVCG_DTYPE`, or bfloat16 if the hardware has it, or float32.

    Never float16: input gradients underflow in it, and SDXL's encoder overflows.
    """
    if chosen := os.environ.get("UVCG_DTYPE"):
        if chosen not in _DTYPES:
            raise InputError(f"UVCG_DTYPE={chosen} is not supported: use {' or '.join(_DTYPES)}")
        return _DTYPES[chosen]
    match device().type:
        case "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        case "cpu":
            native = torch.cpu._is_avx512_bf16_supported()
        case _:
            native = False
    return torch.bfloat16 if native else torch.float32


@contextmanager
def repeatable(strictly: bool = True) -> Iterator[None]:
    """Use CUDA's deterministic kernels. Attention's backward pass has one only if `strictly`.

    An operation that has none then raises an error, so strictness is for known networks.
    """
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    if device().type != "cuda":
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True, warn_only=not strictly)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)


def synchronise() -> None:
    """Wait for the work queued on the accelerator, if there is one."""
    if device().type != "cpu":
        torch.accelerator.synchronize()


def return_free_memory() -> None:
    """Give the system back what the device's allocator holds but no longer uses."""
    if device().type == "cuda":
        torch.cuda.empty_cache()
    elif device().type == "mps":
        torch.mps.empty_cache()
    elif platform.libc_ver()[0] == "glibc":
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def describe_device() -> str:
    """The device and the gradients' precision, such as "NVIDIA H100 (CUDA), bfloat16"."""
    match device().type:
        case "cuda":
            name = f"{torch.cuda.get_device_name()} (CUDA)"
        case "mps":
            name = "Apple GPU (MPS)"
        case _:
            name = f"CPU ({counted(torch.get_num_threads(), 'thread')})"
    return f"{name}, {str(gradient_dtype()).removeprefix('torch.')}"


def require_usable_gpu(expected: bool = False) -> None:
    """Stop where PyTorch cannot use a GPU that is meant for this process.

    PyTorch itself only warns, and the work would then take days on the CPU. `UVCG_DEVICE=cpu`
    turns the check off.

    Args:
        expected: A GPU was asked for, whether or not this machine shows one.

    Raises:
        InputError: with the cause and the remedy.
    """
    if os.environ.get("UVCG_DEVICE") == "cpu":
        return
    install = "install the PyTorch build for this GPU and driver (pytorch.org/get-started)"
    if torch.cuda.is_available():
        if _has_kernels():
            return
        cause = f"has no kernels for the {torch.cuda.get_device_name()}: {install}"
    elif not (expected or _gpu_is_offered()):
        return
    elif torch.version.cuda is None:
        cause = f"was built without CUDA, so it cannot use the GPU: {install}"
    else:
        cause = (
            f"cannot reach the GPU: check that `nvidia-smi` shows it with CUDA "
            f"{torch.version.cuda} or later, and otherwise update the driver or {install}"
        )
    raise InputError(f"PyTorch {torch.__version__} {cause}, or set UVCG_DEVICE=cpu to do without")


def _gpu_is_offered() -> bool:
    # A Slurm job sees the device files of GPUs that were given to other jobs.
    if "SLURM_JOB_ID" in os.environ:
        return any(os.environ.get(name) for name in _SLURM_GPU_VARIABLES)
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(any(_ROOT.glob(sign)) for sign in _SIGNS_OF_A_GPU)


def _has_kernels() -> bool:
    """Whether PyTorch was built for this GPU."""
    # A binary (sm) serves later GPUs of its own generation, and PTX (compute) any later GPU.
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # AMD's GPUs also appear as CUDA, under other names.
        return True
    gpu = torch.cuda.get_device_capability()
    return any(
        (int(major), int(minor)) <= gpu and (kind == "compute" or int(major) == gpu[0])
        for kind, major, minor in builds
    )
