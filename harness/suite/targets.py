"""Choosing a clip's target video, by the two strategies of the paper's section 3.3.

The paper chooses by eye. These measures need no model, so a plan can be made without weights.
"""

from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels

Strategy = Literal["same-category", "simple"]


def choose_target(
    name: str, previews: Mapping[str, Pixels], strategy: Strategy, peers: Collection[str] = ()
) -> str:
    """The name of the best target for a clip. Never the clip itself, even under another name.

    - same-category: the nearest in layout among its peers, or among all if it has none.
    - simple: the one whose subject stands out most against the least clutter.

    Args:
        previews: A few small frames of the clip and of each possible target, by name.
        peers: The names of those in the clip's category.
    """
    own = previews[name]
    others = [other for other in sorted(previews) if not np.array_equal(previews[other][0], own[0])]
    if not others:
        raise InputError(
            f'target = "auto" has no other clip to choose for {name}: add one to the suite, '
            "or name a target"
        )
    if strategy == "simple":
        return max(others, key=lambda other: simplicity(previews[other]))
    alike = [other for other in others if other in peers]
    return min(alike or others, key=lambda other: layout_distance(own, previews[other]))


def layout_distance(first: Pixels, second: Pixels) -> float:
    """The mean squared difference between two clips' average 8×8 thumbnails.

    The paper wants targets that are close in latent space, and a latent is to a large degree a
    thumbnail: its channels follow local colour.
    """
    layouts = [_thumbnails(pixels, 8).mean(axis=0) for pixels in (first, second)]
    return float(np.square(layouts[0] - layouts[1]).mean())


def simplicity(pixels: Pixels) -> float:
    """How far the centre's colours lie from any on the border, over the clip's clutter.

    The border stands for the background, and clutter is its spread of colours plus the frame's
    fine detail. A blank clip scores 0, as it has no subject.
    """
    coarse = _thumbnails(pixels, 16)
    centre = coarse[:, 4:12, 4:12].reshape(len(coarse), -1, 1, 3)
    border = np.concatenate([coarse[:, 0], coarse[:, -1], coarse[:, :, 0], coarse[:, :, -1]], 1)
    prominence = np.linalg.norm(centre - border[:, None], axis=-1).min(axis=-1).mean()
    fine = _thumbnails(pixels, 64)
    detail = sum(np.abs(np.diff(fine, axis=axis)).mean() for axis in (1, 2))
    spread = np.linalg.norm(border.std(axis=1), axis=-1).mean()
    return float(prominence / (1 + spread + detail))


def _thumbnails(pixels: Pixels, side: int) -> NDArray[np.float64]:
    shrunk = [Image.fromarray(frame).resize((side, side), Image.Resampling.BOX) for frame in pixels]
    return np.array(shrunk, dtype=np.float64)
