"""What the metrics on image embeddings share."""

from collections.abc import Callable, Iterable
from itertools import chain, pairwise
from statistics import fmean

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import to_pixels

_BATCH_FRAMES = 16


def embed_frames(frames: Tensor, embed: Callable[[list[Image.Image]], Tensor]) -> Tensor:
    """Unit embeddings (T, D), with no gradient.

    The frames go through 8-bit images, so that each model's own preprocessing applies unchanged.
    """
    batches = [
        embed([Image.fromarray(pixels) for pixels in to_pixels(batch)])
        for batch in frames.split(_BATCH_FRAMES)
    ]
    return functional.normalize(torch.cat(batches), dim=1)


def consecutive_cosine(parts: Iterable[Tensor]) -> float:
    """The mean cosine between each unit embedding and the next. They arrive in parts (T, D)."""
    cosines = [(first @ second).item() for first, second in pairwise(chain.from_iterable(parts))]
    if not cosines:
        raise InputError("consistency is measured between frames: give a clip of two or more")
    return fmean(cosines)
