"""A benchmark for protecting video from diffusion editing.

The public API is listed in `__init__.pyi`. Each name is imported on its first use, because most of
them need PyTorch, and neither `uvcg --help` nor reading results should wait for that.
"""

from importlib import import_module
from typing import Any

import lazy_loader

_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    # These are not in the stub, or `from uvcg import *` would replace a script's own `metrics`.
    if name in ("editors", "harness", "metrics", "protectors", "suites"):
        return import_module(f"uvcg.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("uvcg")
    return _public_name(name)
