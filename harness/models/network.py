"""Loading a diffusers or transformers network whole, or not at all."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from uvcg.harness.util.errors import InputError


def read_network(kind: Any, folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    """A frozen instance of the class `kind`, on the CPU."""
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
