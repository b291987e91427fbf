"""Methods of all four kinds, by name: entry points, or `file.py:Class` for one of your own.

Nothing here imports a method, or PyTorch, until that method is asked for.
"""

import ast
import inspect
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, get_args

from uvcg.harness.util.errors import ContractError, InputError, refusing_exit, suggest
from uvcg.harness.util.files import digest
from uvcg.harness.util.sources import imported_sources, stamps, was_saved_since_start

if TYPE_CHECKING:
    from uvcg.harness.contracts import Method

Kind = Literal["protector", "countermeasure", "editor", "metric"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_plugins: dict[Path, tuple[ModuleType, dict[str, str]]] = {}
"""Each plugin file that was imported, with the stamps that its sources had then."""


@cache
def entry_points_of(kind: Kind) -> dict[str, EntryPoint]:
    """The registered methods of a kind, by name."""
    found: dict[str, EntryPoint] = {}
    for entry in entry_points(group=f"uvcg.{kind}"):
        if found.setdefault(entry.name, entry).value != entry.value:
            raise InputError(
                f"the {kind} '{entry.name}' is registered as both {found[entry.name].value} and "
                f"{entry.value}: rename or uninstall one"
            )
    return found


def names(kind: Kind) -> list[str]:
    """The registered names of a kind."""
    return list(entry_points_of(kind))


def summary(kind: Kind, name: str) -> str:
    """The first line of a registered method's docstring, or why the method cannot be loaded."""
    entry = entry_points_of(kind)[name]
    if is_built_in(kind, name) and (spec := find_spec(entry.module)):
        # Read from the source, since an import would load PyTorch and take seconds.
        nodes = ast.parse(Path(str(spec.origin)).read_bytes()).body
        texts = {n.name: ast.get_docstring(n) for n in nodes if isinstance(n, ast.ClassDef)}
        return (texts[entry.attr] or "").partition("\n")[0]
    try:
        return inspect.cleandoc(find(kind, name).__doc__ or "").partition("\n")[0]
    except (ContractError, InputError) as error:
        return str(error)


def kinds_of(name: str) -> list[Kind]:
    """The kinds under which a name is registered, or the kind of `file.py:Class`."""
    if is_file(name):
        found = _class_in_file(name, Path())
        if kinds := [kind for kind in KINDS if _is_of_kind(found, kind)]:
            return kinds
        raise InputError(
            f"'{name}' is not a method: derive it from uvcg.Protector, Countermeasure, Editor or "
            "Metric"
        )
    if kinds := [kind for kind in KINDS if name in entry_points_of(kind)]:
        return kinds
    known = {known for kind in KINDS for known in names(kind)}
    raise InputError(f"unknown method '{name}': {suggest(name, known)}")


def is_built_in(kind: Kind, name: str) -> bool:
    """Whether a registered method comes with uvcg."""
    return name in entry_points_of(kind) and entry_points_of(kind)[name].module.startswith("uvcg.")


@cache
def with_role(kind: Kind, role: str) -> str:
    """The name of the first built-in method, in alphabetical order, that declares a role."""
    built_in = [name for name in sorted(names(kind)) if is_built_in(kind, name)]
    return next(name for name in built_in if vars(find(kind, name)).get("role") == role)


def find(kind: Kind, name: str, folder: Path = Path()) -> Any:
    """The class behind a registered name, or behind `file.py:Class` relative to `folder`."""
    if is_file(name):
        found = _class_in_file(name, folder)
    elif name in entry_points_of(kind):
        found = _load(entry_points_of(kind)[name])
    else:
        raise InputError(f"unknown {kind} '{name}': {suggest(name, names(kind))}")
    if not _is_of_kind(found, kind):
        raise InputError(f"'{name}' is not a {kind}: derive it from uvcg.{kind.capitalize()}")
    if inspect.isabstract(found):
        raise InputError(f"'{name}' is incomplete: define {', '.join(found.__abstractmethods__)}()")
    return found


def create(kind: Kind, name: str, parameters: Mapping[str, Any] | None = None) -> Any:
    """A method with validated parameters. Paths are relative to the working directory."""
    return validated(find(kind, name), parameters or {}, f"{kind} {name}")


def validated(
    method: "type[Method]", parameters: Mapping[str, Any], label: str, **context: object
) -> "Method":
    """An instance of a class, or an `InputError` that starts with `label`.

    Args:
        context: `folder`, which paths are relative to, and `folders`, for parameters with another.
    """
    from pydantic import ValidationError
    from pydantic_core import PydanticSerializationError, to_json

    from uvcg.harness.util.parameters import explain

    try:
        return method.model_validate(dict(parameters), context=context)
    except ValidationError as error:
        # TOML has no tuples, sets or enums. Read as JSON, its lists and strings stand for them.
        with suppress(ValidationError, PydanticSerializationError):
            return method.model_validate_json(to_json(dict(parameters)), context=context)
        raise InputError(f"{label}: {explain(error, list(method.model_fields))}") from None


def name_of(kind: Kind, method: "Method") -> str:
    """A method's registered name, or else its class's."""
    own = type(method)
    registered = {entry.value: name for name, entry in entry_points_of(kind).items()}
    return registered.get(f"{own.__module__}:{own.__name__}", own.__name__)


def is_file(name: str) -> bool:
    """Whether a method is named as `file.py:Class`."""
    if name.endswith(".py"):
        raise InputError(f"'{name}' names no class: write it as {name}:ClassName")
    return name.rpartition(":")[0].endswith(".py")


def _is_of_kind(found: object, kind: Kind) -> bool:
    from uvcg.harness import contracts

    return inspect.isclass(found) and issubclass(found, getattr(contracts, kind.capitalize()))


def _class_in_file(name: str, folder: Path) -> Any:
    file, _, attribute = name.rpartition(":")
    module = _import_file((folder / Path(file).expanduser()).resolve())
    if not hasattr(module, attribute):
        classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
        raise InputError(f"{file} has no class '{attribute}': {suggest(attribute, classes)}")
    return getattr(module, attribute)


@cache
def _load(entry: EntryPoint) -> Any:
    if entry.module.startswith("uvcg."):
        return entry.load()
    with _importing_plugin(entry.module):
        return entry.load()


def _import_file(path: Path) -> ModuleType:
    """A plugin's module, which is imported again if it or anything that it imports was edited."""
    if not path.is_file():
        raise InputError(f"there is no file {path}: check the path")
    if path in _plugins and stamps(_plugins[path][1]) == _plugins[path][1]:
        return _plugins[path][0]
    _forget_stale_modules(path)
    name = f"uvcg_plugin_{digest(stamps(imported_sources(path)))[:16]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    try:
        with _importing_plugin(path.name):
            # Python's bytecode cache goes by the second, and could serve the file as it was.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        # From the end of the path, the folder serves later imports and shadows no library.
        sys.path.remove(str(path.parent))
        sys.path.append(str(path.parent))
    # The sources are sought again, since the plugin may have added to the path.
    _plugins[path] = module, stamps(imported_sources(path))
    return module


def _forget_stale_modules(plugin: Path) -> None:
    """Make Python import a plugin's helpers anew: those edited, and another plugin's namesakes."""
    own = imported_sources(plugin)
    edited = {str(path) for path in own - {plugin} if was_saved_since_start(path)}
    others = {path for _, sources in _plugins.values() for path in sources} - {*map(str, own)}
    namesakes = _packages_loaded_from(others) & {path.stem for path in plugin.parent.iterdir()}
    stale = _packages_loaded_from(edited) | namesakes
    for name in [name for name in sys.modules if name.partition(".")[0] in stale]:
        del sys.modules[name]


def _packages_loaded_from(files: Collection[str]) -> set[str]:
    return {
        name.partition(".")[0]
        for name, module in list(sys.modules.items())
        if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in files
    }


@contextmanager
def _importing_plugin(name: str) -> Iterator[None]:
    """Name the plugin in whatever goes wrong while it is imported, even a crash of Python."""
    # A dead process can say nothing, so a tiny second one speaks if its pipe closes unwritten.
    script = "import sys; sys.stdin.read(1) or sys.exit(sys.argv[1])"
    reason = f"error: Python died while it imported {name}: mend the file"
    command = [sys.executable, "-IS", "-c", script, reason]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as witness:
        try:
            with refusing_exit():
                yield
        except (ContractError, InputError) as error:
            raise type(error)(f"{name}: {error}") from error
        except Exception as error:
            raise InputError(f"{name} fails on import: {error!r}; mend the file") from error
        finally:
            witness.communicate(b".")
