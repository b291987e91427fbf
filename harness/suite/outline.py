"""What a suite would do, and what it lacks, worked out with neither data nor weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from uvcg.harness.contracts import Method
from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.store.environment import hardware
from uvcg.harness.suite.budget import extent
from uvcg.harness.suite.checks import checked, count_cells
from uvcg.harness.suite.downloads import Download, checkpoints_of, downloads
from uvcg.harness.suite.footage import missing_clips
from uvcg.harness.suite.methods import MethodSpec
from uvcg.harness.suite.pace import seconds_per_pixel
from uvcg.harness.suite.parameters import describe_parameters, method_label
from uvcg.harness.suite.published import Published
from uvcg.harness.suite.schema import METHOD_LISTS, Suite
from uvcg.harness.util.errors import IncompatibleError, InputError
from uvcg.harness.util.terms import PAPER_FRAMES, PAPER_SECONDS, PAPER_SIZE, PAPER_STEPS
from uvcg.harness.util.wording import describe_bytes, describe_duration, plain

_PAPER_SECONDS_PER_PIXEL = PAPER_SECONDS / (PAPER_FRAMES * PAPER_STEPS * PAPER_SIZE**2)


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
    evaluations = pixels = 0
    for clip in suite.chosen_clips:
        frames, area = extent(suite, clip)
        for label, protector in protectors:
            left = sum((label, clip.label, frames, area, *run) not in published for run in runs)
            evaluations += (planned := left * protector.planned_evaluations(frames))
            pixels += planned * area
    if not pixels:
        return {"protecting": f"{evaluations:,} gradient evaluations are planned"}
    machine = hardware()
    estimate = (
        f"protecting is projected to take {describe_duration(pixels * seconds_per_pixel())} here "
        f"({machine.name}, {machine.dtype}), or "
        f"{describe_duration(pixels * _PAPER_SECONDS_PER_PIXEL)} at the paper's pace (RTX A6000). "
        "That counts each evaluation as one of Stable Diffusion's encoder, and leaves out editing."
    )
    if suite.budget:
        estimate += " Without a GPU, only a few steps of one frame are run."
    return {"protecting": f"at most {evaluations:,} gradient evaluations", "estimate": estimate}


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
