"""Bringing records of released formats up to the current one, as they are read."""

from typing import Any

from uvcg.harness.util.terms import CONTROL_ROLES

# Format 1 stored no roles: its reports knew these methods by name.
_PROTECTOR_ROLES = {
    "none": "unprotected",
    "second-seed": "unprotected",
    "noise": "noise",
    "sign-noise": "noise",
    "uvcg": "reference",
}
_METRIC_ROLES = {
    "prompt-consistency": "prompt",
    "lpips-vgg": "perceptual",
    "lpips-alex": "perceptual",
    "psnr": "fidelity",
    "latent-pull": "aim",
}
_EDITORS_WITH_A_VAE = (
    "fatezero",
    "reconstruct",
    "sdedit",
    "text2video-zero",
    "tokenflow",
    "tune-a-video",
)


def upgrade_record(stored: Any) -> Any:
    """A record's JSON in the current format. What cannot be upgraded is left for validation."""
    for number, upgrade in ((1, _from_format_1), (2, _from_format_2)):
        if isinstance(stored, dict) and stored.get("format") == number:
            try:
                stored = upgrade(stored)
            except (AttributeError, KeyError, TypeError) as error:
                raise ValueError(f"its fields are not those of format {number} ({error})") from None
    return stored


def upgrade_cost(cost: Any) -> Any:
    """Drop a `gpu_seconds` that only copies the wall time, as it did before record format 3."""
    if isinstance(cost, dict) and cost.get("gpu_seconds") == cost.get("protect_seconds"):
        return cost | {"gpu_seconds": None}
    return cost


def _from_format_2(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"format": 3, "cost": upgrade_cost(record.get("cost"))}


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    protector, countermeasure = record["protector"], record["countermeasure"]
    metrics = {
        name: metric | {"role": _METRIC_ROLES.get(name)}
        for name, metric in record["metrics"].items()
    }
    has_latents = any(metric["scope"] == "latent" for metric in metrics.values())
    role, cost = _PROTECTOR_ROLES.get(protector["name"], "defence"), record.get("cost")
    # Format 1 wrote 0 for a protector that did not count. Only a control's 0 is certain.
    if cost and cost["gradient_evaluations"] <= 0:
        cost = cost | {"gradient_evaluations": 0 if role in CONTROL_ROLES else None}
    return record | {
        "format": 2,
        "protector": protector | {"role": role},
        "countermeasure": countermeasure
        | {"role": "lossless" if countermeasure["name"] == "none" else None},
        "metrics": metrics,
        "cost": cost,
        "surrogates": [{"name": record["surrogate"]}] if record["surrogate"] else [],
        "judge": {"name": _judge(record)} if has_latents else None,
    }


def _judge(record: dict[str, Any]) -> Any:
    """Latents were scored by the first that had a VAE: the victim, the surrogate, or the default.

    Format 1 does not say which had one. A method that listed no weights had none, and
    `shares_encoder` is null unless both had.
    """
    editor = record["editor"]
    surrogate = record["surrogate"] if record["protector"].get("models") else None
    victim = record["victim"] if editor and editor.get("models") else None
    is_sure = victim and (
        record["shares_encoder"] is not None or editor["name"] in _EDITORS_WITH_A_VAE
    )
    return victim if is_sure else surrogate or victim or "sd-vae"
