"""The files of a user's own that a Python file imports, found without running it."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path


def project_files(file: Path, package: Path | None = None) -> set[Path]:
    """A file, and all that it imports from its own project, directly or not.

    Args:
        package: The folder of its top-level package. A lone file's project is its own folder.
    """
    seen, queue = {file}, [file]
    while queue:
        for imported in _imported_files(queue.pop(), package, file.parent):
            if imported not in seen:
                seen.add(imported)
                queue.append(imported)
    return seen


def _imported_files(file: Path, package: Path | None, folder: Path) -> Iterator[Path]:
    for level, name in _imports(file.read_bytes(), file.name):
        parts = name.split(".")
        # Beside an installed package lie all other libraries; beside a lone file, the user's own.
        if level:
            root = file.parents[level - 1]
        elif package and parts[0] == package.name:
            root = package.parent
        elif not package and parts[0] != "uvcg":
            root = folder
        else:
            continue
        for depth in range(1, len(parts) + 1):
            stem = root.joinpath(*parts[:depth])
            yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))


@cache
def _imports(source: bytes, file_name: str) -> list[tuple[int, str]]:
    """(dots, name) for everything that may be a module, since `from a import b` may name one."""
    found = []
    for node in ast.walk(ast.parse(source, file_name)):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = [node.module] if node.module else []
            found += [(node.level, ".".join([*package, alias.name])) for alias in node.names]
    return found
