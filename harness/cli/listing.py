"""`uvcg list` and `uvcg check`."""

import tomllib
from typing import Annotated

import typer

from uvcg.harness import registry
from uvcg.harness.cli.options import AsJson, Settings, print_json
from uvcg.harness.suite.locations import builtin_suites
from uvcg.harness.util.static import REQUIRED, Attribute
from uvcg.harness.util.wording import describe_bytes


def list_methods(
    name: Annotated[str | None, typer.Argument(help="Show this method's parameters.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the protectors, countermeasures, editors, metrics and suites."""
    sections = _parameters(name) if name else _catalogue()
    if as_json:
        print_json(sections)
        return
    for heading, entries in sections.items():
        print(heading)
        width = max(map(len, entries), default=0)
        for key, text in entries.items():
            print(f"  {key:<{width}}  {text}".rstrip())


def check(
    method: Annotated[str, typer.Argument(help="A name, or file.py:Class.")],
    settings: Settings = None,
) -> None:
    """Run the contract tests on a protector, countermeasure, editor or metric."""
    from uvcg.harness.run.conformance import check_method
    from uvcg.harness.suite.load import parse_settings

    parameters = parse_settings(settings or ())
    for kind in registry.kinds_of(method):
        tested = check_method(registry.create(kind, method, parameters))
        print(f"{method} keeps the contract for {kind}s: {', '.join(tested)}.")


def _catalogue() -> dict[str, dict[str, str]]:
    sections = {
        f"{kind}s": {name: _summary(kind, name) for name in registry.names(kind)}
        for kind in registry.KINDS
    }
    sections["suites"] = {
        name: tomllib.loads(path.read_text("utf-8"))["description"].strip().partition(". ")[0]
        for name, path in builtin_suites().items()
    }
    return sections


def _summary(kind: registry.Kind, name: str) -> str:
    if (found := registry.read(kind, name)) is None:
        return ""
    weights = _weights(found.attributes()) if registry.is_built_in(kind, name) else {}
    return f"{found.summary} ({', '.join(weights.values())})" if weights else found.summary


def _parameters(name: str) -> dict[str, dict[str, str]]:
    sections = {}
    for kind in registry.kinds_of(name):
        attributes = registry.attributes(kind, name)
        sections[f"{kind} {name}"] = {
            key if one.value is REQUIRED else f"{key} = {one.value}": " ".join(
                one.description.split()
            )
            for key, one in attributes.items()
            if one.is_parameter
        }
        if weights := _weights(attributes):
            sections[f"default weights of {name}"] = weights
    return sections


def _weights(attributes: dict[str, Attribute]) -> dict[str, str]:
    declared = {key: one.value for key, one in attributes.items() if not one.is_parameter}
    size = declared.get("download_bytes")
    facts = {"licence": declared.get("licence"), "download": size and describe_bytes(size)}
    return {key: text for key, text in facts.items() if text}
