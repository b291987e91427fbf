"""Measuring the protection in a written file, beside what the best plain pattern would give."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from statistics import fmean
from typing import Literal, get_args, get_origin

import numpy as np

from uvcg.harness import registry
from uvcg.harness.contracts import Protector
from uvcg.harness.media.clip import open_clip
from uvcg.harness.media.codec import recompress_jpeg, transcode
from uvcg.harness.media.write import (
    DEFAULT_CRF,
    H264_KINDS,
    JPEG_QUALITY,
    JPEG_SUBSAMPLING,
    STILL_KINDS,
    output_kind,
)
from uvcg.harness.protect.sampling import Sampling, mosaic
from uvcg.harness.protect.task import Task
from uvcg.harness.protect.view import enlarge_protection, resize, shrink, view_shape
from uvcg.harness.run.protection import ProtectorRun, protected_windows
from uvcg.harness.run.stages import score
from uvcg.harness.util.errors import IncompatibleError
from uvcg.harness.util.frames import Pixels

UPLOAD_SCALE, UPLOAD_CRF, UPLOAD_QUALITY = 0.75, 23, 75
TRIAL_SIDE = 64
"""The patterns are compared on a mosaic of this side, and only the best are measured in full."""
# Below this, an erasure is not called protection, and a lead over a pattern is not called one.
_NEGLIGIBLE, _NEGLIGIBLE_LEAD = 0.1, 0.02


@dataclass(frozen=True)
class Remaining:
    """The share of the content that is erased, as a mean over the frames measured."""

    metric: str
    in_file: float
    after_upload: float
    pattern_in_file: float
    """What the best plain pattern gives on the same frames, stored in the same way."""
    pattern_after_upload: float
    frames_measured: int
    area_measured: float
    """The share of each of those frames."""
    upload: str
    """The simulated upload, in words."""

    def in_words(self, name: str, frames: int) -> list[str]:
        """For a file of that name and length."""
        lines = [
            f"In {name}, {self._verdict(self.in_file, self.pattern_in_file)}",
            f"After a simulated upload ({self.upload}), "
            f"{self._verdict(self.after_upload, self.pattern_after_upload)}",
        ]
        if self.frames_measured < frames or self.area_measured < 1:
            patches = (
                f"patches that cover {self.area_measured:.0%} of " if self.area_measured < 1 else ""
            )
            which = (
                f"{self.frames_measured:,} of {frames:,} frames" if frames > 1 else "the picture"
            )
            lines.append(
                f"These are rough figures, from a sample to fit the time: {patches}{which}."
            )
        return lines

    def _verdict(self, erased: float, pattern: float) -> str:
        figures = f"{self.metric} is {erased:.2f}, where the best plain pattern gives {pattern:.2f}"
        if erased < _NEGLIGIBLE:
            return f"{figures}: little or no protection is left."
        if erased < pattern + _NEGLIGIBLE_LEAD:
            return f"{figures}: this protection is weak, and no better than a pattern."
        return f"{figures}."


def erasure_metric() -> str:
    """The name of the metric that protection is measured by."""
    return registry.with_role("metric", "erasure")


def patterns() -> list[Protector]:
    """The pattern control, with each choice that its parameters offer."""
    name = registry.with_role("protector", "pattern")
    choices = {
        key: get_args(field.annotation)
        for key, field in registry.find("protector", name).model_fields.items()
        if get_origin(field.annotation) is Literal
    }
    settings = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    return [registry.create("protector", name, parameters) for parameters in settings]


def measure(
    task: Task, sampling: Sampling, originals: Sequence[Pixels], on_excerpt: Callable[[], None]
) -> Remaining | None:
    """Read the task's output back and score it. None if its frames have no content to erase.

    Args:
        originals: The source's frames in `sampling.excerpts`, one after another.
    """
    (_, height, width), edit_size = task.shape, task.request.edit_size
    delivered = (
        frame[:height, :width]  # H.264 may have needed one more row or column.
        for frame in open_clip(task.output).pick(sampling.indices)
    )
    sources, rows = iter(originals), []
    best: tuple[Protector, Protector] | None = None
    for number, excerpt in enumerate(sampling.excerpts):
        clean, protected = (np.stack(list(islice(f, len(excerpt)))) for f in (sources, delivered))
        scene = _Scene(task, clean, edit_size, sampling.scored(number), sampling.side, number)
        with suppress(IncompatibleError):
            best = best or scene.miniature().best_patterns()
            plain = scene.with_pattern(best[0])
            shared = plain if best[0] is best[1] else scene.with_pattern(best[1])
            rows.append(
                (
                    scene.erased(protected),
                    scene.erased_after_upload(protected),
                    scene.erased(plain),
                    scene.erased_after_upload(shared),
                )
            )
        on_excerpt()
    if not rows:
        return None
    in_file, after_upload, pattern_in_file, pattern_after_upload = map(
        fmean, zip(*rows, strict=True)
    )
    is_still = output_kind(task.output) in STILL_KINDS
    codec = f"JPEG at quality {UPLOAD_QUALITY}" if is_still else f"H.264 at CRF {UPLOAD_CRF}"
    view = view_shape(height, width, edit_size)
    return Remaining(
        metric=erasure_metric(),
        in_file=in_file,
        after_upload=after_upload,
        pattern_in_file=pattern_in_file,
        pattern_after_upload=pattern_after_upload,
        frames_measured=len(rows) * len(sampling.scored(0)),
        area_measured=math.prod(min(1, sampling.side / side) for side in view),
        upload=f"resized to {UPLOAD_SCALE:.0%}, {codec}",
    )


class _Scene:
    """Consecutive clean frames, against which protected copies of them are scored."""

    def __init__(
        self, task: Task, clean: Pixels, edit_size: int, scored: range, side: int, seed: int
    ) -> None:
        self._task, self._clean, self._edit_size = task, clean, edit_size
        self._scored, self._side, self._seed = scored, side, seed
        self._kind = output_kind(task.output)
        self._metric = registry.create("metric", erasure_metric())
        self._uploaded_clean = self._uploaded(clean)

    def miniature(self) -> "_Scene":
        """A small mosaic of the scene, at the same scale."""
        height, width = self._clean.shape[1:3]
        view = min(view_shape(height, width, self._edit_size))
        side = round(TRIAL_SIDE * min(height, width) / view)
        clean = np.stack([mosaic(frame, side, 0) for frame in self._clean[: self._scored[0] + 1]])
        return _Scene(self._task, clean, TRIAL_SIDE, self._scored[:1], TRIAL_SIDE, 0)

    def best_patterns(self) -> tuple[Protector, Protector]:
        """The strongest in the file, and the strongest after an upload."""
        tried = [(pattern, self.with_pattern(pattern)) for pattern in patterns()]
        return (
            max(tried, key=lambda pair: self.erased(pair[1]))[0],
            max(tried, key=lambda pair: self.erased_after_upload(pair[1]))[0],
        )

    def with_pattern(self, pattern: Protector) -> Pixels:
        """The frames as the output would hold them, had the pattern been the protector."""
        views = [shrink(frame, self._edit_size) for frame in self._clean]
        epsilon = self._task.request.epsilon
        run = ProtectorRun(pattern, "pattern", len(views), lambda: views, None, epsilon, 0)
        marked = (view for window, _ in protected_windows(run, None) for view in window)
        triples = zip(self._clean, views, marked, strict=True)
        frames = np.stack([enlarge_protection(*triple, epsilon) for triple in triples])
        if self._kind == "jpg":
            return recompress_jpeg(frames[0], JPEG_QUALITY, JPEG_SUBSAMPLING)[None]
        return transcode(frames, "h264", DEFAULT_CRF) if self._kind in H264_KINDS else frames

    def erased(self, protected: Pixels) -> float:
        """The score of the frames as they are."""
        return self._score(self._clean, protected)

    def erased_after_upload(self, protected: Pixels) -> float:
        """The clean frames are uploaded too, so that an upload's own damage earns nothing."""
        return self._score(self._uploaded_clean, self._uploaded(protected))

    def _uploaded(self, frames: Pixels) -> Pixels:
        height, width = (max(1, round(side * UPLOAD_SCALE)) for side in frames.shape[1:3])
        small = np.stack([resize(frame, height, width) for frame in frames])
        if self._kind in STILL_KINDS:
            return recompress_jpeg(small[0], UPLOAD_QUALITY)[None]
        return transcode(small, "h264", UPLOAD_CRF)

    def _score(self, clean: Pixels, protected: Pixels) -> float:
        def seen(frames: Pixels) -> Iterator[Pixels]:
            for index in self._scored:
                yield mosaic(shrink(frames[index], self._edit_size), self._side, self._seed)

        return score(self._metric, seen(clean), seen(protected), victim=self._task.judge)
