"""`uvcg protect` from start to end: check, fit the steps to the time, write, and measure."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice, repeat
from pathlib import Path
from time import perf_counter
from typing import Any, Literal, TextIO

import numpy as np
from rich.console import Console

from uvcg.harness.contracts import Protector
from uvcg.harness.media.write import MOVIE_KINDS, check_output, output_kind, remove_partial
from uvcg.harness.models.device import describe_device, require_usable_gpu
from uvcg.harness.models.resident import release_models
from uvcg.harness.protect.inputs import Inputs, many_inputs, one_input
from uvcg.harness.protect.job import (
    METHODS,
    TRIAL_FRAMES,
    Job,
    Request,
    Tell,
    bytes_in,
    protect_views,
    view_shape,
)
from uvcg.harness.protect.measure import Findings, edit, measure, preview
from uvcg.harness.run.isolation import call_isolated, can_isolate, notify, sent_by_value
from uvcg.harness.run.protection import protected_windows, warm_up
from uvcg.harness.store.records import Cost
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.progress import ProgressBar, clock
from uvcg.harness.util.wording import counted, plain

Mode = Literal["write", "dry-run", "preview"]

_MOST_STEPS = 32
"""Past this, further steps gain too little to be worth the wait."""
_PLANNED_SHARE = 0.85
"""The share of the time limit that is planned. The rest is for the estimate's error."""
_MEASURING_SHARE = 0.15
"""The share of the time limit for measuring a batch. One output is measured in any case."""
_TRIAL_STEPS = 3
"""One would mislead, since a robust protector takes each step at a scale of its own."""


@dataclass(frozen=True, kw_only=True)
class Delivery(Findings):
    """A protected file. A control has no findings, nor has most of a large batch."""

    output: Path
    protector: str
    target: str | None
    frames: int
    epsilon: int
    cost: Cost
    growth: float
    """The output's size over the input's."""
    model: str | None
    """The editor's model that measures it. None for a control, which is not called protection."""


@dataclass(frozen=True)
class BatchResult:
    """What a command planned and delivered, and why any file of a batch was not protected."""

    failed: dict[Path, str]
    estimated_seconds: float = 0
    planned: Sequence[Mapping[str, object]] = ()
    deliveries: Sequence[Delivery] = ()
    previewed: Findings | None = None
    is_short_of_time: bool = False
    """Whether a longer `time` would have bought more steps."""


def protect(
    source: str | Path, output: str | Path, protector: str | Protector | None = None, **options: Any
) -> Delivery:
    """Protect a clip, write it, read it back and measure the protection that is left.

    Args:
        source: A video, an image or a folder of numbered images.
        output: `.mkv`, `.png` and folders are lossless; `.mp4`, `.mov` and `.jpg` open anywhere.
        protector: By default, the strongest protection that fits in `time`.
        **options: `strength`, `time`, `epsilon`, `parameters` and the other fields of `Request`.
    """
    request = Request(protector=protector, **options)
    return run_batch(one_input(source, output), request).deliveries[0]


def protect_many(
    sources: str | Path | Sequence[str | Path],
    folder: str | Path,
    protector: str | Protector | None = None,
    **options: Any,
) -> list[Delivery]:
    """Protect photos, videos and folders of them into `folder`, under their own names.

    It takes the options of `protect`, and `time` is for all of them together. If some files are
    bad, it protects the rest and then raises `InputError`.
    """
    listed = [sources] if isinstance(sources, str | Path) else sources
    result = run_batch(many_inputs(listed, folder), Request(protector=protector, **options))
    if result.failed:
        raise InputError("; ".join(result.failed.values()))
    return list(result.deliveries)


