"""Resolving a method: fetching its weights, and fixing its cache key and its description."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, get_args

from pydantic import BaseModel

from uvcg.harness import registry
from uvcg.harness.contracts import Editor, Method, Metric, Protector
from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.vae import encoder_fingerprint, has_autoencoder
from uvcg.harness.store.environment import versions_of
from uvcg.harness.store.records import EncoderInfo, MethodInfo, MetricInfo, method_label
from uvcg.harness.suite.specs import Chain, MethodSpec, describe_parameters, fields_of, recipe_of
from uvcg.harness.util.errors import (
    ContractError,
    IncompatibleError,
    InputError,
    refusing_exit,
    suggest,
)
from uvcg.harness.util.files import cache_folder, digest, file_digest, folder_digest
from uvcg.harness.util.sources import (
    SEEDING_VERSION,
    code_digest,
    declared_version,
    home_of,
    package_of,
    stamps,
)
from uvcg.harness.util.terms import CountermeasureRole, MetricRole, ModelInfo, ProtectorRole
from uvcg.harness.util.wording import public_path

AnyMethod = TypeVar("AnyMethod", bound=Method, covariant=True)

_ALWAYS_USED = ("numpy", "torch")
_ROLES = {"protector": ProtectorRole, "countermeasure": CountermeasureRole, "metric": MetricRole}


def role_of(method: Method) -> Any:
    """A method's role. A variation on the reference is a rival to it, and so a defence."""
    role = getattr(type(method), "role", None)
    return "defence" if role == "reference" and "role" not in vars(type(method)) else role


def names_declared(method: Method, declaration: str) -> list[str]:
    """All the names that a method's class and its bases list under `libraries` or `optimises`."""
    lists = [vars(base).get(declaration, ()) for base in type(method).__mro__]
    if not all(isinstance(names, tuple | list | set | frozenset) for names in lists):
        raise InputError(f'{type(method).__name__}.{declaration} must list names, as in ("a",)')
    return sorted({name for names in lists for name in names})


def extra_encoders(method: Method) -> list[str]:
    """The models that a method names only in `encoders`. Their autoencoders are fetched for it."""
    known = [*Method.encoders(method), *(checkpoint.name for checkpoint in method.checkpoints())]
    return [model for model in method.encoders() if model not in known]


def _is_encoder_only(method: Method) -> bool:
    """Whether a method's own package says that it uses only its models' encoders."""
    owner = next((base for base in type(method).__mro__ if "encoder_only" in vars(base)), Method)
    is_declared = vars(owner).get("encoder_only") is True
    return is_declared and package_of(owner) == package_of(type(method))


