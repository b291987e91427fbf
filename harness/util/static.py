"""Reading a class from its source. Importing a method would load PyTorch, which takes seconds."""

import ast
import builtins
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

REQUIRED: Any = object()
"""The value of an attribute that has none."""


@dataclass(frozen=True)
class Attribute:
    """A parameter of a method, or one of its declarations."""

    is_parameter: bool
    value: Any
    description: str


@dataclass(frozen=True)
class StaticClass:
    """A class statement. Its values may be built from literals and from constants of uvcg."""

    module: str
    node: ast.ClassDef

    @classmethod
    def find(cls, module: str, name: str) -> Self | None:
        """The class that a module defines or imports under this name."""
        module, node = _definition(module, name)
        return cls(module, node) if isinstance(node, ast.ClassDef) else None

    @property
    def summary(self) -> str:
        """The first line of its docstring."""
        return (ast.get_docstring(self.node) or "").partition("\n")[0]

    def own(self, name: str) -> Any:
        """The value that its own body gives to a name, if any."""
        found = (value for key, _, value, _ in self._statements() if key == name)
        return _evaluate(self.module, value) if (value := next(found, None)) else None

    def attributes(self) -> dict[str, Attribute]:
        """Its public attributes with those that it inherits, in pydantic's order."""
        found: dict[str, Attribute] = {}
        for base in reversed(self.node.bases):
            if parent := self.find(self.module, ast.unparse(base)):
                found |= parent.attributes()
        for name, annotation, value, description in self._statements():
            is_parameter = bool(annotation) and not annotation.startswith("ClassVar")
            found[name] = Attribute(is_parameter, _evaluate(self.module, value), description)
        return found

    def _statements(self) -> Iterator[tuple[str, str, ast.expr | None, str]]:
        """The name, annotation, value and docstring of each public attribute."""
        body = self.node.body
        for node, following in zip(body, [*body[1:], None], strict=True):
            if isinstance(node, ast.Assign | ast.AnnAssign) and not _target(node).startswith("_"):
                annotation = ast.unparse(node.annotation) if isinstance(node, ast.AnnAssign) else ""
                description = ""
                match following:
                    case ast.Expr(ast.Constant(str() as text)):
                        description = text
                yield _target(node), annotation, node.value, description


def _evaluate(module: str, node: ast.expr | None) -> Any:
    """An expression's value, or its text where only an import could tell."""
    match node:
        case None:
            return REQUIRED
        case ast.Call(ast.Name("Field"), arguments, keywords):
            defaults = [*arguments, *(word.value for word in keywords if word.arg == "default")]
            return _evaluate(module, defaults[0] if defaults else None)
    constants = {}
    for name in {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}:
        home, definition = _definition(module, name)
        if isinstance(definition, ast.Assign | ast.AnnAssign):
            constants[name] = _evaluate(home, definition.value)
        elif not hasattr(builtins, name):
            return ast.unparse(node)
    return eval(ast.unparse(node), constants)


def _definition(module: str, name: str) -> tuple[str, ast.stmt | None]:
    for node in _body(module):
        match node:
            case ast.ClassDef() if node.name == name:
                return module, node
            case ast.Assign() | ast.AnnAssign() if _target(node) == name:
                return module, node
            case ast.ImportFrom(str() as source, aliases) if source.startswith("uvcg."):
                for alias in aliases:
                    if (alias.asname or alias.name) == name:
                        return _definition(source, alias.name)
    return module, None


def _target(node: ast.Assign | ast.AnnAssign) -> str:
    return ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])


@cache
def _body(module: str) -> list[ast.stmt]:
    spec = find_spec(module)
    return ast.parse(Path(spec.origin).read_bytes()).body if spec and spec.origin else []
