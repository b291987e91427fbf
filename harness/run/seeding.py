"""Making a method's output depend on its seed alone."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from uvcg.harness.models.device import device
from uvcg.harness.util.files import digest


@contextmanager
def seeded(*seed: object) -> Iterator[torch.Generator]:
    """Seed every global generator that a method might draw from, and restore them afterwards."""
    number = int(digest(*seed)[:8], 16)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [torch.cuda.current_device()] if device().type == "cuda" else []
    # cuDNN would otherwise run "float32" convolutions with ten bits of mantissa.
    exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    try:
        with torch.random.fork_rng(devices=gpus), exact:
            random.seed(number)
            np.random.seed(number)
            torch.manual_seed(number)
            yield torch.Generator().manual_seed(number + 1)
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
