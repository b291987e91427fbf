"""Intervals and paired tests. The unit is always the clip: its frames are not independent."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

ALPHA = 0.05
MOST_FLIPS = 4096
"""Every pattern of signs is tried up to 12 clips, and a fixed sample of this many beyond."""
MIN_CLIPS = 6
"""With five clips, even winning on all of them happens by chance once in 16 comparisons."""


@np.errstate(invalid="ignore")  # A PSNR may be infinite, and then has no interval.
def summarise(values: DataFrame) -> DataFrame:
    """Return each row's clips, mean, and the ends of Student's 95% interval where it has one."""
    clips, mean = values.count(axis=1), values.mean(axis=1)
    margin = values.sem(axis=1).where(clips >= MIN_CLIPS)
    if margin.count():
        from scipy.special import stdtrit  # Slow to import, and small runs never get here.

        margin *= stdtrit(clips - 1, 1 - ALPHA / 2)
    return DataFrame({"mean": mean, "low": mean - margin, "high": mean + margin, "clips": clips})


def paired_differences(gains: DataFrame) -> DataFrame:
    """Judge comparisons, each given as a row of gains by clip.

    The first level of the index names the family of comparisons for which each p is corrected.
    A difference is real only if both the test and the interval say so.
    """
    found = summarise(gains).assign(wins=gains.gt(0).sum(axis=1), losses=gains.lt(0).sum(axis=1))
    p_values, table = np.ones(len(gains)), gains.to_numpy(float)
    for rows in gains.groupby(level=0).indices.values():
        family = table[rows][:, ~np.isnan(table[rows]).all(axis=0)]
        p_values[rows] = _p_values(np.where(np.isnan(family), 0, family))
    is_unclear = (p_values >= ALPHA) | (found["low"] * found["high"] <= 0)
    lead = found["mean"].where(found["low"].notna(), found["wins"] - found["losses"])
    conclusions = np.select(
        [found["clips"] < MIN_CLIPS, is_unclear, lead > 0],
        ["too few clips", "cannot be separated", "stronger"],
        "weaker",
    )
    return found.assign(p_value=p_values, conclusion=conclusions)


def _p_values(gains: NDArray[np.float64]) -> NDArray[np.float64]:
    """Run two-sided sign-flip tests on (comparisons, clips), with Westfall and Young's correction.

    If two protectors were alike, each clip's gain could as well have been a loss. A comparison
    counts as real when flipping signs seldom gives so clear a result to it or to any less clear
    one. Unlike Bonferroni's correction, this leaves six clips able to show something.
    """
    clips = gains.shape[1]
    if 2**clips <= MOST_FLIPS:
        signs = np.array(list(product([1.0, -1.0], repeat=clips)))
    else:
        draws = np.random.default_rng(0).choice([1.0, -1.0], (MOST_FLIPS - 1, clips))
        signs = np.vstack([np.ones(clips), draws])  # The first row flips nothing.
    # Against an infinite PSNR, only the direction of a gain means anything.
    gains = np.where(np.isfinite(gains).all(axis=1, keepdims=True), gains, np.sign(gains))
    # A sum over its norm orders sign patterns as Student's t does.
    norms = np.linalg.norm(gains, axis=1, keepdims=True)
    flipped = np.abs(gains / np.where(norms > 0, norms, 1) @ signs.T)
    weakest_first = np.argsort(flipped[:, 0], kind="stable")
    flipped = flipped[weakest_first]
    shares = (np.maximum.accumulate(flipped) >= flipped[:, :1] - 1e-9).mean(axis=1)
    p_values = np.empty(len(gains))
    p_values[weakest_first[::-1]] = np.maximum.accumulate(shares[::-1])
    return p_values
