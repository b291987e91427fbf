"""Field types for methods' parameters, and one-line messages for values that do not fit."""

import inspect
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import AfterValidator, BaseModel, Field, ValidationError, ValidationInfo

from uvcg.harness.util.errors import suggest


def _anchor(path: Path, info: ValidationInfo) -> Path:
    context = info.context or {}
    folder: Path = context.get("folders", {}).get(info.field_name, context.get("folder", Path()))
    return (folder / path.expanduser()).absolute()


def _anchor_model(name: str, info: ValidationInfo) -> str:
    folder = _anchor(Path(name), info)
    return str(folder) if folder.is_dir() else name


LocalPath = Annotated[Path, Field(strict=False), AfterValidator(_anchor)]
"""A path, relative to the suite file that names it, or to the working directory of a `--set`."""

ModelName = Annotated[str, Field(min_length=1), AfterValidator(_anchor_model)]
"""An alias, a Hugging Face id or a local folder."""


def anchored_default(method: type[BaseModel], key: str, default: Any, folder: Path) -> Any:
    """A parameter's default with its paths made absolute, since pydantic validates no default.

    A relative path is looked for beside the file that declares it, and then in `folder`.
    """
    types = _leaf_types(method.model_fields[key].annotation)
    if Path not in types or str in types:
        return default
    owner = next(base for base in method.__mro__ if key in inspect.get_annotations(base))
    file = getattr(sys.modules.get(owner.__module__), "__file__", None)
    return _anchored(default, [Path(file).parent, folder] if file else [folder])


def _leaf_types(annotation: Any) -> list[Any]:
    """The types that a value may hold: for `list[LocalPath] | None`, `Path` and `NoneType`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return [type(argument) for argument in arguments]
    inner = arguments[1:] if origin is dict else arguments
    return [leaf for argument in inner for leaf in _leaf_types(argument)] or [annotation]


def _anchored(value: Any, folders: list[Path]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_anchored(item, folders) for item in value)
    if isinstance(value, dict):
        return {key: _anchored(item, folders) for key, item in value.items()}
    if not (isinstance(value, str | Path) and value):
        return value
    path = Path(value).expanduser()
    return next(filter(Path.exists, (folder / path for folder in folders)), path).absolute()


def explain(error: ValidationError, known_keys: list[str]) -> str:
    """The most telling of pydantic's complaints, on one line."""
    # A misspelt key also makes the real key go missing; the misspelling is the cause.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    where = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{where}': {suggest(str(problem['loc'][-1]), known_keys)}"
    if problem["type"] == "missing":
        return f"'{where}' is missing: set it"
    message = problem["msg"].removeprefix("Value error, ")
    message = message[0].lower() + message[1:]
    return f"{where} = {problem['input']!r}: {message}" if where else message