def run_batch(
    inputs: Inputs, request: Request, mode: Mode = "write", file: TextIO | None = None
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

    work = partial(_carry_out, inputs, request, mode, perf_counter())
    objects = [request.protector] if isinstance(request.protector, Protector) else []
    with ExitStack() as cleanup, ExitStack() as bars, sent_by_value(objects):
        return call_isolated(partial(work, notify), show) if can_isolate() else work(show)


def _carry_out(
    inputs: Inputs, request: Request, mode: Mode, start: float, tell: Tell
) -> BatchResult:
    choose = cache(request.choose_protector)
    jobs: list[Job] = [
        job
        for clip, out in inputs.pairs[: 1 if mode == "preview" else None]
        if (job := inputs.attempt(clip, Job, request, clip, out, choose(output_kind(out), 0)))
    ]
    require_usable_gpu()
    if mode == "preview":
        findings = preview(jobs[0]) if jobs else Findings()
        return BatchResult(inputs.failed, planned=[vars(findings)], previewed=findings)
    for job in (pending := [job for job in jobs if not job.is_finished]):
        for kept in filter(None, (job.clip.path, request.target)):
            check_output(job.output, Path(kept), request.overwrite, job.count)
        if job.kind in MOVIE_KINDS:  # Tiny frames show whether it holds the timing and sound.
            tiny = repeat(np.zeros((16, 16, 3), np.uint8), job.count)
            inputs.attempt(job.clip, job.write_trial, tiny, tell)

    if len(pending) < len(jobs):
        tell(f"An earlier run has finished {counted(len(jobs) - len(pending), 'output')}.")
    steps, measured, seconds = _fit_to_time(inputs, jobs, start, tell)
    for path in inputs.passed_over:
        tell(f"Passed over {path}: it is not one of the folder's pictures or videos.")
    planned = []
    for job in pending:
        job.protector = choose(job.kind, steps)
        planned.append({"output": job.output, "protector": str(job.protector), "frames": job.count})
        for line in job.in_words():
            tell(line)
    excess = f", which is more than {clock(request.time)}" if seconds > request.time else ""
    tell(f"This will take about {clock(seconds)} in all{excess}.")
    if mode == "dry-run":
        return BatchResult(inputs.failed, seconds, planned)

    for job in pending:
        inputs.attempt(job.clip, job.write, tell)
    done = [job for job in jobs if job.clip.path not in inputs.failed]
    sample = {number * len(done) // measured for number in range(measured)}
    deliveries = [_deliver(job, index in sample, tell) for index, job in enumerate(done)]
    # After a failure the notes stay, so that a repeat protects only what is missing.
    for job in [] if inputs.failed else jobs:
        job.notes.discard()
    is_short = request.leaves_steps_open and steps < _MOST_STEPS
    return BatchResult(inputs.failed, seconds, deliveries=deliveries, is_short_of_time=is_short)


def _fit_to_time(
    inputs: Inputs, jobs: list[Job], start: float, tell: Tell
) -> tuple[int, int, float]:
    """The steps to take if they are open, the outputs to measure, and the seconds for it all."""
    pending = sorted((job for job in jobs if not job.is_finished), key=lambda job: job.size)
    # The longest clip stands for all of them, or else a photo of middling size.
    ranked = sorted(pending[len(pending) // 2 :] + pending, key=lambda job: -job.count)
    readable = (job for job in ranked if inputs.attempt(job.clip, lambda j: len(j.trial_view), job))
    if not (typical := next(readable, None)):
        return 0, 1, perf_counter() - start
    tell(f"Timing this machine: {describe_device()}.")
    request, seconds, measured, steps = typical.request, 0.0, 1, 0
    if not typical.is_control:
        seconds = _time_measuring(typical)
        measured = int(np.clip(_MEASURING_SHARE * request.time / seconds, 1, len(jobs)))
    seconds = seconds * measured + _time_pass(typical, tell) * sum(job.count for job in pending)
    pixels = sum(math.prod(job.view_size) * job.frames_left for job in pending)
    if request.leaves_steps_open:
        step = _time_step(typical, _MOST_STEPS) * pixels
        spare = _PLANNED_SHARE * request.time - (perf_counter() - start) - seconds
        chosen = [job.earlier["steps"] for job in jobs if job.is_begun]
        steps = chosen[0] if chosen else int(np.clip(spare // step, 0, _MOST_STEPS))
        seconds += steps * step
    elif not typical.is_single_pass:
        try:
            own = dict(typical.protector.method)["steps"]
            seconds += own * _time_step(typical, own) * pixels
        except Exception:  # It has no steps, or needs a longer clip. A real fault will recur.
            tell("The protector could not be timed in advance, so its time comes on top.")
    return steps, measured, seconds + perf_counter() - start


def _deliver(job: Job, is_sampled: bool, tell: Tell) -> Delivery:
    findings = Findings()
    if is_sampled and not job.is_control:
        tell(f"Measuring {job.output} with a small editor.")
        findings = measure(job)
    return Delivery(
        **vars(findings),
        output=Path(job.output),
        protector=job.notes.values["protector"],
        target=job.target.name if job.target else None,
        frames=job.count,
        epsilon=job.request.budget,
        cost=Cost.model_validate(job.notes.values["cost"]),
        growth=bytes_in(job.path) / bytes_in(job.clip.path),
        model=None if job.is_control else METHODS["editor"].get("model", ""),
    )


def _time_measuring(job: Job) -> float:
    """The seconds for measuring one output, nearly all of which go on its edits."""
    edit(job.trial_view[:32, :32])  # This loads the model.
    start, pixels = perf_counter(), math.prod(view_shape(job.size, job.request.edit_size))
    edit(job.trial_view)
    seconds = (perf_counter() - start) * pixels / job.trial_view[..., 0].size
    release_models()  # The editor's weights are no part of the protector's memory.
    return seconds * (6 if job.request.with_patterns else 4)


def _time_pass(job: Job, tell: Tell) -> float:
    """The seconds for each frame to be read, protected unless that takes steps, and written."""
    count = min(job.count, TRIAL_FRAMES)
    run = job.run(lambda: islice(job.frames(), count), count)
    frames = run.frames()
    if job.is_single_pass:
        warm_up(run)
        frames = (frame for frame, _ in protect_views(run, job.edit_size))
    start = perf_counter()
    job.write_trial(frames, tell)
    return (perf_counter() - start) / count


def _time_step(job: Job, most_steps: int) -> float:
    """The seconds for each pixel of a view to take one step."""
    steps = min(most_steps, _TRIAL_STEPS)
    protector = job.protector.method.model_copy(update={"steps": steps})
    warm_up(run := replace(job.run(lambda: [job.trial_view], 1), protector=protector))
    ((_, cost),) = protected_windows(run, None)
    return cost.protect_seconds / steps / job.trial_view[..., 0].size
