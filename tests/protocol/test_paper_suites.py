"""What must hold of the paper suite's clips and prompts for its results to be valid."""

import csv

import pytest

from uvcg.harness.suite.load import load_suite

TUNING_CLIPS = {"blackswan", "bmx-trees", "camel", "dog"}


@pytest.fixture(scope="module")
def paper():
    return load_suite("paper")


def test_each_target_is_another_clip_of_the_same_category(paper):
    categories = {clip.path: clip.category for clip in paper.clips}
    for clip in paper.clips:
        assert clip.target != clip.path
        assert categories[clip.target] == clip.category


def test_no_clip_was_used_for_tuning(paper):
    assert not TUNING_CLIPS & {clip.label for clip in paper.clips}


def test_the_sequences_exist_and_are_long_enough(paper, test_data):
    with (test_data / "DAVIS/sequences.csv").open() as file:
        lengths = {row["sequence"]: int(row["frames"]) for row in csv.DictReader(file)}
    for clip in paper.clips:
        assert clip.frames <= lengths[clip.label]
        seen = (test_data / "DAVIS/JPEGImages/480p" / clip.label).is_dir()
        assert clip.caption_source == "name" or (clip.caption_source == "viewed" and seen)


def test_fatezeros_settings_fit_their_prompts(paper):
    for clip in paper.clips:
        for prompt in clip.prompts:
            settings, words = prompt.settings["fatezero"], prompt.text.split()
            assert set(settings.get("emphasis", {})) <= set(words)
            assert set(settings.get("blend_source", [])) <= set(clip.caption.split())
            if settings.get("alignment") == "replace":
                assert len(words) == len(clip.caption.split())
