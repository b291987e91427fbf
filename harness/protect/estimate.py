"""Fitting the work to the time limit: the steps to take, and how much of the result to measure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

from uvcg.harness.media.write import is_lossless, output_kind
from uvcg.harness.models.resident import release_models
from uvcg.harness.protect.defaults import MOST_STEPS
from uvcg.harness.protect.measure import TRIAL_SIDE, UPLOAD_SCALE, patterns
from uvcg.harness.protect.pace import MediaPace, ProtectorPace, Rehearsal, time_judge, time_media
from uvcg.harness.protect.sampling import EXCERPT_FRAMES, Sampling, choose_sample
from uvcg.harness.protect.task import Task
from uvcg.harness.protect.view import view_shape

MEASURING_SHARE = 0.15
"""Of the time limit, the most that measuring takes."""
_MEASURING_SECONDS, _MEASURING_TO_WORK = 15, 0.25
"""Where the user set the steps, the longer of these bounds it too, so a quick job stays quick."""
_CODING_SHARE = 0.4
"""Of the measuring, the most that goes to codecs. The rest is the encoder's."""
_CHECKING_TO_WORK = 0.02
"""A video is first checked for damage if decoding it is no more than this share of the work."""


@dataclass(frozen=True)
class Estimate:
    """One task, with the seconds that each of its phases should take."""

    task: Task
    checking: float
    protecting: float | None
    """None for a protector that could not be timed."""
    writing: float
    """With the reading that it follows."""
    measuring: float = 0
    sampling: Sampling | None = None
    """None if the result is not measured."""

    @property
    def seconds(self) -> float:
        """All the phases together."""
        return self.checking + (self.protecting or 0) + self.writing + self.measuring

    def facts(self) -> dict[str, object]:
        """What is planned, for `--dry-run --json`."""
        task = self.task
        return {"output": task.output, "protector": str(task.protector), "frames": task.shape[0]}


