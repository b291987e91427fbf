"""What stands for a method's code in cache keys: declared versions, or else a plugin's source."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from uvcg.harness.util.files import digest, file_digest

SEEDING_VERSION = 1
"""Raise it when a seed leads to other random numbers. It enters every key."""

# Every key holds the versions of NumPy and PyTorch, and uvcg's classes declare their own.
_NOT_FOLLOWED = {"numpy", "pydantic", "torch", "uvcg", *sys.stdlib_module_names}


def declared_version(definition: type) -> int | None:
    """The version that a class's own body declares. Only a whole number is one."""
    version = vars(definition).get("version")
    return version if type(version) is int else None


def package_of(definition: type) -> str:
    """The top-level package or the lone module that defines a class."""
    return definition.__module__.partition(".")[0]


def source_file(definition: type) -> Path | None:
    """The file that defines a class."""
    file = Path(getattr(sys.modules.get(definition.__module__), "__file__", None) or "")
    return file if file.is_file() else None


def code_digest(definition: type, is_reloaded: bool) -> str | None:
    """A digest of the versions of a class and its bases, and of a plugin's code if it has none.

    It is None where the loaded code may differ from the files: for a class that has no file, as
    in a notebook, and for one whose files were saved after Python started.

    Args:
        is_reloaded: The class was imported again after the latest edit to its files.
    """
    if source_file(definition) is None:
        return None
    versions = [
        (base.__qualname__, version)
        for base in definition.__mro__
        if (version := declared_version(base)) is not None
    ]
    paths = plugin_sources(definition) if declared_version(definition) is None else set()
    if not is_reloaded and any(map(was_saved_since_start, paths)):
        return None
    return digest(definition.__qualname__, versions, sorted(map(_content, paths)))


def home_of(definition: type) -> str:
    """The file of a versioned plugin, which tells it from another of the same name and version."""
    if package_of(definition) == "uvcg" or declared_version(definition) is None:
        return ""
    return str(source_file(definition))


def was_saved_since_start(path: Path) -> bool:
    """Whether a file may differ from what this process imported from it."""
    import psutil  # `uvcg --help` should not wait for it.

    return bool(path.stat().st_mtime > psutil.Process().create_time())


def stamps(paths: Iterable[str | Path]) -> dict[str, str]:
    """The size and times of each path that exists, which change whenever it is saved."""
    found = {}
    for path in paths:
        with suppress(OSError):
            status = Path(path).stat()
            found[str(path)] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return found


def plugin_sources(definition: type) -> set[Path]:
    """The `imported_sources` of a class and of its bases, apart from uvcg's own."""
    return {
        path
        for base in definition.__mro__
        if package_of(base) not in _NOT_FOLLOWED and (file := source_file(base))
        for path in imported_sources(file, package_of(base))
    }


def imported_sources(plugin: Path, package: str = "") -> set[Path]:
    """A plugin's file and all that it imports, directly or not.

    They are found from the import statements, since a key is needed before the plugin's functions
    have run theirs. A library in site-packages is given as its folder, and is not followed.

    Args:
        package: The top-level package that holds the plugin, which is followed wherever it lies.
    """
    seen, queue = {plugin}, [plugin]
    while queue:
        file = queue.pop()
        for dots, name in _imports(file.read_bytes()):
            found = set(_resolve(dots, name, file, plugin, package)) - seen
            seen |= found
            queue += [path for path in found if path.suffix == ".py"]
    return seen


def _resolve(dots: int, name: str, file: Path, plugin: Path, package: str) -> Iterator[Path]:
    """The files that `file` loads by importing a name."""
    parts = name.split(".")
    if dots:
        folders = [str(parent) for parent in file.parents[dots - 1 : dots]]
        yield from (path for folder in folders for path in Path(folder).glob("__init__.py"))
    elif spec := _find_top_level(top := parts.pop(0), plugin.parent):
        folders = list(spec.submodule_search_locations or [])
        is_library = any({"site-packages", "dist-packages"} & {*Path(f).parts} for f in folders)
        if is_library and top != package:
            yield from map(Path, folders)
            return
        yield from _file_of(spec)
    else:
        return
    for part in parts:
        if part == "*":
            yield from (path for folder in folders for path in Path(folder).glob("*.py"))
        if not (spec := PathFinder.find_spec(part, folders)):
            return
        yield from _file_of(spec)
        folders = list(spec.submodule_search_locations or [])


def _find_top_level(name: str, folder: Path) -> ModuleSpec | None:
    """A module as Python finds it with a plugin's folder at the front of its path."""
    beside = None if name == "uvcg" else PathFinder.find_spec(name, [str(folder)])
    # A folder with no __init__.py yields to a package of its name anywhere else.
    if name not in _NOT_FOLLOWED and not (beside and beside.origin):
        with suppress(ValueError):  # A loaded module need not have a spec.
            return find_spec(name) or beside
    return beside


def _file_of(spec: ModuleSpec) -> list[Path]:
    return [Path(spec.origin)] if spec.origin and Path(spec.origin).is_file() else []


@cache
def _imports(source: bytes) -> list[tuple[int, str]]:
    """The leading dots and the name of all that may be a module. "a.*" stands for any in `a`."""
    found = []
    with suppress(SyntaxError):  # Python reports it, if the file is ever imported.
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(aliases):
                    found += [(0, alias.name) for alias in aliases]
                case ast.ImportFrom(module, aliases, dots):
                    names = [f"{module or ''}.{alias.name}".lstrip(".") for alias in aliases]
                    found += [(dots, name) for name in names]
                case ast.Call(
                    ast.Name("import_module") | ast.Attribute(_, "import_module"), [_, *_]
                ):
                    found.append(_computed_import(node.args[0]))
    return found


def _computed_import(argument: ast.expr) -> tuple[int, str]:
    """What `import_module` may load. A name that only running can tell may be any nearby."""
    match argument:
        case ast.Constant(str() as name) if name[:1].isidentifier():
            return 0, name
        case ast.JoinedStr([ast.Constant(str() as start), *_]) if start.find(".") > 0:
            return 0, f"{start.rpartition('.')[0]}.*"
    return 1, "*"


def _content(path: Path) -> str:
    """A file's code without its comments, docstrings and layout, or else a digest."""
    if path.is_dir():
        return digest(sorted(map(file_digest, path.rglob("*.py"))))
    if path.suffix == ".py":
        with suppress(SyntaxError):
            return ast.unparse(_Undocumented().visit(ast.parse(path.read_bytes())))
    return file_digest(path)


class _Undocumented(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
