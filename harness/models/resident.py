"""Loading networks, and keeping them in memory from one cell to the next."""

import gc
from collections.abc import Callable, Hashable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import torch
from safetensors import SafetensorError

from uvcg.harness.models.device import device, gradient_dtype, return_free_memory
from uvcg.harness.util.errors import InputError


def read_network(kind: Any, folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    """Load a frozen diffusers or transformers network on the CPU. Refuse incomplete weights."""
    library = kind.__module__.partition(".")[0]
    import_module(f"{library}.utils.logging").disable_progress_bar()
    try:
        network, report = kind.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, output_loading_info=True
        )
    except (OSError, SafetensorError) as error:
        raise InputError(f"model {folder} is incomplete or damaged: download it again") from error
    # Both libraries only warn about missing weights, and leave those layers random or empty.
    if missing := report["missing_keys"]:
        raise InputError(f"model {folder} lacks weights such as {min(missing)}: download it again")
    return network.requires_grad_(False).eval()


Arguments = ParamSpec("Arguments")
Model = TypeVar("Model")

_loaded: dict[Hashable, Any] = {}


def resident(loader: Callable[Arguments, Model]) -> Callable[Arguments, Model]:
    """Keep a loader's result for its arguments. Callers share it, and must leave it as it was."""

    @wraps(loader)
    def load(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Model:
        key = (loader, args, tuple(kwargs.items()), device(), gradient_dtype())
        if key not in _loaded:
            # Building a network draws random weights, which would make a seeded method's
            # output depend on whether its model happened to be loaded already.
            with torch.random.fork_rng(devices=[]):
                _loaded[key] = loader(*args, **kwargs)
        model: Model = _loaded[key]
        return model

    return load


def release_models() -> None:
    """Drop every resident model, and free its memory."""
    if _loaded:  # A collection takes a third of a second.
        _loaded.clear()
        gc.collect()
    return_free_memory()
