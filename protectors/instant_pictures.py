"""The pictures that `uvcg-instant` is trained on: collages of photographs that may be reused."""

from functools import cache

import av
import numpy as np
import torch
from skimage import color, data
from torch import Tensor
from torch.nn import functional

from uvcg.harness.suite.locations import bundled_footage
from uvcg.harness.util.frames import to_frames
from uvcg.protectors.erasure import resize

# scikit-image ships these, and documents each as CC0 or in the public domain.
_STILLS = ("astronaut", "brick", "camera", "chelsea", "coffee", "grass", "gravel", "rocket")
_FRAMES_APART = 48
_MOST_LAYERS = 4


def collage(side: int, random: np.random.Generator) -> Tensor:
    """A picture (1, 3, side, side) of a few crops with ragged outlines.

    So few photographs lack the variety and the contrast of real scenes, which this makes up for.
    """
    picture = _crop(side, random)
    for _ in range(random.integers(_MOST_LAYERS)):
        knots = random.integers(2, 6, size=2)
        field = torch.from_numpy(random.standard_normal((1, 1, *knots), np.float32))
        outline = 30 * functional.interpolate(field, side, mode="bicubic")
        picture = picture.lerp(_crop(side, random), outline.sigmoid())
    return picture


def _crop(side: int, random: np.random.Generator) -> Tensor:
    photograph = _photographs()[random.integers(len(_photographs()))]
    height, width = photograph.shape[2:]
    # The smallest cuts are enlarged, and so are as smooth as HD footage is from pixel to pixel.
    cut = round(min(height, width) * random.uniform(0.08, 1))
    top, left = random.integers(height - cut + 1), random.integers(width - cut + 1)
    crop = resize(photograph[..., top : top + cut, left : left + cut], (side, side))
    if random.random() < 0.5:
        crop = crop.flip(3)
    if random.random() < 0.5:
        crop = crop[:, random.permutation(3).tolist()]
    crop = crop.lerp(crop.mean(1, keepdim=True), random.uniform(-0.3, 0.6))
    crop = crop.mean().lerp(crop, random.uniform(0.8, 1.6))
    gamma = np.exp(random.normal(0, 0.35) + random.normal(0, 0.2, (1, 3, 1, 1)))
    return crop.clamp(0, 1) ** torch.from_numpy(gamma).float()


@cache
def _photographs() -> list[Tensor]:
    images = [getattr(data, name)() for name in _STILLS]
    for path in bundled_footage():
        with av.open(path) as container:
            frames = list(container.decode(video=0))[::_FRAMES_APART]
            images += [frame.to_ndarray(format="rgb24") for frame in frames]
    return [to_frames((color.gray2rgb(one) if one.ndim == 2 else one)[None]) for one in images]
