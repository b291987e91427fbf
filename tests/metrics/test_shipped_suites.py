"""Every suite that ships has the ranking's measure and its controls."""

import csv

import pytest

from uvcg.harness.suite.load import checked, load_suite
from uvcg.harness.suite.locations import builtin_suites

UNRANKED = {"budget", "gate"}


@pytest.mark.parametrize("name", builtin_suites())
def test_a_suite_is_valid_and_can_be_ranked_fairly(name):
    checked(suite := load_suite(name))
    specs = [spec for listed in suite.protectors for spec in listed.expand()]
    shapes = {spec.create().shape for spec in specs if spec.name == "pattern"}
    metrics = {metric.label for metric in suite.metrics}
    assert "content-erased" in metrics
    if suite.editors:
        assert "scene-lost" in metrics
        # table-1 has the paper's rows and no others.
        woven = {"woven", "woven-wide"} if name == "davis-cpu" else set()
        assert shapes == {"edges", "edges-fine", *woven} or name == "table-1"
    elif name not in UNRANKED:
        assert shapes >= {"camouflage", "camouflage-yellow", "camouflage-wide"}


def test_no_clip_of_the_paper_suite_outlasts_its_target(test_data):
    with (test_data / "DAVIS/sequences.csv").open() as file:
        lengths = {row["sequence"]: int(row["frames"]) for row in csv.DictReader(file)}
    assert all(clip.frames <= lengths[clip.target.name] for clip in load_suite("paper").clips)