class Estimator:
    """Times the parts of a command's work. Tasks that are alike share one rehearsal."""

    def __init__(self, tasks: Sequence[Task], deadline: float) -> None:
        """`deadline` is the `perf_counter` time that the command should end by."""
        self._tasks, self._request, self._deadline = tasks, tasks[0].request, deadline
        judge = tasks[0].judge
        self._encoding = time_judge(judge) if judge else None
        release_models()  # The judge's weights are no part of the protector's memory.
        alike = {_media_kind(task): task for task in tasks}
        self._media = {kind: time_media(task) for kind, task in alike.items()}
        self._paces: dict[tuple[bool, bool], ProtectorPace | None] = {}

    def most_steps(self) -> int:
        """The default protector's steps for which all the phases end by the deadline."""
        others = sum(each.seconds - (each.protecting or 0) for each in self._around(self._tasks))
        stepping = self.with_steps(1)

        def fitting() -> int:
            def total(steps: int) -> float:
                return sum(self._protecting(task, steps) or math.inf for task in stepping)

            seconds = self._deadline - perf_counter() - others
            return sum(total(steps) <= seconds for steps in range(1, MOST_STEPS + 1))

        rehearsals = self._rehearse(self.with_steps(MOST_STEPS))
        if steps := fitting():
            self._refine(rehearsals, self.with_steps(steps))
        return fitting()

    def with_steps(self, steps: int) -> list[Task]:
        """The tasks, with the default protector taking that many steps."""
        kinds = {not is_lossless(task.output) for task in self._tasks}
        chosen = {kind: self._request.choose_protector(kind, steps) for kind in kinds}
        return [replace(t, protector=chosen[not is_lossless(t.output)]) for t in self._tasks]

    def estimates(self, tasks: Sequence[Task]) -> list[Estimate]:
        """For the tasks that it was made with, or for them `with_steps`."""
        self._refine(self._rehearse(tasks), tasks)
        return self._around(tasks)

    def _rehearse(self, tasks: Sequence[Task]) -> dict[tuple[bool, bool], Rehearsal]:
        rehearsals = {}
        for task in tasks:
            if (kind := _protector_kind(task)) not in self._paces:
                rehearsals[kind] = Rehearsal(task, task.protector.method)
                self._paces[kind] = rehearsals[kind].first_pace()
        return rehearsals

    def _refine(
        self, rehearsals: dict[tuple[bool, bool], Rehearsal], tasks: Sequence[Task]
    ) -> None:
        for kind, rehearsal in rehearsals.items():
            work = sum(self._protecting(t) or 0 for t in tasks if _protector_kind(t) == kind)
            if first := self._paces[kind]:
                self._paces[kind] = rehearsal.better_pace(first, work)

    def _protecting(self, task: Task, steps: int | None = None) -> float | None:
        method, pace = task.protector.method, self._paces.get(_protector_kind(task))
        if steps is not None:
            method = method.model_copy(update={"steps": steps})
        return pace.seconds(task, method) if pace else None

    def _around(self, tasks: Sequence[Task]) -> list[Estimate]:
        """Add the other phases to the protecting."""
        estimates = []
        for task in tasks:
            media, pixels = self._media[_media_kind(task)], math.prod(task.shape)
            protecting, reading = self._protecting(task), media.reading * pixels
            is_unread = task.shape[0] > 1 and not task.clip.was_decoded
            is_checked = is_unread and reading < _CHECKING_TO_WORK * (protecting or 0)
            writing = reading + media.writing * pixels
            estimates.append(Estimate(task, reading * is_checked, protecting, writing))
        if self._encoding is None:
            return estimates
        allowed = MEASURING_SHARE * self._request.time
        work = sum(estimate.seconds for estimate in estimates)
        if not self._request.leaves_steps_open:
            allowed = min(allowed, max(_MEASURING_SECONDS, _MEASURING_TO_WORK * work))
        elif abs(spare := self._deadline - perf_counter() - work) < allowed:
            allowed = spare  # A smaller sample can still keep the command within its limit.
        least = self._measured(estimates[0], 0).measuring
        number = max(1, min(len(estimates), int(allowed / least)))
        for index in (n * len(estimates) // number for n in range(number)):
            estimates[index] = self._measured(estimates[index], allowed / number)
        return estimates

    def _measured(self, estimate: Estimate, seconds: float) -> Estimate:
        """The estimate with the largest sample that `seconds` allow."""
        assert self._encoding is not None
        task, media = estimate.task, self._media[_media_kind(estimate.task)]
        count, height, width = task.shape
        view = view_shape(height, width, self._request.edit_size)
        uploaded = min(1, UPLOAD_SCALE * height / view[0]) ** 2
        # The clean, the protected and the patterned frames, each as stored and as uploaded.
        per_pixel = self._encoding * 3 * (1 + uploaded)
        per_frame = _codec_seconds(media, task)
        trial = min(TRIAL_SIDE**2, math.prod(view)) * (1 + len(patterns())) * per_pixel / 3
        fixed = trial + media.reading * count * height * width
        spare = max(0, seconds - fixed)
        coding = min(_CODING_SHARE * spare, count * per_frame)
        most_excerpts = int(coding / (EXCERPT_FRAMES * per_frame) + 0.5)
        pixels = (spare - coding) / per_pixel
        sampling = choose_sample(task.shape, view, pixels, most_excerpts)
        area = math.prod(min(side, sampling.side) for side in view)
        scored = len(sampling.excerpts) * len(sampling.scored(0))
        measuring = fixed + len(sampling.indices) * per_frame + scored * area * per_pixel
        return replace(estimate, measuring=measuring, sampling=sampling)


def _codec_seconds(media: MediaPace, task: Task) -> float:
    """For each frame measured: two patterns are stored, and three clips uploaded."""
    return media.coding * math.prod(task.shape[1:]) * (2 + 3 * UPLOAD_SCALE**2)


def _media_kind(task: Task) -> object:
    """Photos of one format are alike. Each video is its own kind."""
    source = task.clip.path.suffix.lower() if task.clip.count == 1 else task.clip.path
    return source, output_kind(task.output)


def _protector_kind(task: Task) -> tuple[bool, bool]:
    return is_lossless(task.output), bool(getattr(task.protector.method, "steps", 0))
