"""Describes the installed methods and suites, for `uvcg list`."""

import inspect
import json
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uvcg.harness import registry
from uvcg.harness.util.errors import ContractError, InputError
from uvcg.harness.util.files import cache_folder, digest, write_atomically
from uvcg.harness.util.sources import plugin_sources, stamps
from uvcg.harness.util.wording import describe_bytes

if TYPE_CHECKING:
    from uvcg.harness.contracts import Method

Sections = dict[str, dict[str, str]]
"""By heading, the text beside each name."""


def list_sections(name: str | None) -> Sections:
    """Describe one method's parameters, or without a name every method and suite."""
    if name and registry.is_file(name):
        return _details(name)
    listing = _listing()
    sections: Sections = listing["details"].get(name, {}) if name else listing["catalogue"]
    return _details(name) if name and not sections else sections


def _listing() -> Any:
    """All that `uvcg list` can show of the installed methods and suites.

    Importing the methods takes seconds, so it is cached until one of their files changes.
    """
    installed = [registry.entry_points_of(kind) for kind in registry.KINDS]
    path = cache_folder() / "listings" / f"{digest(__file__, sys.prefix, installed)}.json"
    with suppress(OSError, ValueError):
        listing = json.loads(path.read_bytes())
        if stamps(listing["stamps"]) == listing["stamps"]:
            return listing
    listing, is_whole = _import_listing()
    if is_whole:
        with suppress(OSError):  # Without a cache, listing is only slower.
            write_atomically(path, json.dumps(listing))
    return listing


def _import_listing() -> tuple[dict[str, Any], bool]:
    """The listing with the stamps of the files behind it, and whether every method imports."""
    from uvcg.harness.suite.locations import builtin_suites

    catalogue: Sections = {f"{kind}s": {} for kind in registry.KINDS}
    details, methods, is_whole = {}, [], True
    for kind in registry.KINDS:
        for name in registry.names(kind):
            try:
                methods.append(method := registry.find(kind, name))
                catalogue[f"{kind}s"][name], details[name] = _summary(method), _details(name)
            except (ContractError, InputError) as error:
                catalogue[f"{kind}s"][name], is_whole = str(error), False
    suites = builtin_suites()
    catalogue["suites"] = {
        name: tomllib.loads(path.read_text("utf-8"))["description"].strip().partition(". ")[0]
        for name, path in suites.items()
    }
    files: list[str | Path] = [
        *(m.__file__ for n, m in sys.modules.items() if n.startswith("uvcg.") and m.__file__),
        *(path for method in methods for path in plugin_sources(method)),
        *(path for suite in suites.values() for path in (suite, suite.parent)),
    ]
    return {"catalogue": catalogue, "details": details, "stamps": stamps(files)}, is_whole


def _summary(method: "type[Method]") -> str:
    summary = inspect.cleandoc(method.__doc__ or "").partition("\n")[0]
    return (
        f"{summary} ({', '.join(weights.values())})" if (weights := _weights(method)) else summary
    )


def _details(name: str) -> Sections:
    sections: Sections = {}
    for kind in registry.kinds_of(name):
        method = registry.find(kind, name)
        parameters = sections[f"{kind} {name}"] = {}
        for key, field in method.model_fields.items():
            default = field.get_default(call_default_factory=True)
            label = key if field.is_required() else f"{key} = {default}"
            parameters[label] = " ".join((field.description or "").split())
        if weights := _weights(method):
            sections[f"default weights of {name}"] = weights
    return sections


def _weights(method: "type[Method]") -> dict[str, str]:
    size = getattr(method, "download_bytes", None)
    facts = {"licence": getattr(method, "licence", None), "download": size and describe_bytes(size)}
    return {key: text for key, text in facts.items() if text}
