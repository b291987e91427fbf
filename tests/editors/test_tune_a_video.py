import re

import pytest
import torch

from support.pipelines import assert_far, assert_near
from uvcg.editors import tune_a_video
from uvcg.editors.diffusion.attention import first_and_previous_frames, transformer_blocks
from uvcg.editors.diffusion.inflation import TemporalAttention
from uvcg.editors.diffusion.tuning import tune
from uvcg.editors.tune_a_video import TuneAVideo
from uvcg.harness.models.vae import encode_posterior, seeded_generator

LATENTS = torch.randn(3, 4, 8, 8, generator=seeded_generator(0))


@pytest.fixture
def editor(model):
    return TuneAVideo(model=model)


def test_untrained_and_unbiased_it_is_the_image_unet_on_identical_frames(editor):
    video, context = editor.video_denoiser(seeded_generator(0)), editor.denoiser.embed("a cat")
    expected = editor.denoiser.predict(LATENTS[:1], 501, context)
    assert_far(video.predict(LATENTS[:1], 501, context), expected)
    for block in transformer_blocks(video.unet).values():
        block.temporal.bias.zero_()
    for same in ([0], [0, 0, 0]):
        assert_near(video.predict(LATENTS[same], 501, context), expected[same])


def test_the_last_frame_reaches_the_first_through_the_norms(editor):
    video, context = editor.video_denoiser(seeded_generator(0)), editor.denoiser.embed("a cat")
    changed = torch.cat([LATENTS[:2], 3 * LATENTS[2:]])
    assert_far(video.predict(changed, 501, context)[0], video.predict(LATENTS, 501, context)[0])


@pytest.mark.parametrize(("shape", "down_blocks"), [("sd1", False), ("sd2", True)])
def test_tuning_changes_only_queries_and_temporal_attention(shape, down_blocks, models, frames):
    editor = TuneAVideo(model=models[shape])
    video = editor.video_denoiser(seeded_generator(0))
    before = {name: weight.clone() for name, weight in video.unet.named_parameters()}
    large = torch.nn.functional.interpolate(frames, (96, 96))
    # The zero output weight lets no gradient reach the rest of its branch until the second step.
    tune(
        video,
        encode_posterior(editor.model, large),
        "a cat",
        2,
        1e-3,
        seeded_generator(0),
        down_blocks,
    )
    changed = {name for name, new in video.unet.named_parameters() if not new.equal(before[name])}
    listed = {name for name in before if re.search(r"attn\d\.to_q|temporal", name)}
    assert changed == {name for name in listed if down_blocks or "down_blocks" not in name}
    assert len(changed) == 7 * (16 if down_blocks else 10)


def test_frames_attend_to_the_first_and_the_previous():
    assert first_and_previous_frames(4) == [[0, 0, 0, 0], [0, 0, 1, 2]]
    assert first_and_previous_frames(1) == [[0], [0]]


def test_temporal_attention_mixes_frames_and_not_positions():
    attention = TemporalAttention(8, 2, seeded_generator(0))
    attention.output.copy_(torch.eye(8))
    features = torch.randn(3, 5, 8, generator=seeded_generator(1))
    changed = features.clone()
    changed[2, 4] *= -1
    assert_near(attention(changed)[:, :4], attention(features)[:, :4])
    assert_far(attention(changed)[0, 4], attention(features)[0, 4])


@pytest.mark.parametrize(
    ("settings", "count"),
    [({}, 500), ({"steps": 5}, 50), ({"steps": 100}, 500), ({"steps": 5, "tuning_steps": 0}, 0)],
)
def test_tuning_scales_with_steps(settings, count, models, frames, monkeypatch):
    counts = []

    def record(video, posterior, caption, steps, *_):
        counts.append(steps)
        return posterior.mean

    monkeypatch.setattr(tune_a_video, "tune", record)
    TuneAVideo(model=models["sd1"], inversion_steps=1, **settings).analyse(frames[:1], "", 0)
    assert counts == [count]


@pytest.mark.parametrize(
    ("count", "expected"),
    [(8, range(8)), (24, range(24)), (46, range(24)), (47, range(0, 47, 2)), (70, range(0, 47, 2))],
)
def test_it_tunes_on_at_most_the_authors_24_frames(count, expected, models):
    assert range(count)[TuneAVideo(model=models["sd1"]).tuned_frames(count)] == expected


def test_a_clip_longer_than_the_tuning_is_still_inverted_whole(models, frames):
    editor = TuneAVideo(model=models["sd1"], steps=1, tuning_steps=1, tuning_frames=2)
    assert len(editor.analyse(frames, "a cat", 0).inverted) == 3
