"""`uvcg protect` from start to end: check, fit the steps to the time, write, and measure."""

import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any, TextIO

import numpy as np
from rich.console import Console

from uvcg.harness.contracts import Protector
from uvcg.harness.media.write import is_lossless, remove_partial, write_trial
from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.device import describe_device, device, require_usable_gpu
from uvcg.harness.models.resident import release_models
from uvcg.harness.protect.inputs import Inputs, many_inputs, one_input
from uvcg.harness.protect.job import Job, Request, Tell, protect_views, shrink, view_shape
from uvcg.harness.protect.measure import Strength, erased, measure, pattern
from uvcg.harness.run.isolation import call_isolated, can_isolate, notify, sent_by_value
from uvcg.harness.run.protection import ProtectorRun, protected_windows, warm_up
from uvcg.harness.store.cache import lock
from uvcg.harness.store.records import Cost
from uvcg.harness.util.files import digest
from uvcg.harness.util.progress import ProgressBar, clock
from uvcg.harness.util.wording import counted, plain

_MOST_STEPS = 32
"""Past this, further steps gain too little to be worth the wait."""
_PLANNED_SHARE = 0.85
"""The share of the time limit that is planned. The rest is for the estimate's error."""
_MEASURING_SHARE = 0.15
"""The share of the time limit for measuring a batch. One output is measured in any case."""
_ENCODINGS = 6
"""Measuring encodes the clean, the protected and a patterned frame, before and after an upload."""
_TRIAL_FRAMES = 8
_TRIAL_STEPS = 3
"""One would mislead, since a robust protector takes each step at a scale of its own."""
_TRIAL_SIDE = 192
"""A CPU is timed on a corner of the frame: a step on all of it can take half a minute."""


@dataclass(frozen=True)
class Delivery:
    """A protected file, and what is known of it."""

    output: Path
    protector: str
    target: str | None
    frames: int
    epsilon: int
    cost: Cost
    remaining: Strength | None
    """None for a control, for a flat frame, and for the files of a batch that were not measured."""
    model: str | None
    """The model whose encoder measures it. None for a control, which is not called protection."""


@dataclass(frozen=True)
class BatchResult:
    """What a command planned, and what it delivered unless it was a dry run."""

    estimated_seconds: float
    planned: list[dict[str, object]]
    deliveries: list[Delivery]


def protect(
    source: str | Path, output: str | Path, protector: str | Protector | None = None, **options: Any
) -> Delivery:
    """Protect a clip, write it, read it back and measure the protection that is left.

    Args:
        source: A video, an image or a folder of numbered images.
        output: `.mkv`, `.png` and folders are lossless; `.mp4`, `.mov` and `.jpg` open anywhere.
        protector: By default, the strongest protection that fits in `time`.
        **options: `time`, `parameters`, `target`, `frames`, `size`, `epsilon`, `seed`,
            `edit_size`, `overwrite` and `quiet`, as `Request` describes them.
    """
    request = Request(protector=protector, **options)
    return run_batch(one_input(source, output), request).deliveries[0]


def protect_many(
    sources: str | Path | Sequence[str | Path],
    folder: str | Path,
    protector: str | Protector | None = None,
    **options: Any,
) -> list[Delivery]:
    """Protect several photos or videos, or a folder of photos, into `folder` under their own names.

    It takes the options of `protect`, and `time` is for all of them together.
    """
    request = Request(protector=protector, **options)
    listed = [sources] if isinstance(sources, str | Path) else sources
    return run_batch(many_inputs(listed, folder), request).deliveries


def run_batch(
    inputs: Inputs, request: Request, dry_run: bool = False, file: TextIO | None = None
) -> BatchResult:
    """Do the work in a child process, and show its plan and progress in `file` or on stderr."""
    console = Console(
        file=file, stderr=True, quiet=request.quiet, markup=False, highlight=False, soft_wrap=True
    )
    bar: ProgressBar | None = None

    def show(notice: str | tuple[float, str] | Path) -> None:
        nonlocal bar
        if isinstance(notice, Path):
            # The child is killed on Ctrl-C, so it cannot clear up for itself.
            cleanup.callback(remove_partial, notice)
        elif isinstance(notice, str):
            bars.close()
            bar = None
            console.print(plain(notice))
        else:
            bar = bar or bars.enter_context(ProgressBar(console, 1))
            bar.update(*notice)

    work = partial(_carry_out, inputs, request, dry_run, perf_counter())
    objects = [request.protector] if isinstance(request.protector, Protector) else []
    with ExitStack() as cleanup, ExitStack() as bars, sent_by_value(objects):
        # A repeat of the command waits, or it would delete the hidden file that this one writes.
        cleanup.enter_context(lock(digest(dry_run, [Path(o).absolute() for _, o in inputs.pairs])))
        return call_isolated(partial(work, notify), show) if can_isolate() else work(show)


