import pytest
import torch

from support.pipelines import assert_far, assert_near, stock_pipeline
from uvcg import Prompt
from uvcg.editors.diffusion.propagation import Propagation, draw_keyframes, own_keyframe_weights
from uvcg.editors.tokenflow import TokenFlow
from uvcg.harness.models.denoiser import Schedule
from uvcg.harness.models.vae import seeded_generator

DOG = Prompt(text="a dog")


def test_one_frame_without_injection_is_the_stock_pipeline(model, frames):
    plain = {"attention_injection": 0, "feature_injection": 0, "chunk_size": 1}
    editor = TokenFlow(model=model, steps=2, inversion_steps=4, **plain)
    inversion = editor.analyse(frames[:1], "a cat", 0)
    start = editor.denoiser.schedule.add_noise(inversion.clean, inversion.noise, 501)
    expected = stock_pipeline("StableDiffusionPipeline", model)(
        DOG.text,
        negative_prompt=editor.negative_prompt,
        num_inference_steps=2,
        latents=start,
        output_type="latent",
    )
    assert_near(editor.denoise(inversion, DOG, 0), expected.images)


def test_identical_frames_each_give_the_single_frame_result(models, frames):
    editor = TokenFlow(model=models["sd2"], steps=2, inversion_steps=2, chunk_size=2)
    single = editor.denoise(editor.analyse(frames[:1], "a cat", 0), DOG, 0)
    repeated = editor.denoise(editor.analyse(frames[[0, 0, 0]], "a cat", 0), DOG, 0)
    assert_near(repeated, single.expand(3, -1, -1, -1))


def test_only_injection_lets_the_source_reach_a_keyframe(models):
    denoiser = TokenFlow(model=models["sd1"]).denoiser
    flow = Propagation(denoiser, denoiser.embed("a cat").repeat(3, 1, 1), 1, inject=True)
    latents, source, other = torch.randn(3, 1, 4, 8, 8, generator=seeded_generator(0))
    for flow.inject_attention, flow.inject_features, compare in [
        (False, False, assert_near),
        (True, False, assert_far),
        (False, True, assert_far),
    ]:
        compare(*(flow.predict(guide, latents, 501, [0])[1:] for guide in (source, other)))


def test_weights_follow_the_chunks_centres():
    weights = own_keyframe_weights(8, chunk_size=8)[[0, 4, 7]].tolist()
    assert weights == pytest.approx([0.6225, 0.7311, 0.6869], abs=5e-5)


def test_every_frame_can_be_a_keyframe_of_its_own_chunk():
    generator = seeded_generator(0)
    draws = [draw_keyframes(7, 4, generator) for _ in range(50)]
    assert [set(chunk) for chunk in zip(*draws, strict=True)] == [{0, 1, 2, 3}, {4, 5, 6}]


def test_sdedit_runs_44_steps_from_861(models):
    timesteps = TokenFlow(model=models["sd1"], mode="sdedit").sampling_timesteps()
    assert (len(timesteps), timesteps[0]) == (44, 861)


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, 500),
        ({"mode": "sdedit"}, 100),
        ({"steps": 5}, 50),
        ({"steps": 100}, 500),
        ({"steps": 5, "inversion_steps": 10}, 10),
        # 334 and 667 lie between the inversion's own thirty timesteps.
        ({"steps": 3}, 32),
    ],
)
def test_inversion_scales_with_steps(settings, count, models, frames, monkeypatch):
    grids = []

    def invert(self, latents, timesteps, predict):
        grids.append(timesteps)
        return [(timestep, latents) for timestep in timesteps]

    monkeypatch.setattr(Schedule, "invert", invert)
    editor = TokenFlow(model=models["sd1"], **settings)
    assert set(editor.analyse(frames[:1], "", 0).sources) >= set(editor.sampling_timesteps())
    assert len(grids[0]) == count
