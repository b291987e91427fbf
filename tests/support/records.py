"""Made-up records, for testing and timing reports without running a model."""

import hashlib
import json
import re

from uvcg.harness.store.records import (
    ClipInfo,
    Cost,
    Environment,
    Hardware,
    Manifest,
    MethodInfo,
    MetricInfo,
    Record,
)
from uvcg.harness.util.terms import CONTROL_ROLES, ModelInfo, Prompt

CPU = Hardware(device="cpu", name="Test CPU", threads=2, dtype="bfloat16")
GPU = Hardware(device="cuda", name="Test GPU", threads=8, dtype="float16")
ENVIRONMENT = Environment(
    uvcg="0.1.0",
    commit=None,
    python="3.11.7",
    system="Linux",
    libraries={"torch": "2.9.0", "diffusers": "0.44.0"},
    hardware=CPU,
)
SCOPES = {
    "content-erased": "latent",
    "latent-pull": "latent",
    "latent-shift": "latent",
    "prompt-consistency": "clip",
    "scene-lost": "edit",
}
ROLES = {
    "none": "unprotected",
    "second-seed": "unprotected",
    "noise": "noise",
    "sign-noise": "noise",
    "pattern": "pattern",
    "uvcg": "reference",
    "content-erased": "erasure",
    "scene-lost": "scene",
    "prompt-consistency": "prompt",
    "lpips-vgg": "perceptual",
    "psnr": "fidelity",
    "latent-pull": "aim",
}


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def method(name, **overrides):
    return MethodInfo(
        name=name, parameters=overrides, overrides=overrides, code="c0de", role=ROLES.get(name)
    )


def metric(name, revision="1"):
    return MetricInfo(
        name=name,
        role=ROLES.get(name),
        scope=SCOPES.get(name, "pair"),
        stronger="higher" if name.startswith(("lpips", "latent", "content", "scene")) else "lower",
        models=[ModelInfo(name=name, source=f"test/{name}", revision=revision)],
    )


def make_cost(seconds=10.0, memory=3 * 10**9, evaluations=400, hardware=CPU, **fields):
    return Cost(
        protect_seconds=seconds,
        gpu_seconds=0.9 * seconds if hardware.device == "cuda" else None,
        gradient_evaluations=evaluations,
        peak_memory_bytes=memory,
        peak_allocated_bytes=None,
        baseline_memory_bytes=10**9,
        hardware=hardware,
        **fields,
    )


def make_record(
    protector="uvcg",
    clip="camel",
    effect=0.4,
    *,
    countermeasure="none",
    editor="reconstruct",
    prompt=None,
    epsilon=15,
    seed=0,
    size=96,
    **fields,
):
    """A successful cell whose `lpips-vgg` is `effect`.

    Methods are names or come from `method`. Any other field of `Record` can be given, and
    `metrics` follows from `scores` unless it is.
    """
    protector, countermeasure, editor = (
        method(given) if isinstance(given, str) else given
        for given in (protector, countermeasure, editor)
    )
    if countermeasure.name == "none":
        countermeasure = countermeasure.model_copy(update={"role": "lossless"})
    uses_model = protector.role not in CONTROL_ROLES and protector.name != "imported"
    succeeded = fields.get("status", "ok") == "ok"
    scores = {"lpips-vgg": effect, "lpips-vgg-visibility": 0.1, "psnr": 20, "psnr-visibility": 28}
    scores = fields.get("scores", scores)
    names = [re.sub("-(clean|drop|unedited|visibility)$", "", name) for name in scores]
    values = {
        "suite": "test",
        "status": "ok",
        "created": "2025-01-01T00:00:00Z",
        "clip": ClipInfo(name=clip, sha256=digest(clip, size), frames=8, height=size, width=size),
        "protector": protector,
        "countermeasure": countermeasure,
        "editor": editor,
        "prompt": Prompt(text=prompt) if prompt else None,
        "epsilon": epsilon,
        "seed": seed,
        "surrogate": "sd-vae" if uses_model else None,
        "victim": "sd-vae" if editor else None,
        "shares_encoder": True if uses_model and editor else None,
        "metrics": {name: metric(name) for name in names},
        "scores": scores if succeeded else {},
        "cost": make_cost() if succeeded else None,
        "environment": ENVIRONMENT,
    } | fields
    place = (clip, protector, countermeasure, editor, prompt, epsilon, seed, size)
    cell = digest(*place, values["surrogate"], values["victim"])
    return Record(**{"id": cell[:16], "inputs": cell} | values)


def write_folder(folder, records, **manifest):
    """Lay records out as a run does, and return the folder."""
    (folder / "records").mkdir(parents=True, exist_ok=True)
    for record in records:
        (folder / "records" / f"{record.id}.json").write_text(record.model_dump_json(), "utf-8")
    manifest = {"suite": "test", "cells": [record.id for record in records]} | manifest
    (folder / "manifest.json").write_text(Manifest(**manifest).model_dump_json(), "utf-8")
    return folder


def write_saved_run(path, records):
    """Write what reports read of a saved pytest-benchmark file, and return its path."""
    cases = [{"extra_info": {"records": [json.loads(r.model_dump_json())]}} for r in records]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine_info": {}, "benchmarks": cases}))
    return path
