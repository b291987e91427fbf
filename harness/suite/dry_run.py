"""What a suite would do, download and take up, worked out with neither data nor weights."""

import math
import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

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
from uvcg.harness.suite.load import checked, count_cells, count_edits
from uvcg.harness.suite.methods import extra_encoders
from uvcg.harness.suite.schema import METHOD_LISTS, Suite
from uvcg.harness.suite.specs import MethodSpec, describe_parameters
from uvcg.harness.suite.stand_ins import read_published
from uvcg.harness.util.errors import IncompatibleError, InputError
from uvcg.harness.util.wording import describe_bytes, plain

_TRIFLING_BYTES = 10**8
_PREVIEW_BYTES = 10**6
"""About what a filmstrip of 32 noisy frames takes."""


def describe_run(
    suite: Suite, entries: Collection[Entry] = (), takes_published: bool = False
) -> Iterator[str]:
    """Check a suite, and give the lines that `--dry-run` prints: its plan, and what it lacks."""
    suite = checked(suite)
    models = dict.fromkeys(public_name(each.name) for each in checkpoints_of(suite))
    wanted = downloads(suite)
    needs = [*_disk_needs(suite, wanted, Path()), *_memory_needs(suite)]
    records = read_published(suite.name).records if takes_published and not suite.is_changed else []
    published = sorted({record.protector.label for record in records})
    own = [spec for spec in suite.protectors if _label(spec) not in published]
    suite = suite.model_copy(update={"protectors": own})
    entries = [entry for entry in entries if entry.protector.label not in published]
    versions = len(set(suite.seeds)) * (1 + suite.second_seed + _protections(suite))
    edits = versions * count_edits(suite, suite.chosen_clips)[0]
    size = " at {1}×{0}".format(*sides(suite.size)) if suite.size else ""
    plan = {
        "clips": f"{len(suite.chosen_clips)}{size}",
        "epsilon": ", ".join(map(str, suite.epsilon)),
        **{key: ", ".join(map(_label, getattr(suite, key))) or "none" for key in METHOD_LISTS},
        "models": ", ".join(models) or "none",
        "needs": ", ".join(str(need) for need in needs if need.size),
        "cells": f"at most {count_cells(suite):,}, of which pairs that cannot work are skipped",
        "published": plain(", ".join(published)),
        "entries": plain(", ".join(entry.protector.label for entry in entries)),
        "protecting": f"at most {_evaluations(suite, entries):,} gradient evaluations",
        "editing": f"at most {edits:,} edits" if edits else "none",
    }
    yield f"{suite.name}: {suite.description}" if suite.description else suite.name
    yield from (f"  {heading:<16}{text}" for heading, text in plan.items() if text)

    missing = missing_clips(suite) + _shortages(needs)
    for each, size_bytes in wanted.items():
        amount = describe_bytes(size_bytes) if size_bytes else "size unknown"
        missing.append(f"model {public_name(each.name)}: a run downloads {each.source} ({amount})")
    for method in (spec.create() for key in METHOD_LISTS for spec in getattr(suite, key)):
        try:
            if all(checkpoint.find() for checkpoint in method.checkpoints()):
                with suppress(IncompatibleError):
                    method.check()
        except InputError as error:
            missing.append(str(error))
    yield "Missing:" if missing else "Nothing is missing."
    yield from (f"  {problem}" for problem in dict.fromkeys(missing))


def require_room(suite: Suite, out: Path, console: Console, computes_here: bool = True) -> None:
    """State the disk and memory that a large run needs, and refuse one that cannot fit."""
    suite = checked(suite)
    needs = [*_disk_needs(suite, downloads(suite), out)]
    needs += _memory_needs(suite) if computes_here else []
    if sum(need.size for need in needs) > _TRIFLING_BYTES:
        console.print(f"{suite.name} needs {', '.join(str(need) for need in needs if need.size)}.")
        if shortages := _shortages(needs):
            raise InputError(shortages[0])


