import csv
from collections import Counter

import pytest

from uvcg.harness.suite.load import checked, load_suite

TUNING_CLIPS = {"blackswan", "bmx-trees", "camel", "dog"}


@pytest.fixture(scope="module")
def paper():
    return load_suite("paper")


def models(specs):
    return {
        (spec.label, spec.parameters.get("model")) for listed in specs for spec in listed.expand()
    }


@pytest.mark.parametrize("name", ["paper", "paper-mini", "transfer"])
def test_the_suite_is_valid_without_data_or_weights(name):
    suite = load_suite(name)
    checked(suite)
    assert suite.name == name


def test_the_paper_suite_has_the_papers_dimensions(paper):
    lengths = [clip.frames for clip in paper.clips]
    assert (len(lengths), min(lengths), max(lengths)) == (40, 8, 70)
    assert (paper.size, paper.epsilon, paper.second_seed) == (512, [15], True)
    prompts = [prompt for clip in paper.clips for prompt in clip.prompts]
    assert len({prompt.text for prompt in prompts}) == 80
    assert all(prompt.instruction for prompt in prompts)
    assert Counter(prompt.kind for prompt in prompts) == {
        "object": 27,
        "style": 27,
        "background": 26,
    }
    assert {("uvcg", "sd-1.4"), ("uvcg", "sd-2.1")} <= models(paper.protectors)
    assert len(models(paper.editors)) == 3 * 3 + 1
    assert "model-written" in paper.description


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


def test_the_mini_suite_has_every_method_and_kind_of_edit(paper):
    mini = load_suite("paper-mini")
    assert [clip.frames for clip in mini.chosen_clips] == [8, 8, 8]
    assert models(mini.protectors) == models(paper.protectors)
    assert {spec.label for spec in mini.editors} == {spec.label for spec in paper.editors}
    kinds = {prompt.kind for clip in mini.chosen_clips for prompt in clip.prompts}
    assert kinds == {"object", "background", "style"}


def test_the_transfer_suite_crosses_two_encoders_on_bundled_footage():
    suite = load_suite("transfer")
    for model in ("sd-vae", "sdxl-vae"):
        assert ("uvcg-fast", model) in models(suite.protectors)
        assert ("reconstruct", model) in models(suite.editors)
    assert all(clip.path.is_file() and clip.target.is_file() for clip in suite.clips)
