"""How a suite names a method: a name, a table of parameters, a sweep or a chain."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from uvcg.harness import registry
from uvcg.harness.contracts import Countermeasure, Method
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import to_frames, to_pixels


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
    """A recipe for a method. Unlike a class from a user's file, it can be sent to a worker."""

    kind: registry.Kind
    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    folder: Path = Path()
    chain: tuple[Self, ...] = ()
    instance: Method | None = None
    """Set where Python code handed over a method that it had built itself."""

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
        """The name that results carry: for `file.py:Class`, the class's."""
        return self.name.rpartition(":")[2]

    @property
    def count(self) -> int:
        """How many recipes `expand` gives."""
        sweeps = [len(swept(value)) for value in self.parameters.values()]
        return math.prod([*sweeps, *(link.count for link in self.chain)])

    def accepts(self, parameter: str) -> bool:
        """Whether the method, or a link of the chain, has this parameter."""
        if self.chain:
            return any(link.accepts(parameter) for link in self.chain)
        if self.instance:
            return parameter in type(self.instance).model_fields
        return parameter in registry.find(self.kind, self.name, self.folder).model_fields

    def with_parameters(self, changes: Mapping[str, Any]) -> Self:
        """A copy with some parameters set."""
        return replace(self, parameters={**self.parameters, **changes}) if changes else self

    def expand(self) -> Iterator[Self]:
        """One recipe for each combination of the values swept."""
        for chain in product(*(link.expand() for link in self.chain)):
            for values in product(*(swept(value) for value in self.parameters.values())):
                parameters = dict(zip(self.parameters, values, strict=True))
                yield replace(self, parameters=parameters, chain=chain)

    def create(self) -> Any:
        """The method, with its parameters validated."""
        if self.chain:
            return Chain(links=tuple(link.create() for link in self.chain))
        if self.instance:
            parameters = {**dict(self.instance), **self.parameters}
            label = f"{self.kind} {self.name}"
            return registry.validated(type(self.instance), parameters, self.folder, label)
        if self.kind == "protector" and "epsilon" in self.parameters:
            raise InputError(
                f"protector {self.name}: epsilon is common to all protectors, so set it at the "
                "top of the suite"
            )
        return registry.create(self.kind, self.name, self.parameters, self.folder)


def swept(value: Any) -> list[Any]:
    """The values of `{ sweep = [...] }`. Anything else, a plain list too, is a single value."""
    match value:
        case {"sweep": [_, *_] as values, **rest} if not rest:
            return list(values)
        case {"sweep": _}:
            raise InputError(f"{value!r} is not a sweep: write {{ sweep = [4, 8, 15] }}")
    return [value]
