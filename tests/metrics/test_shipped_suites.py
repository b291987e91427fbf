"""Every suite that ships has the ranking's measure and its controls."""

import csv
from typing import get_args

import pytest

from uvcg.harness.suite.load import checked, load_suite
from uvcg.harness.suite.locations import builtin_suites
from uvcg.protectors.pattern import Shape

UNRANKED = {"budget", "gate"}
ONE_SHAPE = {"quick", "modern", "modern-mini"}


@pytest.mark.parametrize("name", builtin_suites())
def test_a_suite_is_valid_and_can_be_ranked_fairly(name):
    checked(suite := load_suite(name))
    assert "content-erased" in {metric.label for metric in suite.metrics}
    specs = [spec for listed in suite.protectors for spec in listed.expand()]
    shapes = {spec.create().shape for spec in specs if spec.name == "pattern"}
    if name in ONE_SHAPE:
        assert shapes
    elif name not in UNRANKED:
        assert shapes == set(get_args(Shape))


def test_no_clip_of_the_paper_suite_outlasts_its_target(test_data):
    with (test_data / "DAVIS/sequences.csv").open() as file:
        lengths = {row["sequence"]: int(row["frames"]) for row in csv.DictReader(file)}
    assert all(clip.frames <= lengths[clip.target.name] for clip in load_suite("paper").clips)
