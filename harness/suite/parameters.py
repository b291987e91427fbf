"""A method's parameters in two forms: fit to be published, and pinned for a key."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

from uvcg.harness import registry
from uvcg.harness.contracts import Method
from uvcg.harness.store.sources import package_of, source_file
from uvcg.harness.suite.declarations import is_encoder_only, models_encoding
from uvcg.harness.suite.methods import Chain, MethodSpec
from uvcg.harness.util.files import cache_folder, digest, file_digest, folder_digest
from uvcg.harness.util.parameters import anchored_default
from uvcg.harness.util.wording import public_path, public_value


def describe_parameters(
    spec: MethodSpec, method: Method
) -> tuple[dict[str, JsonValue], dict[str, JsonValue]]:
    """All of a method's parameters, and those that differ from the defaults."""
    parameters: dict[str, JsonValue] = {}
    overrides: dict[str, JsonValue] = {}
    if isinstance(method, Chain):
        labels = [link.label for link in spec.chain]
        for position, (link, built) in enumerate(zip(spec.chain, method.links, strict=True)):
            prefix = link.label if labels.count(link.label) == 1 else f"{link.label}{position + 1}"
            for into, own in zip(
                (parameters, overrides), describe_parameters(link, built), strict=True
            ):
                into.update({f"{prefix}.{key}": value for key, value in own.items()})
        return parameters, overrides
    for key, value in _fields(method).items():
        parameters[key] = _published(value, None if key == "model" else spec.folder)
        # A record names the model as its surrogate or victim, unless encoders() names others.
        is_named = key == "model" and value in (models_encoding(method) or [value])
        if not (is_named or _is_default(spec, method, key)):
            overrides[key] = parameters[key]
    return parameters, overrides


def recipe(spec: MethodSpec, method: Method) -> dict[str, JsonValue]:
    """The shortest table that would name this method in a suite file."""
    if isinstance(method, Chain):
        return {"chain": list(map(recipe, spec.chain, method.links))}
    file, _, attribute = spec.name.rpartition(":")
    if spec.instance and spec.name not in registry.names(spec.kind):
        file = str(source_file(type(method)) or "")
    table: dict[str, JsonValue] = {
        key: _published(value, spec.folder)
        for key, value in _fields(method).items()
        if not _is_default(spec, method, key)
    }
    source = file and public_path(Path(file).expanduser(), spec.folder)
    return table | {"name": f"{source}:{attribute}" if source else attribute}


def pin(spec: MethodSpec, method: Method, files: dict[str, str]) -> dict[str, Any]:
    """A method's parameters, with the digest of each file that they name in place of its path.

    The digests are also added to `files`, by published path.
    """
    if isinstance(method, Chain):
        links = enumerate(zip(spec.chain, method.links, strict=True))
        return {str(position): pin(*link, files) for position, link in links}
    # A method that has `external_inputs` knows best which part of a folder it reads.
    reads_folders = type(method).external_inputs is Method.external_inputs
    # A plugin may read more of a model's folder than the checkpoints that it inherited.
    is_vouched = package_of(type(method)) == "uvcg" or is_encoder_only(method)
    weights = {checkpoint.name for checkpoint in method.checkpoints()} if is_vouched else set()

    def content(value: Any) -> Any:
        if isinstance(value, BaseModel | Mapping):
            return {str(key): content(item) for key, item in dict(value).items()}
        if isinstance(value, list | tuple):
            return list(map(content, value))
        if isinstance(value, set | frozenset):
            return sorted(map(content, value), key=digest)
        if not isinstance(value, str | Path) or str(value) in weights:
            return value
        found = list(_named_by(value, spec.folder, reads_folders))
        for name, sha256 in found:
            while files.setdefault(name, sha256) != sha256:
                name = f"other {name}"
        return [(Path(name).name, sha256) for name, sha256 in found] or value

    return {key: content(value) for key, value in _fields(method).items()}


def method_label(name: str, settings: dict[str, JsonValue]) -> str:
    """Such as `uvcg(steps=50)`."""
    listed = ",".join(f"{key}={value}" for key, value in settings.items())
    return f"{name}({listed})" if listed else name


def _named_by(value: str | Path, folder: Path, reads_folders: bool) -> Iterator[tuple[str, str]]:
    """The published path and the digest of what a value names. A folder's path ends in "/"."""
    # A plain word may name a folder by chance, and a folder around the run holds its output.
    reads_folders &= isinstance(value, Path) or os.sep in value
    outputs = [path.resolve() for path in (folder, Path(), cache_folder())]
    # Free text need not be a possible path. If it is, a plugin may open it from either folder.
    with suppress(OSError, RuntimeError):
        name = Path(value).expanduser()
        for path in dict.fromkeys([name.absolute(), (folder / name).absolute()]):
            if path.is_file():
                yield public_path(path, folder), file_digest(path)
            elif (
                reads_folders
                and path.is_dir()
                and not any(output.is_relative_to(path.resolve()) for output in outputs)
            ):
                yield f"{public_path(path, folder)}/", folder_digest(path)


def _fields(method: Method) -> dict[str, Any]:
    return {key: getattr(method, key) for key in type(method).model_fields}


def _is_default(spec: MethodSpec, method: Method, key: str) -> bool:
    default = type(method).model_fields[key].get_default(call_default_factory=True)
    return bool(getattr(method, key) == anchored_default(type(method), key, default, spec.folder))


def _published(value: Any, folder: Path | None) -> JsonValue:
    published: JsonValue = public_value(to_jsonable_python(value, serialize_unknown=True), folder)
    return published
