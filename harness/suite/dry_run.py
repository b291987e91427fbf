"""What a suite would do, download and take up, worked out with neither data nor weights."""

import math
import shutil
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from huggingface_hub import constants
from rich.console import Console

from uvcg.harness.contracts import Method
from uvcg.harness.media.source import sides
from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.device import device
from uvcg.harness.models.vae import DEFAULT_VAE, vae_checkpoint
from uvcg.harness.store.cache import SMALL_EDIT_BYTES, stages_folder
from uvcg.harness.store.entries import Entry
from uvcg.harness.store.records import method_label
from uvcg.harness.suite.footage import missing_clips, planned_shape
from uvcg.harness.suite.load import checked, count_cells
from uvcg.harness.suite.methods import extra_encoders
from uvcg.harness.suite.schema import METHOD_LISTS, Suite
from uvcg.harness.suite.specs import MethodSpec, describe_parameters
from uvcg.harness.suite.stand_ins import entry_label
from uvcg.harness.util.errors import IncompatibleError, InputError
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.wording import describe_bytes, plain

_TRIFLING_BYTES = 10**8
_PREVIEW_BYTES = 10**6
"""About what a filmstrip of 32 noisy frames takes."""


@dataclass(frozen=True)
class Download:
    """The files of one model that are not on this machine."""

    checkpoints: list[Checkpoint]
    size_bytes: int | None
    """None where it is not declared and the hub cannot be asked."""

    def __str__(self) -> str:
        size = "size unknown" if self.size_bytes is None else describe_bytes(self.size_bytes)
        return f"{self.checkpoints[0].source} ({size})"


def describe_run(suite: Suite, entries: Collection[Entry] = ()) -> Iterator[str]:
    """Check a suite, and give the lines that `--dry-run` prints: its plan, and what it lacks."""
    suite = checked(suite)
    checkpoints = checkpoints_of(suite)
    wanted = downloads(checkpoints)
    # The clean clip is edited once, as if under one more protector.
    edited = suite.model_copy(update={"transfer": []})
    clean = edited.model_copy(update={"protectors": suite.protectors[:1], "second_seed": False})
    edits = count_cells(edited) + count_cells(clean)
    size = " at {1}×{0}".format(*sides(suite.size)) if suite.size else ""
    needs = _disk_needs(suite, wanted, Path()) + _memory_needs(suite)
    # A transfer cell is dropped where its model turns out to be the judge already.
    at_most = "at most " if suite.transfer else ""
    plan = {
        "clips": f"{len(suite.chosen_clips)}{size}",
        "epsilon": ", ".join(map(str, suite.epsilon)),
        **{key: ", ".join(map(_label, getattr(suite, key))) or "none" for key in METHOD_LISTS},
        "models": ", ".join(dict.fromkeys(public_name(c.name) for c in checkpoints)) or "none",
        "downloads": describe_total(wanted),
        "needs": ", ".join(need.summary for need in needs),
        "cells": f"{at_most}{count_cells(suite):,}, of which pairs that cannot work are skipped",
        "entries": plain(", ".join(map(entry_label, entries))),
        "protecting": f"at most {_evaluations(suite, entries):,} gradient evaluations",
        "editing": f"at most {edits:,} edits" if suite.editors else "none",
    }
    yield f"{suite.name}: {suite.description}" if suite.description else suite.name
    yield from (f"  {heading:<16}{text}" for heading, text in plan.items() if text)

    missing = missing_clips(suite) + [need.refusal for need in needs if need.refusal]
    missing += (f"model {public_name(d.checkpoints[0].name)}: a run downloads {d}" for d in wanted)
    absent = {checkpoint for download in wanted for checkpoint in download.checkpoints}
    for method in (spec.create() for key in METHOD_LISTS for spec in getattr(suite, key)):
        try:
            if absent.isdisjoint(method.checkpoints()):
                with suppress(IncompatibleError):
                    method.check()
        except InputError as error:
            missing.append(str(error))
    yield "Missing:" if missing else "Nothing is missing."
    yield from (f"  {problem}" for problem in dict.fromkeys(missing))


class _Need(NamedTuple):
    summary: str
    size_bytes: int
    refusal: str | None
    """Set where the machine has too little."""


def require_room(suite: Suite, out: Path, console: Console, computes_here: bool = True) -> None:
    """State the disk and memory that a large run needs, and refuse one that cannot fit."""
    suite = checked(suite)
    needs = _disk_needs(suite, downloads(checkpoints_of(suite)), out)
    needs += _memory_needs(suite) if computes_here else []
    if sum(need.size_bytes for need in needs) > _TRIFLING_BYTES:
        console.print(f"{suite.name} needs {', '.join(need.summary for need in needs)}.")
        if refusals := [need.refusal for need in needs if need.refusal]:
            raise InputError(refusals[0])


def _disk_needs(suite: Suite, wanted: list[Download], out: Path) -> list[_Need]:
    """The weights, the stage cache and the results. Those on one disk must fit it together."""
    weights = sum(download.size_bytes or 0 for download in wanted)
    cached, results = _stored_bytes(suite)
    places = {
        "new weights": (Path(constants.HF_HUB_CACHE), weights, "HF_HOME"),
        "its cache": (stages_folder(), cached, "UVCG_CACHE"),
        "its results": (out.absolute(), results, "--out"),
    }
    needs = []
    free: dict[int, int] = {}
    for purpose, (folder, size, setting) in places.items():
        existing = next(each for each in (folder, *folder.parents) if each.exists())
        room = free.setdefault(disk := existing.stat().st_dev, shutil.disk_usage(existing).free)
        if size > room and purpose != "new weights":  # A resumed run has some of it already.
            room += sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        free[disk], summary = room - size, f"{describe_bytes(size)} of disk for {purpose}"
        refusal = (
            f"{suite.name} needs {summary}, and {existing} has room for "
            f"{describe_bytes(room)}: free some space, run fewer clips, or change {setting}"
        )
        needs += [_Need(summary, size, refusal if size > room else None)] if size else []
    return needs


