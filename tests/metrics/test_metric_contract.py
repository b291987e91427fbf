"""What the harness relies on, checked for every registered metric."""

import math
import weakref
from dataclasses import replace

import pytest
import torch

from uvcg import InputError, Sample, StreamingMetric
from uvcg.harness import registry

NAMES = registry.names("metric")
CLASSES = {name: registry.find("metric", name) for name in NAMES}


def named(condition):
    return pytest.mark.parametrize("name", [name for name in NAMES if condition(CLASSES[name])])


def score(name, sample):
    return registry.create("metric", name).score(sample)


@pytest.fixture
def sample(noisy_pair, tiny_vae):
    def make(**options):
        reference, other = noisy_pair(**options)
        return Sample(
            reference, other, 1 - reference, "an astronaut", tiny_vae, reference, reference
        )

    return make


@pytest.mark.usefixtures("random_weights")
class TestEveryMetric:
    @pytest.mark.filterwarnings("error")
    @pytest.mark.parametrize("name", NAMES)
    def test_gives_a_repeatable_float_and_leaves_no_trace(self, name, sample, capfd):
        given, untouched = sample(), sample()
        metric = registry.create("metric", name)
        random_state = torch.get_rng_state()
        capfd.readouterr()
        assert all(checkpoint.describe().revision for checkpoint in metric.checkpoints())
        metric.check()
        first = metric.score(given)
        assert type(first) is float
        assert math.isfinite(first)
        assert metric.score(given) == first
        assert capfd.readouterr() == ("", "")
        assert torch.equal(torch.get_rng_state(), random_state)
        for clip in ("reference", "other", "target"):
            assert torch.equal(getattr(given, clip), getattr(untouched, clip))

    @pytest.mark.parametrize("name", NAMES)
    def test_needs_no_more_than_it_declares(self, name, sample):
        needs, side = CLASSES[name].needs, max(2, CLASSES[name].min_side)
        if CLASSES[name].role == "erasure":
            side = 9  # A single latent has no content.
        least = sample(frames=2 if "motion" in needs else 1, height=side, width=side)
        least = replace(least, **dict.fromkeys({"target", "prompt"} - needs))
        assert math.isfinite(score(name, least))

    @named(lambda metric: metric.needs)
    def test_refuses_a_sample_that_lacks_what_it_needs(self, name, sample):
        with pytest.raises(InputError):
            score(name, replace(sample(frames=1), target=None, prompt=None))

    @named(lambda metric: metric.scope != "clip" and "target" not in metric.needs)
    def test_more_damage_moves_it_the_declared_way(self, name, sample):
        mild, heavy = (score(name, sample(strength=strength)) for strength in (0.05, 0.4))
        assert heavy > mild if CLASSES[name].stronger == "higher" else heavy < mild

    @named(lambda metric: metric.scope == "clip")
    def test_a_metric_of_one_clip_ignores_the_reference(self, name, sample):
        given = sample()
        assert score(name, replace(given, reference=1 - given.reference)) == score(name, given)

    # VMAF's motion feature looks at neighbouring frames.
    @named(lambda metric: "motion" not in metric.needs and metric is not CLASSES["vmaf"])
    def test_is_the_mean_over_frames(self, name, sample):
        given = sample()
        clips = (given.reference.split(1), given.other.split(1), given.target.split(1))
        singles = [
            score(name, Sample(*frames, given.prompt, given.victim, frames[0], frames[0]))
            for frames in zip(*clips, strict=True)
        ]
        assert score(name, given) == pytest.approx(sum(singles) / len(singles), abs=1e-5)

    @pytest.mark.parametrize("name", NAMES)
    def test_scores_a_stream_as_the_whole_and_lets_go_of_its_parts(self, name, sample):
        whole, handed_out = sample(frames=7, height=32, width=32), []

        def parts():
            for start, stop in ((0, 1), (1, 3), (3, 4), (4, 5), (5, 6), (6, 7)):
                clips = (whole.reference, whole.other, whole.target)
                part = Sample(*(clip[start:stop].clone() for clip in clips), "an astronaut")
                handed_out.append(weakref.ref(part.other))
                inputs = dict.fromkeys(("reference_input", "other_input"), part.reference)
                yield replace(part, victim=whole.victim, **inputs)
            assert sum(part() is not None for part in handed_out) <= 3

        metric = registry.create("metric", name)
        assert isinstance(metric, StreamingMetric)
        assert metric.score_parts(parts()) == pytest.approx(metric.score(whole), abs=1e-5)
