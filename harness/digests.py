"""Digests of values, pixels and source code: what cache keys are made of."""

import ast
import hashlib
import json
import secrets
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

import uvcg
from uvcg.harness.frames import Pixels


def digest(*values: object) -> str:
    """Of JSON-like values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()


def pixel_digest(pixels: Pixels) -> str:
    hasher = hashlib.sha256(repr(pixels.shape).encode())
    hasher.update(np.ascontiguousarray(pixels).data)
    return hasher.hexdigest()


def code_digest(definition: type) -> str:
    """Of a class's file, and of every file that it imports from this package or its own project.

    A class with no file, as in a notebook, may call code that changes unseen. It gets a new
    digest every time, so it never hits the cache.
    """
    return _saved_code_digest(definition) or secrets.token_hex(32)


@cache  # Per class, because a loaded class stays as it was when its file is edited.
def _saved_code_digest(definition: type) -> str | None:
    module = sys.modules.get(definition.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    if not file.is_file():
        return None
    depth = definition.__module__.count(".") + (file.name == "__init__.py")
    root, own_package = file.parents[depth], definition.__module__.partition(".")[0]
    # Beside an installed package lie all other libraries; beside a lone file, the user's own.
    roots = {"uvcg": Path(uvcg.__file__).parents[1], own_package: root}
    seen, queue = {file}, [file]
    while queue:
        for imported in _imported_files(queue.pop(), roots, None if depth else root):
            if imported not in seen:
                seen.add(imported)
                queue.append(imported)
    sources = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in seen)
    return digest(definition.__qualname__, sources)


def _imported_files(file: Path, roots: dict[str, Path], project: Path | None) -> Iterator[Path]:
    for level, name in _imports(file.read_bytes()):
        parts = name.split(".")
        if root := file.parents[level - 1] if level else roots.get(parts[0], project):
            yield from _module_file(root.joinpath(*parts))


def _module_file(stem: Path) -> Iterator[Path]:
    for candidate in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
        if candidate.is_file():
            yield candidate


@cache
def _imports(source: bytes) -> list[tuple[int, str]]:
    """(dots, name) for everything that may be a module, since `from a import b` may name one."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = [node.module] if node.module else []
            found += [(node.level, name) for name in package]
            found += [(node.level, ".".join([*package, alias.name])) for alias in node.names]
    return found
