"""Reading a delivered file back, to measure the protection that is left in it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from uvcg.harness import registry
from uvcg.harness.deliver.view import resize, shrink
from uvcg.harness.frames import Pixels
from uvcg.harness.media.codec import transcode
from uvcg.harness.run.stages import Video, score

UPLOAD_SCALE, UPLOAD_CRF = 0.75, 23
_RUN = 8
"""Frames measured at once, which bounds memory."""
# Below this, a pull or shift is not called protection.
_NEGLIGIBLE = 0.1


@dataclass(frozen=True)
class Remaining:
    """A latent metric's mean over all frames."""

    metric: str
    in_file: float
    after_upload: float

    def in_words(self, name: str) -> list[str]:
        def amount(value: float) -> str:
            if value < _NEGLIGIBLE:
                return f"little or no protection is left ({self.metric} {value:.2f})"
            if self.metric == "latent-pull":
                return f"what an editor sees is pulled {value:.0%} of the way to the decoy video"
            return f"what an editor sees is shifted by {value:.0%} of its own magnitude"

        upload = f"resized to {UPLOAD_SCALE:.0%}, H.264 at CRF {UPLOAD_CRF}"
        return [
            f"In {name}, {amount(self.in_file)}.",
            f"After a simulated upload ({upload}), {amount(self.after_upload)}.",
        ]


def measure_remaining(
    original: Iterable[Pixels],
    delivered: Iterable[Pixels],
    targets: Iterable[Pixels] | None,
    model: str,
    edit_size: int | None,
) -> Remaining:
    """Score the frames as an editor would see them. `targets` go frame for frame with them."""
    name = "latent-shift" if targets is None else "latent-pull"
    metric = registry.create("metric", name)
    pairs, aims = zip(original, delivered, strict=True), iter(targets or ())
    totals, count = np.zeros(2), 0
    while run := list(islice(pairs, _RUN)):
        clean, guarded = zip(*run, strict=True)
        aim = list(islice(aims, len(run)))
        # An upload shifts the clean clip's latents too, and a shift must not be credited with that.
        reference = _upload(clean) if targets is None else _scale_down(clean)
        for column, clips in enumerate([(clean, guarded), (reference, _upload(guarded))]):
            before, after = (Video(np.stack([shrink(f, edit_size) for f in c])) for c in clips)
            size = before.pixels.shape[1:3]
            target = Video(np.stack([resize(frame, *size) for frame in aim])) if aim else None
            totals[column] += len(run) * score(metric, before, after, target, victim=model)
        count += len(run)
    return Remaining(name, *(totals / count).tolist())


def _scale_down(frames: Sequence[Pixels]) -> Pixels:
    height, width = (max(1, round(side * UPLOAD_SCALE)) for side in frames[0].shape[:2])
    return np.stack([resize(frame, height, width) for frame in frames])


def _upload(frames: Sequence[Pixels]) -> Pixels:
    return transcode(_scale_down(frames), "h264", UPLOAD_CRF)
