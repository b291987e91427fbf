"""What stands for a method's code in keys: declared versions, or else the plugin's own source."""

import ast
import secrets
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from uvcg.harness.util.files import digest

SEEDING_VERSION = 1
"""Raise it when a seed leads to other random numbers. It enters every key."""


def declared_version(definition: type) -> int | None:
    """The version that a class's own body declares. Only a whole number is one."""
    version = vars(definition).get("version")
    return version if type(version) is int else None


def package_of(definition: type) -> str:
    """The top-level package or the lone module that defines a class."""
    return definition.__module__.partition(".")[0]


@cache  # Per class, because a loaded class stays as it was when its file is edited.
def code_digest(definition: type) -> str | None:
    """A digest of the versions of a class and its bases, and of a plugin's code if it has none.

    None for a class with no file, as in a notebook, which may call code that changes unseen.
    """
    if source_file(definition) is None:
        return None
    versions = [
        (base.__qualname__, version)
        for base in definition.__mro__
        if (version := declared_version(base)) is not None
    ]
    files = _plugin_files(definition) if declared_version(definition) is None else set()
    return digest(definition.__qualname__, versions, sorted(map(_bare_code, files)))


def home_of(definition: type) -> str:
    """Tells apart two plugins that have the same name and version. It may name a folder."""
    if package_of(definition) == "uvcg" or declared_version(definition) is None:
        return ""
    return str(source_file(definition))


def unknown_code() -> str:
    """A digest that equals no other, and so never hits the cache."""
    return secrets.token_hex(32)


def was_saved_since_start(definition: type) -> bool:
    """Whether a class that the user imported may differ from the files that it is keyed on."""
    started = psutil.Process().create_time()
    return declared_version(definition) is None and any(
        file.stat().st_mtime > started for file in _plugin_files(definition)
    )


def source_file(definition: type) -> Path | None:
    """The file that defines a class."""
    file = Path(getattr(sys.modules.get(definition.__module__), "__file__", None) or "")
    return file if file.is_file() else None


def _plugin_files(definition: type) -> set[Path]:
    """The files behind a class and its bases, without uvcg's and pydantic's."""
    files: set[Path] = set()
    for base in definition.__mro__:
        if package_of(base) not in ("uvcg", "pydantic", "abc", "typing") and (
            file := source_file(base)
        ):
            depth = base.__module__.count(".") + (file.name == "__init__.py")
            files |= project_files(file, file.parents[depth - 1] if depth else None)
    return files


def _bare_code(file: Path) -> str:
    """A file's code without its comments, docstrings and layout."""
    return ast.unparse(_Undocumented().visit(ast.parse(file.read_bytes())))


class _Undocumented(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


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
