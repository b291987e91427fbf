"""A method with its weights fetched and its identity fixed, ready to be cached and recorded."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from uvcg.harness.contracts import Editor, Method, Metric, Protector
from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.vae import encoder_fingerprint, has_autoencoder
from uvcg.harness.store.environment import versions_of
from uvcg.harness.store.records import EncoderInfo, MethodInfo, MetricInfo
from uvcg.harness.store.sources import (
    SEEDING_VERSION,
    code_digest,
    declared_version,
    home_of,
    unknown_code,
    was_saved_since_start,
)
from uvcg.harness.suite.declarations import (
    is_encoder_only,
    models_encoding,
    names_declared,
    promised_encoders,
    role_of,
)
from uvcg.harness.suite.methods import Chain, MethodSpec
from uvcg.harness.suite.parameters import describe_parameters, method_label, pin, recipe
from uvcg.harness.util.errors import ContractError, IncompatibleError, InputError, refusing_exit
from uvcg.harness.util.files import digest
from uvcg.harness.util.terms import ModelInfo

Chosen = TypeVar("Chosen", bound=Method, covariant=True)

_ALWAYS_USED = ("numpy", "torch")


@dataclass(frozen=True, eq=False)
class Choice(Generic[Chosen]):
    """One method of a suite, with its parameters. It can be sent to a worker."""

    spec: MethodSpec
    info: MethodInfo
    place: str
    """A digest of its name and parameters, which stays the same when its code changes."""
    identity: str
    """A digest of all that decides its output: versions, parameters, files, weights, libraries."""
    preparation: str
    """The identity without an editor's `edit_only` parameters."""
    model: str | None
    """A protector's main surrogate, or an editor's victim."""
    encoders: list[EncoderInfo]
    """Of those of its models whose autoencoders can be read, the main one first."""
    skip_reason: str | None

    @classmethod
    @refusing_exit()
    def resolve(cls, spec: MethodSpec) -> Self:
        """Build the method, fetch its weights and read the files that it names."""
        method: Method = spec.create()
        models = [(weights.name, weights.describe()) for weights in method.checkpoints()]
        skip_reason = None
        try:
            method.check()
        except IncompatibleError as error:
            skip_reason = str(error)
        files: dict[str, str] = {}
        pinned = pin(spec, method, files)
        info = _describe(spec, method, files, [model for _, model in models])

        named = models_encoding(method) if spec.kind in ("protector", "editor") else []
        encoders = {model: describe_encoder(model) for model in named if _has_vae(method, model)}
        fingerprints = {model: encoder.fingerprint for model, encoder in encoders.items()}
        # An encoder-only method is keyed on its encoders, whichever models they came with.
        stand_ins = fingerprints if is_encoder_only(method) else {}
        values = _replaced(pinned, stand_ins)
        common = (
            (info.code, [home_of(type(link)) for link in _links(method)], SEEDING_VERSION),
            (info.libraries, versions_of(_ALWAYS_USED)),
            [model.revision for name, model in models if name not in stand_ins],
            list(fingerprints.values()),
        )
        ignored = method.edit_only if isinstance(method, Editor) else frozenset()
        choice = cls(
            spec=spec,
            info=info,
            place=digest(info.name, info.parameters),
            identity=digest(common, values),
            preparation=digest(common, {k: v for k, v in values.items() if k not in ignored}),
            model=next(iter([*encoders, *named]), None),
            encoders=list(encoders.values()),
            skip_reason=skip_reason,
        )
        vars(choice)["method"] = method
        return choice

    @property
    def encoder(self) -> str | None:
        """The fingerprint of the encoder of `model`, if it can be read."""
        return self.encoders[0].fingerprint if self.encoders else None

    @cached_property
    def recorded(self) -> str:
        """A digest of its identity and of all that a record says about it."""
        return digest(self.identity, self.info.model_dump())

    @cached_property
    def method(self) -> Chosen:
        """The method itself, which a worker builds anew."""
        method: Chosen = self.spec.create()
        if not self.spec.instance and _code(self.spec, method) != self.info.code:
            raise ContractError(f"the code of {self.info.name} changed during the run")
        return method

    def skipped(self, reason: str) -> Self:
        """A copy whose cells are skipped."""
        copy = replace(self, skip_reason=self.skip_reason or reason)
        vars(copy)["method"] = self.method
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "method"}

    def __str__(self) -> str:
        return method_label(self.info.name, self.info.overrides)


def describe_encoder(model: str) -> EncoderInfo:
    """A model's encoder, downloaded if need be."""
    return EncoderInfo(name=public_name(model), fingerprint=encoder_fingerprint(model))


def _describe(
    spec: MethodSpec, method: Method, files: dict[str, str], models: list[ModelInfo]
) -> MethodInfo:
    parameters, overrides = describe_parameters(spec, method)
    libraries = {name for link in _links(method) for name in names_declared(link, "libraries")}
    trained = type(method).trained_against(method) if isinstance(method, Protector) else []
    info = MethodInfo(
        name=spec.label,
        recipe=recipe(spec, method),
        parameters=parameters,
        overrides=overrides,
        files=files,
        version=declared_version(type(method)),
        code=_code(spec, method) or unknown_code(),
        libraries=versions_of(libraries),
        role=role_of(method),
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
    if model in promised_encoders(method):
        return True
    with suppress(InputError):  # A plugin's `model` may be any word of its own.
        return bool(method.checkpoints()) and has_autoencoder(model)
    return False


def _links(method: Method) -> list[Method]:
    if isinstance(method, Chain):
        return [inner for link in method.links for inner in _links(link)]
    return [method]


def _code(spec: MethodSpec, method: Method) -> str | None:
    """None where nothing can vouch for the code that is loaded."""
    if spec.instance and was_saved_since_start(type(method)):
        return None
    links = map(_code, spec.chain, method.links) if isinstance(method, Chain) else ()
    parts = [code_digest(type(method)), *links]
    return digest(parts) if all(parts) else None


def _replaced(value: Any, names: dict[str, str | None]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, names) for item in value]
    return names.get(value, value) if isinstance(value, str) else value
