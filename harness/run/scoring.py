"""Streaming clips through a metric, a few frames at a time."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch

from uvcg.harness.contracts import Metric, Sample
from uvcg.harness.models.device import device
from uvcg.harness.run.seeding import seeded
from uvcg.harness.util.errors import ContractError, refusing_exit
from uvcg.harness.util.frames import Pixels, to_frames
from uvcg.harness.util.wording import describe_shape

# One frame of 720p, four of 512×512, or a whole small clip.
_PART_PIXELS = 2**20


@refusing_exit()
def score(
    metric: Metric,
    reference: Iterable[Pixels],
    other: Iterable[Pixels],
    target: Iterable[Pixels] | None = None,
    prompt: str | None = None,
    victim: str | None = None,
) -> float:
    """Score `other` against `reference`. Each clip is read once, as 8-bit frames (H, W, 3).

    Args:
        target: Frame for frame with the clips. It may go on for longer.
        victim: The model whose encoder a latent metric uses.

    Raises:
        IncompatibleError: where the metric is undefined on these clips.
    """
    aims = None if target is None else iter(target)

    def samples() -> Iterator[Sample]:
        for first, second in zip(_parts(reference), _parts(other), strict=True):
            if first.shape != second.shape:
                shapes = describe_shape(first.shape), describe_shape(second.shape)
                raise ContractError("{} cannot be compared with {}".format(*shapes))
            clips = [first, second, *([np.stack(list(islice(aims, len(first))))] if aims else [])]
            before, after, *aim = (to_frames(clip).to(device()) for clip in clips)
            yield Sample(before, after, aim[0] if aim else None, prompt, victim)

    metric.load()
    with seeded("score"), torch.no_grad():
        value = float(metric.score_parts(samples()))
    if math.isnan(value):
        raise ContractError(f"{type(metric).__name__} gave NaN")
    return value


def _parts(clip: Iterable[Pixels]) -> Iterator[Pixels]:
    frames = iter(clip)
    for first in frames:
        more = max(0, _PART_PIXELS // (first.shape[0] * first.shape[1]) - 1)
        yield np.stack([first, *islice(frames, more)])