def _carry_out(
    inputs: Inputs, request: Request, dry_run: bool, start: float, tell: Tell
) -> BatchResult:
    choose = cache(request.choose_protector)
    jobs = [Job(request, clip, path, choose(is_lossless(path), 0)) for clip, path in inputs.pairs]
    pending = [job for job in jobs if not job.is_finished]
    for job in pending:
        job.check()

    def set_steps(steps: int) -> None:
        for job in pending:
            job.protector = choose(is_lossless(job.output), steps)

    require_usable_gpu()
    if earlier := next((job.notes for job in jobs if job.notes.hold_work), None):
        finished = counted(len(jobs) - len(pending), "finished output")
        tell(f"This continues an interrupted run, with its steps and {finished}.")
        set_steps(earlier.values["steps"])

    tell(f"Timing this machine: {describe_device()}.")
    measured, seconds = _choose_measured(jobs)
    if pending:
        largest = max(pending, key=lambda job: math.prod(job.shape))
        seconds += _time_pass(largest) * sum(math.prod(job.shape) for job in pending)
        pixels = sum(math.prod(job.view_size) * (job.shape[0] - job.frames_done) for job in pending)
        if request.leaves_steps_open and not earlier:
            step = _time_step(largest, _MOST_STEPS) * pixels
            spare = _PLANNED_SHARE * request.time - (perf_counter() - start) - seconds
            steps = int(np.clip(spare // step, 0, _MOST_STEPS))
            set_steps(steps)
            seconds += steps * step
        elif not largest.is_single_pass:
            try:
                steps = dict(largest.protector.method)["steps"]
                seconds += steps * _time_step(largest, steps) * pixels
            except Exception:  # It has no steps, or needs a longer clip. A real fault will recur.
                tell("The protector could not be timed in advance, so its time comes on top.")
    seconds += perf_counter() - start

    for path in inputs.passed_over:
        tell(f"Passed over {path}: it is not one of the folder's photos or frames.")
    for line in (line for job in pending for line in job.in_words()):
        tell(line)
    excess = f", which is more than {clock(request.time)}" if seconds > request.time else ""
    tell(f"This will take about {clock(seconds)} in all{excess}.")
    planned: list[dict[str, object]] = [
        {"output": job.output, "protector": str(job.protector), "frames": job.shape[0]}
        for job in pending
    ]
    if dry_run:
        return BatchResult(seconds, planned, [])
    for job in pending:
        job.write(tell)
    deliveries = [_deliver(job, job in measured, tell) for job in jobs]
    for job in jobs:
        shutil.rmtree(job.notes.folder, ignore_errors=True)
    return BatchResult(seconds, planned, deliveries)


def _deliver(job: Job, is_measured: bool, tell: Tell) -> Delivery:
    if is_measured:
        tell(f"Measuring {job.output}.")
    return Delivery(
        output=Path(job.output),
        protector=job.notes.values["protector"],
        target=job.target.name if job.target else None,
        frames=job.shape[0],
        epsilon=job.request.epsilon,
        cost=Cost.model_validate(job.notes.values["cost"]),
        remaining=measure(job) if is_measured else None,
        model=job.judge and public_name(job.judge),
    )


def _choose_measured(jobs: Sequence[Job]) -> tuple[set[Job], float]:
    """The jobs to measure, spread evenly through the batch, and the seconds that they will take."""
    if (first := jobs[0]).judge is None:
        return set(), 0
    for side in (32, _TRIAL_SIDE // 2):  # The first round loads the model.
        pair = np.random.default_rng().integers(0, 256, (2, 1, side, side, 3), np.uint8)
        start = perf_counter()
        erased(first, *pair)
    pace = (perf_counter() - start) * _ENCODINGS / (2 * side**2)
    release_models()  # The judge's weights are no part of the protector's memory.
    seconds = [pace * math.prod(view_shape(*j.shape[1:], j.request.edit_size)) for j in jobs]
    count = int(np.clip(_MEASURING_SHARE * first.request.time / max(seconds), 1, len(jobs)))
    chosen = [number * len(jobs) // count for number in range(count)]
    return {jobs[index] for index in chosen}, sum(seconds[index] for index in chosen)


def _time_pass(job: Job) -> float:
    """The seconds for each pixel to be read, protected in one pass and written."""
    trial, count = _trial(job, job.protector.method), min(job.shape[0], _TRIAL_FRAMES)
    quick = trial.protector if job.is_single_pass else pattern({})  # It stands in for a slow one.
    run = replace(trial, protector=quick, length=count, frames=lambda: islice(job.frames(), count))
    start = perf_counter()
    write_trial(job.output, (frame for frame, _ in protect_views(run, job.edit_size)), job.clip)
    return (perf_counter() - start) / (count * math.prod(job.shape[1:]))


def _time_step(job: Job, most_steps: int) -> float:
    """The seconds for each pixel of a view to take one step."""
    steps = min(most_steps, _TRIAL_STEPS)
    trial = _trial(job, job.protector.method.model_copy(update={"steps": steps}))
    ((pixels, cost),) = protected_windows(trial, None)
    return cost.protect_seconds / steps / (pixels.size / 3)


def _trial(job: Job, protector: Protector) -> ProtectorRun:
    """A run on the job's first view, or on a corner of it, with the protector warmed up."""
    view = shrink(next(job.frames()), job.edit_size)
    corner = view[:_TRIAL_SIDE, :_TRIAL_SIDE] if device().type == "cpu" else view
    target = [255 - view] if protector.needs_target else None
    run = ProtectorRun(
        protector, job.clip.name, 1, lambda: [corner], target, job.request.epsilon, 0
    )
    warm_up(run)
    return run