def _pinned(spec: MethodSpec, method: Method, files: dict[str, str]) -> dict[str, Any]:
    """A method's parameters, with the digest of each file that they name in place of its path.

    The digests are also added to `files`, by published path.
    """
    if isinstance(method, Chain):
        links = enumerate(zip(spec.chain, method.links, strict=True))
        return {str(position): _pinned(*link, files) for position, link in links}
    # A method that has `external_inputs` knows best which part of a folder it reads.
    reads_folders = type(method).external_inputs is Method.external_inputs
    # A plugin may read more of a model's folder than the checkpoints that it inherited.
    reads_only_checkpoints = package_of(type(method)) == "uvcg" or _is_encoder_only(method)
    weights = {each.name for each in method.checkpoints() if reads_only_checkpoints}

    def content(value: Any, folder: Path) -> Any:
        if isinstance(value, BaseModel | Mapping):
            return {str(key): content(item, folder) for key, item in dict(value).items()}
        if isinstance(value, list | tuple):
            return [content(item, folder) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(content(list(value), folder), key=digest)
        if not isinstance(value, str | Path) or str(value) in weights:
            return value
        found = list(_named_by(value, folder, reads_folders))
        for name, sha256 in found:
            while files.setdefault(name, sha256) != sha256:
                name = f"other {name}"
        return [(Path(name).name, sha256) for name, sha256 in found] or value

    return {key: content(value, spec.folder_of(key)) for key, value in fields_of(method).items()}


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


@dataclass(frozen=True, eq=False)
class ResolvedMethod(Generic[AnyMethod]):
    """A method with its weights fetched and its cache key fixed. It can be sent to a worker."""

    spec: MethodSpec
    info: MethodInfo
    code: str | None
    """A digest of its code, or None where the loaded code may differ from its files."""
    identity: str
    """A digest of all that decides its output: versions, parameters, files, weights, libraries."""
    preparation: str
    """The identity without an editor's `edit_only` parameters."""
    model: str | None
    """A protector's main surrogate, or an editor's victim."""
    encoders: list[EncoderInfo]
    """The encoders of those of its models that have a readable one, the main one first."""
    skip_reason: str | None
    weight_stamps: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """The size and time of each file of its checkpoints, which are too large to hash again."""

    @classmethod
    @refusing_exit()
    def resolve(cls, spec: MethodSpec) -> Self:
        """Build the method, fetch its weights and read the files that it names."""
        method: Method = spec.create()
        weight_stamps = stamps(file for each in method.checkpoints() for file in each.files())
        models = [(weights.name, weights.describe()) for weights in method.checkpoints()]
        skip_reason = None
        try:
            method.check()
        except IncompatibleError as error:
            skip_reason = str(error)
        files: dict[str, str] = {}
        pinned = _pinned(spec, method, files)
        code = _code(spec, method)
        info = _describe(spec, method, code, files, [model for _, model in models])

        named = method.encoders() if spec.kind in ("protector", "editor") else []
        encoders = {model: describe_encoder(model) for model in named if _has_vae(method, model)}
        fingerprints = {model: encoder.fingerprint for model, encoder in encoders.items()}
        # An encoder-only method is keyed on its encoders, whichever models they came with.
        by_encoder = fingerprints if _is_encoder_only(method) else {}
        values = _replaced(pinned, by_encoder)
        common = (
            (info.code, [home_of(type(link)) for link in _links(method)], SEEDING_VERSION),
            (info.libraries, versions_of(_ALWAYS_USED)),
            [model.revision for name, model in models if name not in by_encoder],
            list(fingerprints.values()),
        )
        ignored = method.edit_only if isinstance(method, Editor) else frozenset()
        resolved = cls(
            spec=spec,
            info=info,
            code=code,
            identity=digest(common, values),
            preparation=digest(common, {k: v for k, v in values.items() if k not in ignored}),
            model=next(iter([*encoders, *named]), None),
            encoders=list(encoders.values()),
            skip_reason=skip_reason,
            weight_stamps=weight_stamps,
        )
        vars(resolved)["method"] = method
        return resolved

    @property
    def encoder(self) -> str | None:
        """The fingerprint of the encoder of `model`, if it can be read."""
        return self.encoders[0].fingerprint if self.encoders else None

    @cached_property
    def recorded(self) -> str:
        """A digest of its identity and of all that a record says about it."""
        return digest(self.identity, self.info.model_dump())

    @cached_property
    def method(self) -> AnyMethod:
        """The method itself, which a worker builds anew."""
        method: AnyMethod = self.spec.create()
        if self.code and not self.spec.instance and _code(self.spec, method) != self.code:
            raise ContractError(f"the code of {self.info.name} changed during the run")
        return method

    def require_unchanged(self) -> None:
        """Raise `ContractError` if its files or weights are no longer those of its `identity`."""
        files: dict[str, str] = {}
        _pinned(self.spec, self.method, files)
        changed = [name for name, sha256 in self.info.files.items() if files.get(name) != sha256]
        now = stamps(self.weight_stamps)
        changed += [file for file, was in self.weight_stamps.items() if now.get(file) != was]
        if changed:
            raise ContractError(
                f"{changed[0]} changed during the run: give {self.info.name} a copy that nothing "
                "writes to, and repeat the command"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "method"}

    def __str__(self) -> str:
        return method_label(self.info.name, self.info.overrides)


def describe_encoder(model: str) -> EncoderInfo:
    """A model's encoder, downloaded if need be."""
    return EncoderInfo(name=public_name(model), fingerprint=encoder_fingerprint(model))


def _describe(
    spec: MethodSpec,
    method: Method,
    code: str | None,
    files: dict[str, str],
    models: list[ModelInfo],
) -> MethodInfo:
    parameters, overrides = describe_parameters(spec, method)
    libraries = {name for link in _links(method) for name in names_declared(link, "libraries")}
    trained = method.trained_against() if isinstance(method, Protector) else []
    roles = get_args(_ROLES.get(spec.kind))
    if (role := role_of(method) if roles else None) not in (None, *roles):
        raise InputError(f"{spec.label} has the role {role!r}: {suggest(str(role), roles)}")
    info = MethodInfo(
        name=spec.label,
        recipe=recipe_of(spec, method),
        parameters=parameters,
        overrides=overrides,
        files=files,
        version=declared_version(type(method)),
        code=code or secrets.token_hex(32),  # Unknown code must never hit the cache.
        libraries=versions_of(libraries),
        role=role,
        optimises=names_declared(method, "optimises"),
        trained_against=[
            describe_encoder(name) if has_autoencoder(name) else EncoderInfo(name=public_name(name))
            for name in trained
        ],
        models=models,
    )
    if isinstance(method, Metric):
        if not hasattr(method, "stronger"):
            raise InputError(f'metric {spec.label} must declare stronger = "higher" or "lower"')
        return MetricInfo(**dict(info), scope=method.scope, stronger=method.stronger)
    return info


def _has_vae(method: Method, model: str) -> bool:
    if model in extra_encoders(method):
        return True
    with suppress(InputError):  # A plugin's `model` may be any word of its own.
        return bool(method.checkpoints()) and has_autoencoder(model)
    return False


def _links(method: Method) -> list[Method]:
    if isinstance(method, Chain):
        return [inner for link in method.links for inner in _links(link)]
    return [method]


def _code(spec: MethodSpec, method: Method) -> str | None:
    """The `code_digest` of a method, with those of a chain's links."""
    is_reloaded = not spec.instance and registry.is_file(spec.name)
    links = map(_code, spec.chain, method.links) if isinstance(method, Chain) else ()
    parts = [code_digest(type(method), is_reloaded), *links]
    return digest(parts) if all(parts) else None


def _replaced(value: Any, names: dict[str, str | None]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, names) for item in value]
    return names.get(value, value) if isinstance(value, str) else value


def check_metric(metric: ResolvedMethod[Metric], clip_name: str, height: int, width: int) -> None:
    """Raise `InputError` if the metric cannot run here, or not on frames of this size."""
    if metric.skip_reason:
        raise InputError(f"metric {metric}: {metric.skip_reason}")
    if min(height, width) < metric.method.min_side:
        raise InputError(
            f"{metric} needs frames of at least {metric.method.min_side} pixels a side, and "
            f"{clip_name} is {width}×{height}: raise `size`"
        )


def missing_needs(metric: Metric, frames: int, has_target: bool, has_prompt: bool) -> list[str]:
    """Which of the metric's `needs` a clip lacks: "motion", "prompt" or "target"."""
    present = {"motion": frames > 1, "prompt": has_prompt, "target": has_target}
    return [need for need in sorted(metric.needs) if not present[need]]
