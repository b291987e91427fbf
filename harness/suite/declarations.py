"""What a method declares, told apart from a plugin's own attributes of the same names."""

from typing import Any, get_args

from uvcg.harness.contracts import Countermeasure, Method, Metric, Protector
from uvcg.harness.store.sources import package_of
from uvcg.harness.util.terms import CountermeasureRole, MetricRole, ProtectorRole

_ROLES = {Protector: ProtectorRole, Countermeasure: CountermeasureRole, Metric: MetricRole}


def role_of(method: Method) -> Any:
    """The nearest role that its class or a base declares."""
    known = next(
        (get_args(roles) for kind, roles in _ROLES.items() if isinstance(method, kind)), ()
    )
    for owner, role in _declared(method, "role"):
        if role is None or role in known:
            # A variation on the reference is a rival to it.
            return "defence" if role == "reference" and owner is not type(method) else role
    return None


def names_declared(method: Method, declaration: str) -> list[str]:
    """All the names that its class and its bases list under `libraries` or `optimises`."""
    lists = [
        names
        for _, names in _declared(method, declaration)
        if isinstance(names, tuple | list | set | frozenset)
    ]
    return sorted({name for names in lists for name in names if isinstance(name, str)})


def models_encoding(method: Method) -> list[str]:
    """The models whose autoencoders it says that it uses."""
    names = method.encoders() if callable(method.encoders) else Method.encoders(method)
    return [name for name in names if isinstance(name, str)]


def promised_encoders(method: Method) -> list[str]:
    """The models that only `encoders` names. Their autoencoders are fetched for it."""
    known = [*Method.encoders(method), *(checkpoint.name for checkpoint in method.checkpoints())]
    return [model for model in models_encoding(method) if model not in known]


def is_encoder_only(method: Method) -> bool:
    """Whether its own package says that it uses no more of its models than their encoders."""
    owner, is_declared = next(iter(_declared(method, "encoder_only")), (Method, False))
    return is_declared is True and package_of(owner) == package_of(type(method))


def _declared(method: Method, name: str) -> list[tuple[type, Any]]:
    """Each class that sets a name, nearest first. Pydantic keeps parameters off the class."""
    return [(base, vars(base)[name]) for base in type(method).__mro__ if name in vars(base)]
