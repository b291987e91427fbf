"""Methods of all four kinds, by name: entry points, or `file.py:Class` for one of your own.

Nothing here imports a method, or PyTorch, until that method is asked for.
"""

import hashlib
import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, get_args

from uvcg.harness.util.errors import InputError, refusing_exit, suggest
from uvcg.harness.util.sources import project_files
from uvcg.harness.util.static import REQUIRED, Attribute, StaticClass

if TYPE_CHECKING:
    from uvcg.harness.contracts import Method

Kind = Literal["protector", "countermeasure", "editor", "metric"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_helpers: list[str] = []
"""The modules that the latest plugin file imported from its own folder."""


@cache
def _entries(kind: Kind) -> dict[str, EntryPoint]:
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
    return list(_entries(kind))


def kinds_of(name: str) -> list[Kind]:
    """The kinds under which a name is registered, or the kind of `file.py:Class`."""
    if _is_file(name):
        found = _class_in_file(name, Path())
        if kinds := [kind for kind in KINDS if _is_of_kind(found, kind)]:
            return kinds
        raise InputError(
            f"'{name}' is not a method: derive it from uvcg.Protector, Countermeasure, Editor or "
            "Metric"
        )
    if kinds := [kind for kind in KINDS if name in _entries(kind)]:
        return kinds
    known = {known for kind in KINDS for known in names(kind)}
    raise InputError(f"unknown method '{name}': {suggest(name, known)}")


def read(kind: Kind, name: str) -> StaticClass | None:
    """A registered method as its source describes it, or None where that cannot be found."""
    entry = _entries(kind)[name]
    return StaticClass.find(entry.module, entry.attr)


def is_built_in(kind: Kind, name: str) -> bool:
    """Whether a registered method comes with uvcg."""
    return name in _entries(kind) and _entries(kind)[name].module.startswith("uvcg.")


@cache
def with_role(kind: Kind, role: str) -> str:
    """The name of the first built-in method, in alphabetical order, that declares a role."""
    built_in = {name: read(kind, name) for name in sorted(names(kind)) if is_built_in(kind, name)}
    return next(name for name, found in built_in.items() if found and found.own("role") == role)


def attributes(kind: Kind, name: str) -> dict[str, Attribute]:
    """A method's parameters and declarations. Only a plugin is imported to find them."""
    if is_built_in(kind, name) and (source := read(kind, name)):
        return source.attributes()
    method = find(kind, name)
    found = {key: Attribute(False, getattr(method, key, None), "") for key in method.__class_vars__}
    for key, field in method.model_fields.items():
        default = REQUIRED if field.is_required() else field.get_default(call_default_factory=True)
        found[key] = Attribute(True, default, field.description or "")
    return found


def find(kind: Kind, name: str, folder: Path = Path()) -> "type[Method]":
    """The class behind a registered name, or behind `file.py:Class` relative to `folder`."""
    if _is_file(name):
        found: type[Method] = _class_in_file(name, folder)
    elif name in _entries(kind):
        found = _entries(kind)[name].load()
    else:
        raise InputError(f"unknown {kind} '{name}': {suggest(name, names(kind))}")
    if not _is_of_kind(found, kind):
        raise InputError(f"'{name}' is not a {kind}: derive it from uvcg.{kind.capitalize()}")
    if inspect.isabstract(found):
        raise InputError(f"'{name}' is incomplete: define {', '.join(found.__abstractmethods__)}()")
    return found


def create(
    kind: Kind, name: str, parameters: Mapping[str, Any] | None = None, folder: Path = Path()
) -> Any:
    """A method with validated parameters. Paths among them are relative to `folder`."""
    return validated(find(kind, name, folder), parameters or {}, folder, f"{kind} {name}")


def validated(
    method: "type[Method]", parameters: Mapping[str, Any], folder: Path, label: str
) -> "Method":
    """An instance of a class, or an `InputError` that starts with `label`."""
    from pydantic import ValidationError
    from pydantic_core import PydanticSerializationError, to_json

    from uvcg.harness.util.parameters import explain

    context = {"folder": folder}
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
    registered = {entry.value: name for name, entry in _entries(kind).items()}
    return registered.get(f"{own.__module__}:{own.__name__}", own.__name__)


def _is_file(name: str) -> bool:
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


@refusing_exit()
def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"there is no file {path}: check the path")
    try:
        sources = {file: file.read_bytes() for file in sorted(project_files(path))}
        # Named by content and compiled from it, so that neither an earlier import nor Python's
        # bytecode cache, which goes by the second, can serve a file that has since been edited.
        content = b"\0".join([bytes(path), *sources.values()])
        name = "uvcg_plugin_" + hashlib.sha256(content).hexdigest()[:16]
        return sys.modules.get(name) or _execute(name, path, sources)
    except Exception as error:
        raise InputError(f"{path.name} fails on import: {error!r}; mend the file") from error


def _execute(name: str, path: Path, sources: dict[Path, bytes]) -> ModuleType:
    # Python would otherwise reuse helpers that it imported earlier: stale, or another file's.
    while _helpers:
        sys.modules.pop(_helpers.pop(), None)
    for helper in sources.keys() - {path}:
        if helper.is_relative_to(path.parent):
            dotted = ".".join(helper.relative_to(path.parent).with_suffix("").parts)
            key = dotted.removesuffix(".__init__")
            if key in sys.modules and _lies_beside(key, path):
                del sys.modules[key]
    known = set(sys.modules)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(sources[path], path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        # From the end of the path, the folder serves later imports and shadows no library.
        sys.path.remove(str(path.parent))
        sys.path.append(str(path.parent))
        _helpers.extend(key for key in set(sys.modules) - known if _lies_beside(key, path))
    return module


def _lies_beside(module: str, plugin: Path) -> bool:
    file = Path(getattr(sys.modules[module], "__file__", None) or "")
    top = plugin.parent / module.partition(".")[0]
    return file == top.with_suffix(".py") or file.is_relative_to(top)
