"""What a suite would do and download, worked out with neither data nor weights."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product

from uvcg.harness.contracts import Method
from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.vae import DEFAULT_VAE, vae_checkpoint
from uvcg.harness.suite.cells import extent
from uvcg.harness.suite.footage import caption_checkpoint, missing_clips
from uvcg.harness.suite.load import checked, count_cells
from uvcg.harness.suite.methods import (
    MethodSpec,
    describe_parameters,
    method_label,
    models_encoding,
    promised_encoders,
)
from uvcg.harness.suite.schema import METHOD_LISTS, Suite
from uvcg.harness.suite.stand_ins import Published
from uvcg.harness.util.errors import IncompatibleError, InputError
from uvcg.harness.util.wording import describe_bytes, plain


@dataclass(frozen=True)
class Download:
    """All that is missing of one model."""

    checkpoints: list[Checkpoint]
    size_bytes: int | None
    """None where it is not declared and the hub cannot be asked."""

    def __str__(self) -> str:
        size = "size unknown" if self.size_bytes is None else describe_bytes(self.size_bytes)
        return f"{self.checkpoints[0].source} ({size})"


def checkpoints_of(suite: Suite) -> list[Checkpoint]:
    """All the weights that a checked suite loads, each once."""
    protectors, countermeasures, editors, metrics = (
        [spec.create() for spec in specs]
        for specs in (suite.protectors, suite.countermeasures, suite.editors, suite.metrics)
    )
    methods: list[Method] = [*protectors, *countermeasures, *editors, *metrics]
    found = [checkpoint for method in methods for checkpoint in method.checkpoints()]
    for method in (*protectors, *editors):
        found += map(vae_checkpoint, promised_encoders(method))
    found += map(vae_checkpoint, suite.transfer)
    if any(clip.caption == "auto" for clip in suite.chosen_clips):
        found.append(caption_checkpoint(suite.caption_model))
    has_victims = editors and all(e.checkpoints() and models_encoding(e) for e in editors)
    surrogates = {model for protector in protectors for model in models_encoding(protector)[:1]}
    judge = suite.victim or (None if len(surrogates) == 1 else DEFAULT_VAE)
    if judge and any(m.scope == "latent" for m in metrics) and not has_victims:
        found.append(vae_checkpoint(judge))
    return list(dict.fromkeys(found))


def downloads(checkpoints: list[Checkpoint]) -> list[Download]:
    """Those that are not on this machine, by where they come from."""
    absent = defaultdict(list)
    for checkpoint in checkpoints:
        if checkpoint.find() is None:
            absent[checkpoint.source].append(checkpoint)
    with ThreadPoolExecutor() as pool:  # Each size may wait for the hub, or for its timeout.
        return list(pool.map(_sized, absent.values()))


def _sized(checkpoints: list[Checkpoint]) -> Download:
    # A pipeline's files include those of its autoencoder.
    sizes = [
        checkpoint.download_bytes()
        for checkpoint in checkpoints
        if not any(set(checkpoint.layouts[0]) < set(other.layouts[0]) for other in checkpoints)
    ]
    return Download(checkpoints, None if None in sizes else sum(filter(None, sizes)))


@dataclass(frozen=True)
class Outline:
    """What `--dry-run` prints."""

    plan: dict[str, str]
    """By heading."""
    missing: list[str]


def outline(suite: Suite, entries: Sequence[Published] = ()) -> Outline:
    """Check a suite and describe its work, without doing or downloading any of it."""
    suite = checked(suite)
    checkpoints = checkpoints_of(suite)
    wanted, cells = downloads(checkpoints), count_cells(suite)
    # The clean clip is edited once, as if under one more protector.
    edited = suite.model_copy(update={"transfer": []})
    clean = edited.model_copy(update={"protectors": suite.protectors[:1], "second_seed": False})
    edits = count_cells(edited) + count_cells(clean)
    size = f" at {suite.size}×{suite.size}" if suite.size else ""
    # A transfer cell is dropped where its model turns out to be the judge already.
    at_most = "at most " if suite.transfer else ""
    plan = {
        "clips": f"{len(suite.chosen_clips)}{size}",
        "epsilon": ", ".join(map(str, suite.epsilon)),
        **{key: ", ".join(map(_label, getattr(suite, key))) or "none" for key in METHOD_LISTS},
        "models": ", ".join(dict.fromkeys(public_name(c.name) for c in checkpoints)) or "none",
        "downloads": describe_total(wanted),
        "cells": f"{at_most}{cells:,}, of which pairs that cannot work are skipped",
        **({"entries": plain(", ".join(map(str, entries)))} if entries else {}),
        **_protecting(suite, entries),
        "editing": f"at most {edits:,} edits" if suite.editors else "none",
    }
    absent = {checkpoint for download in wanted for checkpoint in download.checkpoints}
    methods = [spec.create() for key in METHOD_LISTS for spec in getattr(suite, key)]
    missing = [
        *missing_clips(suite),
        *(f"model {public_name(d.checkpoints[0].name)}: a run downloads {d}" for d in wanted),
        *filter(None, (_refusal(m) for m in methods if absent.isdisjoint(m.checkpoints()))),
    ]
    return Outline(plan, list(dict.fromkeys(missing)))


def describe_total(wanted: list[Download]) -> str:
    """The size of some downloads together."""
    sizes = [download.size_bytes for download in wanted if download.size_bytes is not None]
    parts = [f"{describe_bytes(sum(sizes))} of weights"] if sizes else []
    if unknown := len(wanted) - len(sizes):
        parts.append(f"{unknown} of unknown size")
    return ", and ".join(parts) or "none"


def _protecting(suite: Suite, entries: Sequence[Published]) -> dict[str, str]:
    # Without weights or clips at hand, an entry is matched by its label and its clips' shapes.
    published = {
        (str(entry), p.clip.name, p.clip.frames, p.clip.height * p.clip.width, p.epsilon, p.seed)
        for entry in entries
        for p in entry.method.entry.perturbations
    }
    runs = list(product(set(suite.epsilon), set(suite.seeds)))
    protectors = [(_label(spec), spec.create()) for spec in suite.protectors]
    evaluations = 0
    for clip in suite.chosen_clips:
        frames, area = extent(suite, clip)
        for label, protector in protectors:
            left = sum((label, clip.label, frames, area, *run) not in published for run in runs)
            evaluations += left * protector.planned_evaluations(frames)
    return {"protecting": f"at most {evaluations:,} gradient evaluations"}


def _label(spec: MethodSpec) -> str:
    parameters, overrides = describe_parameters(spec, spec.create())
    model = {"model": parameters["model"]} if "model" in spec.parameters else {}
    return method_label(spec.label, model | overrides)


def _refusal(method: Method) -> str | None:
    try:
        method.check()
    except InputError as error:
        return str(error)
    except IncompatibleError:
        pass
    return None
