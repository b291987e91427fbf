"""How fast this machine is at each part of the work, timed by rehearsing a little of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from time import perf_counter, process_time

import numpy as np
import torch

from uvcg.harness import registry
from uvcg.harness.contracts import Protector
from uvcg.harness.media.write import trial_writer
from uvcg.harness.models.device import device
from uvcg.harness.models.encoder import load_encoder
from uvcg.harness.protect.measure import erasure_metric
from uvcg.harness.protect.task import Task
from uvcg.harness.protect.view import enlarge_protection, shrink
from uvcg.harness.run.protection import ProtectorRun, protected_windows, warm_up
from uvcg.harness.run.stages import score
from uvcg.harness.util.frames import Pixels

_FIRST_SIDE = 96
_REHEARSED_STEPS = 5
"""Enough to average over steps that each work at a scale of their own."""
_MOST_FRAMES = 16
_REHEARSED_SHARE = 0.06
"""Of the work itself, the share that a rehearsal may take."""
_LONGEST_REHEARSAL_SECONDS = 30


@dataclass(frozen=True)
class MediaPace:
    """Seconds for each pixel of the output."""

    reading: float
    writing: float
    coding: float
    """Writing on one thread, as the simulated upload does."""


@dataclass(frozen=True)
class ProtectorPace:
    """Seconds for each pixel that the protector is given."""

    frame: float
    step: float

    def seconds(self, task: Task, protector: Protector) -> float:
        """The time that the task's frames would take a protector of this pace."""
        count = task.shape[0]
        return math.prod(task.view_size) * (
            self.frame * count + self.step * _steps(protector, count)
        )


def time_media(task: Task) -> MediaPace:
    """Read and write the first frames, with noise in place of the protection."""
    count, height, width = task.shape
    rehearsed = min(count, _MOST_FRAMES, max(2, round(count * _REHEARSED_SHARE)))
    epsilon, random = task.request.epsilon, np.random.default_rng(0)
    noise = random.integers(-epsilon, epsilon + 1, (*task.view_size, 3), np.int16)
    readings, start, start_of_work = [], perf_counter(), process_time()
    with trial_writer(task.output, task.clip) as writer:
        asked = perf_counter()
        for frame in islice(task.frames(), rehearsed):
            view = shrink(frame, task.edit_size)
            readings.append(perf_counter() - asked)
            noisy = (view + noise).clip(0, 255).astype(np.uint8)
            writer.write(enlarge_protection(frame, view, noisy, epsilon))
            asked = perf_counter()
    writing = (perf_counter() - start - sum(readings)) / rehearsed
    coding = max(writing, (process_time() - start_of_work - sum(readings)) / rehearsed)
    # The first frame also pays for opening the file.
    reading = float(np.mean(readings[1:] or readings))
    return MediaPace(*(seconds / (height * width) for seconds in (reading, writing, coding)))


def time_judge(model: str) -> float:
    """The seconds that measuring takes for each pixel that it encodes."""
    metric, random = registry.create("metric", erasure_metric()), np.random.default_rng()
    for side in (_FIRST_SIDE // 3, _FIRST_SIDE):  # The first loads the model.
        first, second = random.integers(0, 256, (2, 1, side, side, 3), np.uint8)
        start = perf_counter()
        score(metric, first, second, victim=model)
    return (perf_counter() - start) / (2 * _FIRST_SIDE**2)


class Rehearsal:
    """Times a protector on the middle of a task's first frame."""

    def __init__(self, task: Task, protector: Protector) -> None:
        self._task, self._view = task, shrink(next(task.frames()), task.edit_size)
        self._protector = protector
        if isinstance(steps := getattr(protector, "steps", None), int):
            self._protector = protector.model_copy(update={"steps": min(steps, _REHEARSED_STEPS)})
        self._pixels, self._seconds = 0, math.inf

    def first_pace(self) -> ProtectorPace | None:
        """From a small crop, on a CPU. None for a protector that cannot be tried briefly."""
        run = self._run(_FIRST_SIDE**2 if device().type == "cpu" else _area([self._view]))
        warm_up(run)
        if not hasattr(self._protector, "steps") and self._protector.planned_evaluations(1):
            return None
        return self._time(run)

    def better_pace(self, first: ProtectorPace, work_seconds: float) -> ProtectorPace:
        """From as many pixels as work of that length is worth rehearsing."""
        allowed = min(_REHEARSED_SHARE * work_seconds, _LONGEST_REHEARSAL_SECONDS)
        pixels, choice = self._pixels * allowed / self._seconds, self._task.protector
        if first.step and choice.model and choice.encoder and pixels < _area([self._view]):
            slowing = _slowing(choice.model, min(_area([self._view]), allowed / first.step))
            return ProtectorPace(first.frame * slowing, first.step * slowing)
        run = self._run(pixels)
        return (_area(list(run.frames())) > 2 * self._pixels and self._time(run)) or first

    def _run(self, pixels: float) -> ProtectorRun:
        height, width, _ = self._view.shape
        scale = min(1, math.sqrt(pixels / (height * width)))
        top, left = (int(side * (1 - scale) / 2) for side in (height, width))
        crop = self._view[top : height - top, left : width - left]
        count = int(np.clip(pixels // (height * width), 1, min(self._task.shape[0], _MOST_FRAMES)))
        frames, request = [crop] * count, self._task.request
        target = [255 - crop] if self._protector.needs_target else None
        name, protector = self._task.clip.name, self._protector
        return ProtectorRun(protector, name, count, lambda: frames, target, request.epsilon, 0)

    def _time(self, run: ProtectorRun) -> ProtectorPace | None:
        start = perf_counter()
        try:
            *_, (_, cost) = protected_windows(run, None)
        except Exception:
            # A protector may need the whole clip. A real fault will show in the real run.
            return None
        self._pixels, self._seconds = _area(list(run.frames())), perf_counter() - start
        steps = _steps(run.protector, run.length)
        stepping = self._seconds if steps else 0
        if cost.step_seconds and cost.gradient_evaluations:
            stepping = min(stepping, cost.step_seconds * cost.gradient_evaluations)
        step = stepping * run.length / max(1, steps)
        return ProtectorPace((self._seconds - stepping) / self._pixels, step / self._pixels)


def _slowing(model: str, pixels: float) -> float:
    """How much longer each pixel of a gradient takes in a frame this large than in a small crop.

    A CPU takes up to twice as long, once the activations have outgrown its caches.
    """
    if pixels <= 2 * _FIRST_SIDE**2:
        return 1

    def seconds_a_pixel(side: int) -> float:
        frame, start = torch.full((1, 3, side, side), 0.5, device=device()), perf_counter()
        load_encoder(model).gradient_of(frame, lambda latents, _: latents.square().sum())
        return (perf_counter() - start) / side**2

    return seconds_a_pixel(math.isqrt(int(pixels))) / seconds_a_pixel(_FIRST_SIDE)


def _steps(protector: Protector, frames: int) -> int:
    """The steps for that many frames, in all."""
    steps = getattr(protector, "steps", 0)
    return protector.planned_evaluations(frames) or frames * (
        steps if isinstance(steps, int) else 0
    )


def _area(frames: Sequence[Pixels]) -> int:
    return sum(frame.size for frame in frames) // 3
