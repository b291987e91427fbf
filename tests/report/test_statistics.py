import math

import numpy as np
import pytest
from pandas import DataFrame, concat
from scipy import stats

from uvcg.harness.report.statistics import MIN_CLIPS, paired_differences


def judge_families(families):
    return paired_differences(concat(dict(enumerate(map(DataFrame, families)))))


def judge(*comparisons):
    return list(judge_families([comparisons]).itertuples())


def test_intervals_and_a_single_test_agree_with_scipy():
    gains = np.random.default_rng(1).normal(0.5, 1, 9)
    (found,) = judge(gains)
    expected = stats.ttest_1samp(gains, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)
    exact = stats.permutation_test((gains,), np.mean, permutation_type="samples")
    assert found.p_value == pytest.approx(exact.pvalue)


@pytest.mark.parametrize("clips", [MIN_CLIPS, 14])
def test_many_comparisons_of_equals_seldom_find_any_difference(clips):
    """Uncorrected, ten comparisons would find one in about a third of these runs."""
    runs = np.random.default_rng(2).normal(size=(400, 10, clips))
    is_real = judge_families(runs)["conclusion"] != "cannot be separated"
    assert is_real.groupby(level=0).any().mean() < 0.07


def test_six_clips_can_show_a_clear_lead_despite_the_correction():
    clear, unclear = [0.30, 0.28, 0.33, 0.31, 0.29, 0.27], [0.1, -0.02, 0.05, -0.2, 0.01, 0.3]
    found = judge(unclear, clear, unclear[::-1])
    assert [d.conclusion == "stronger" for d in found] == [False, True, False]
    assert found[1].p_value == 2 / 64


def test_a_marginal_lead_does_not_survive_the_correction():
    marginal = [0.02, 0.3, 0.1, 0.2, 0.05, 0.25]
    assert judge(marginal)[0].conclusion == "stronger"
    assert judge(marginal, [0.1, -0.1] * 3)[0].conclusion == "cannot be separated"


@pytest.mark.parametrize(
    ("gains", "conclusion", "wins", "losses"),
    [
        ([0.3] * 5, "too few clips", 5, 0),
        ([0.1, 0.2, 0.3] * 2, "stronger", 6, 0),
        ([-0.1, -0.2, -0.3] * 5, "weaker", 0, 15),
        ([0.1, -0.1, 0.05] * 2, "cannot be separated", 4, 2),
        ([0.3] * 4 + [0.0] * 2, "cannot be separated", 4, 0),
        ([0.0] * 6, "cannot be separated", 0, 0),
        ([math.inf] * 6, "stronger", 6, 0),
    ],
)
def test_conclusions(gains, conclusion, wins, losses):
    (difference,) = judge(gains)
    assert (difference.conclusion, difference.wins, difference.losses) == (conclusion, wins, losses)