def _stored_bytes(suite: Suite) -> tuple[int, int]:
    """About the most bytes that a run leaves in the stage cache, and in its result folder."""
    protections = len(suite.protectors) * len(set(suite.epsilon))
    countermeasures = [spec.create() for spec in suite.countermeasures]
    changed = sum(each.role != "lossless" for each in countermeasures)
    prompted = [spec.create().takes_prompt() for spec in suite.editors]
    cached = results = 0
    for clip in suite.chosen_clips:
        size = 3 * math.prod(planned_shape(suite, clip))
        edits = len(countermeasures) * sum(len(clip.prompts) if each else 1 for each in prompted)
        kept = 1 + suite.second_seed + protections * (size <= SMALL_EDIT_BYTES)
        cached += size * (protections + (1 + protections) * changed + kept * edits)
        previews = min(size, _PREVIEW_BYTES) * (1 + protections) * (2 + edits)
        results += previews + size * protections  # Perturbations hardly compress.
    return cached * len(set(suite.seeds)), results * len(set(suite.seeds))


def _memory_needs(suite: Suite) -> list[_Need]:
    """What the largest editor's weights take, on the GPU and in the host's memory."""
    has_gpu = device().type == "cuda"
    totals = {
        "GPU memory": torch.cuda.get_device_properties().total_memory if has_gpu else 0,
        "memory": psutil.virtual_memory().total,
    }
    editors = [(spec.create().least_memory(), spec.label) for spec in suite.editors]
    needs = []
    for position, (kind, total) in enumerate(totals.items()):
        size, name = max(((sizes[position], name) for sizes, name in editors), default=(0, ""))
        summary = f"more than {describe_bytes(size)} of {kind} for {name}"
        refusal = (
            f"{suite.name} needs {summary}, and this machine has {describe_bytes(total)}: "
            "use a larger one, or leave that editor out"
        )
        needs += [_Need(summary, size, refusal if size > total else None)] if size else []
    return needs


def checkpoints_of(suite: Suite) -> list[Checkpoint]:
    """All the weights that a checked suite loads, each once."""
    protectors, countermeasures, editors, metrics = (
        [spec.create() for spec in getattr(suite, key)] for key in METHOD_LISTS
    )
    methods: list[Method] = [*protectors, *countermeasures, *editors, *metrics]
    found = [checkpoint for method in methods for checkpoint in method.checkpoints()]
    for method in (*protectors, *editors):
        found += map(vae_checkpoint, extra_encoders(method))
    found += map(vae_checkpoint, suite.transfer)
    has_victims = editors and all(editor.checkpoints() and editor.encoders() for editor in editors)
    surrogates = {model for protector in protectors for model in protector.encoders()[:1]}
    judge = suite.victim or (None if len(surrogates) == 1 else DEFAULT_VAE)
    if judge and any(metric.scope == "latent" for metric in metrics) and not has_victims:
        found.append(vae_checkpoint(judge))
    return list(dict.fromkeys(found))


def downloads(checkpoints: list[Checkpoint]) -> list[Download]:
    """The checkpoints that are not on this machine, grouped by where they come from."""
    absent = grouped((each for each in checkpoints if each.find() is None), lambda c: c.source)
    with ThreadPoolExecutor() as pool:  # Each size may wait for the hub, or for its timeout.
        return list(pool.map(_sized, absent.values()))


def describe_total(wanted: list[Download]) -> str:
    """The size of some downloads together."""
    sizes = [download.size_bytes for download in wanted if download.size_bytes is not None]
    parts = [f"{describe_bytes(sum(sizes))} of weights"] if sizes else []
    if unknown := len(wanted) - len(sizes):
        parts.append(f"{unknown} of unknown size")
    return ", and ".join(parts) or "none"


def _sized(checkpoints: list[Checkpoint]) -> Download:
    # A pipeline's files include those of its autoencoder.
    sizes = [
        checkpoint.download_bytes()
        for checkpoint in checkpoints
        if not any(set(checkpoint.layouts[0]) < set(other.layouts[0]) for other in checkpoints)
    ]
    return Download(checkpoints, None if None in sizes else sum(filter(None, sizes)))


def _evaluations(suite: Suite, entries: Collection[Entry]) -> int:
    """The gradient evaluations that a suite plans, less those whose results entries hold."""
    # Without weights or clips at hand, an entry is matched by its label and its clips' shapes.
    published = {
        (entry_label(entry), each.clip.name, each.shape[:3], each.epsilon, each.seed)
        for entry in entries
        for each in entry.perturbations
    }
    shapes = {clip.label: planned_shape(suite, clip) for clip in suite.chosen_clips}
    protectors = [(_label(spec), spec.create()) for spec in suite.protectors]
    return sum(
        protector.planned_evaluations(shape[0])
        for (label, protector), (clip, shape) in product(protectors, shapes.items())
        for epsilon, seed in product(set(suite.epsilon), set(suite.seeds))
        if (label, clip, shape, epsilon, seed) not in published
    )


def _label(spec: MethodSpec) -> str:
    parameters, overrides = describe_parameters(spec, spec.create())
    model = {"model": parameters["model"]} if "model" in spec.parameters else {}
    return method_label(spec.label, model | overrides)