@dataclass(frozen=True)
class _Need:
    """Some bytes that a run needs, and how many the machine has for that purpose."""

    size: int
    purpose: str
    room: int
    remedy: str

    def __str__(self) -> str:
        return f"{describe_bytes(self.size)} of {self.purpose}"


def _shortages(needs: list[_Need]) -> list[str]:
    return [
        f"the run needs {need}, and only {describe_bytes(need.room)} is there: {need.remedy}"
        for need in needs
        if need.size > max(0, need.room)
    ]


def _disk_needs(suite: Suite, wanted: dict[Checkpoint, int], out: Path) -> Iterator[_Need]:
    """The weights, the stage cache and the results. Those on one disk must fit it together."""
    cached, results = _stored_bytes(suite)
    taken: Counter[int] = Counter()
    for size, purpose, folder, setting in (
        (sum(wanted.values()), "new weights", Path(constants.HF_HUB_CACHE), "HF_HOME"),
        (cached, "the cache", stages_folder(), "UVCG_CACHE"),
        (results, "the results", out.absolute(), "--out"),
    ):
        existing = next(each for each in (folder, *folder.parents) if each.exists())
        disk, held = existing.stat().st_dev, 0
        free = shutil.disk_usage(existing).free - taken[disk]
        if size > free and purpose != "new weights":  # A resumed run has some of it already.
            held = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        taken[disk] += max(0, size - held)
        remedy = f"free some space, run fewer clips, or change {setting}"
        yield _Need(size, f"disk for {purpose}", free + held, remedy)


def _stored_bytes(suite: Suite) -> tuple[int, int]:
    """About the most bytes that a run leaves in the stage cache, and in its result folder."""
    protections, seeds = _protections(suite), len(set(suite.seeds))
    changed = sum(spec.create().role != "lossless" for spec in suite.countermeasures)
    cached = results = 0
    for clip in suite.chosen_clips:
        size, edits = 3 * math.prod(planned_shape(suite, clip)), count_edits(suite, [clip])[0]
        kept = 1 + suite.second_seed + protections * (size <= SMALL_EDIT_BYTES)
        cached += size * (protections + (1 + protections) * changed + kept * edits)
        previews = min(size, _PREVIEW_BYTES) * (1 + protections) * (2 + edits)
        results += previews + size * protections  # Perturbations hardly compress.
    return seeds * cached, seeds * results


def _memory_needs(suite: Suite) -> Iterator[_Need]:
    """What the largest editor's weights take, on the GPU and in the host's memory."""
    on_gpu = torch.cuda.get_device_properties().total_memory if device().type == "cuda" else 0
    totals = {"GPU memory": on_gpu, "memory": psutil.virtual_memory().total}
    editors = [(spec.create().least_memory(), spec.label) for spec in suite.editors]
    for position, (kind, total) in enumerate(totals.items()):
        size, name = max(((sizes[position], name) for sizes, name in editors), default=(0, ""))
        remedy = "use a larger machine, or leave that editor out"
        yield _Need(size, f"{kind} for the weights of {name}", total, remedy)


def _protections(suite: Suite) -> int:
    return len(suite.protectors) * len(set(suite.epsilon))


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


def downloads(suite: Suite) -> dict[Checkpoint, int]:
    """A checked suite's weights that are not on this machine, with their bytes, or 0 if unknown."""
    absent = {c: {c.source, *c.layouts[0]} for c in checkpoints_of(suite) if not c.find()}
    # A pipeline's files include those of its autoencoder.
    whole = [each for each in absent if not any(absent[each] < other for other in absent.values())]
    with ThreadPoolExecutor() as pool:  # Each size may wait for the hub, or for its timeout.
        return dict(pool.map(lambda each: (each, each.download_bytes() or 0), whole))


def _evaluations(suite: Suite, entries: Collection[Entry]) -> int:
    """The gradient evaluations that a suite plans, less those whose results entries hold."""
    # Without weights or clips at hand, an entry is matched by its label and its clips' shapes.
    published = {
        (entry.protector.label, each.clip.name, each.shape[:3], each.epsilon, each.seed)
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
