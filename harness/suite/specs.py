"""Methods as a suite names them: with their parameters, sweeps and chains."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

from pydantic import JsonValue
from pydantic_core import to_jsonable_python
from torch import Tensor

from uvcg.harness import registry
from uvcg.harness.contracts import Countermeasure, Method
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import to_frames, to_pixels
from uvcg.harness.util.parameters import anchored_default
from uvcg.harness.util.sources import source_file
from uvcg.harness.util.wording import public_path, public_value


class Chain(Countermeasure):
    """Countermeasures in turn, with the frames stored in 8 bits between them."""

    version = 1

    links: tuple[Countermeasure, ...]

    def checkpoints(self) -> list[Checkpoint]:
        return [checkpoint for link in self.links for checkpoint in link.checkpoints()]

    def check(self) -> None:
        for link in self.links:
            link.check()

    def load(self) -> None:
        for link in self.links:
            link.load()

    def external_inputs(self, clip: str) -> str:
        return "".join(link.external_inputs(clip) for link in self.links)

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        for position, link in enumerate(self.links):
            frames = to_frames(to_pixels(link.apply(frames, seed + position))).to(frames.device)
        return frames

    def reframe(self, frames: Tensor) -> Tensor:
        for link in self.links:
            frames = link.reframe(frames)
        return frames


@dataclass(frozen=True)
class MethodSpec:
    """A method as a suite names it. Unlike a class from a user's file, it can be pickled."""

    kind: registry.Kind
    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    folder: Path = Path()
    chain: tuple[Self, ...] = ()
    instance: Method | None = None
    """Set where Python code handed over a method that it had built itself."""
    folders: Mapping[str, Path] = field(default_factory=dict)
    """For each parameter that `--set` gave, the working directory, which replaces `folder`."""

    @classmethod
    def parse(cls, kind: registry.Kind, entry: object, folder: Path) -> Self:
        """Read one entry of a suite's list, whose paths are relative to `folder`."""
        match entry:
            case cls():
                return entry
            case Method():
                return cls(kind, registry.name_of(kind, entry), folder=folder, instance=entry)
            case str():
                return cls(kind, entry, folder=folder)
            case {"name": str() as name, **parameters}:
                return cls(kind, name, {str(k): v for k, v in parameters.items()}, folder)
            case {"chain": [_, *_] as links, **rest} if kind == "countermeasure" and not rest:
                chain = tuple(cls.parse(kind, link, folder) for link in links)
                return cls(kind, "+".join(link.label for link in chain), chain=chain)
        raise InputError(
            f'{entry!r} is not a {kind}: write "name" or {{ name = "name", parameter = value }}'
        )

    @property
    def label(self) -> str:
        """The name that results carry: an editor's `label`, or for `file.py:Class` the class's."""
        label = self.parameters.get("label") if self.kind == "editor" else None
        return label if isinstance(label, str) else self.name.rpartition(":")[2]

    @property
    def count(self) -> int:
        """How many specs `expand` gives."""
        sweeps = [len(swept(*item)) for item in self.parameters.items()]
        return math.prod([*sweeps, *(link.count for link in self.chain)])

    def definition(self) -> type[Method]:
        """The class of a method that is no chain."""
        if self.instance:
            return type(self.instance)
        found: type[Method] = registry.find(self.kind, self.name, self.folder)
        return found

    def accepts(self, parameter: str) -> bool:
        """Whether the method has this parameter."""
        return parameter in self.definition().model_fields

    def folder_of(self, parameter: str) -> Path:
        """The folder that a parameter's paths are relative to."""
        return self.folders.get(parameter, self.folder)

    def with_parameters(self, changes: Mapping[str, Any]) -> Self:
        """A copy with some parameters set."""
        return replace(self, parameters={**self.parameters, **changes}) if changes else self

    def expand(self) -> Iterator[Self]:
        """One spec for each combination of the values swept."""
        for chain in product(*(link.expand() for link in self.chain)):
            for values in product(*(swept(*item) for item in self.parameters.items())):
                parameters = dict(zip(self.parameters, values, strict=True))
                yield replace(self, parameters=parameters, chain=chain)

    def create(self) -> Any:
        """The method, with its parameters validated."""
        if self.chain:
            return Chain(links=tuple(link.create() for link in self.chain))
        if self.kind == "protector" and "epsilon" in self.parameters:
            raise InputError(
                f"protector {self.name}: epsilon is common to all protectors, so set it at the "
                "top of the suite"
            )
        parameters = {**dict(self.instance or {}), **self.parameters}
        label = f"{self.kind} {self.name}"
        return registry.validated(
            self.definition(), parameters, label, folder=self.folder, folders=self.folders
        )


def swept(key: str, value: Any) -> list[Any]:
    """The values of `{ sweep = [...] }`. Anything else, a plain list too, is a single value."""
    match value:
        case {"sweep": [_, *_] as values, **rest} if not rest:
            return list(values)
        case {"sweep": _}:
            raise InputError(f"{key} = {value!r} is not a sweep: write {{ sweep = [4, 8, 15] }}")
    return [value]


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
    for key, value in fields_of(method).items():
        parameters[key] = _published(value, None if key == "model" else spec.folder_of(key))
        # A record names the model as its surrogate or victim, unless encoders() names others.
        is_named = key == "model" and value in (method.encoders() or [value])
        if not (is_named or _is_default(spec, method, key)):
            overrides[key] = parameters[key]
    return parameters, {} if spec.label == overrides.get("label") else overrides


def recipe_of(spec: MethodSpec, method: Method) -> dict[str, JsonValue]:
    """The shortest table that would name this method in a suite file."""
    if isinstance(method, Chain):
        return {"chain": list(map(recipe_of, spec.chain, method.links))}
    file, _, attribute = spec.name.rpartition(":")
    if spec.instance and spec.name not in registry.names(spec.kind):
        file = str(source_file(type(method)) or "")
    table: dict[str, JsonValue] = {
        key: _published(value, spec.folder_of(key))
        for key, value in fields_of(method).items()
        if not _is_default(spec, method, key)
    }
    source = file and public_path(Path(file).expanduser(), spec.folder)
    return table | {"name": f"{source}:{attribute}" if source else attribute}


def fields_of(method: Method) -> dict[str, Any]:
    # dict(method) would include its cached properties.
    return {key: getattr(method, key) for key in type(method).model_fields}


def _is_default(spec: MethodSpec, method: Method, key: str) -> bool:
    default = type(method).model_fields[key].get_default(call_default_factory=True)
    return bool(getattr(method, key) == anchored_default(type(method), key, default, spec.folder))


def _published(value: Any, folder: Path | None) -> JsonValue:
    published: JsonValue = public_value(to_jsonable_python(value, serialize_unknown=True), folder)
    return published
