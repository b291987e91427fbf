"""A benchmark for protecting video from diffusion editing.

The public API is what `_public` lists. It is imported on first use, because it needs PyTorch and
`uvcg --help` must not wait for that.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uvcg._public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name in ("editors", "harness", "metrics", "protectors", "suites"):
        return import_module(f"uvcg.{name}")
    if name == "__all__" or not name.startswith("_"):
        public = import_module("uvcg._public")
        if name == "__all__" or name in public.__all__:
            return getattr(public, name)
    raise AttributeError(f"module 'uvcg' has no attribute '{name}'")
