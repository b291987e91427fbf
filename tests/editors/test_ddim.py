"""The schedule and img2img, against diffusers' own."""

import pytest
import torch

from support.pipelines import assert_near, stock_pipeline
from uvcg import Prompt
from uvcg.editors.sdedit import SDEdit
from uvcg.harness.models.denoiser import descent, load_denoiser
from uvcg.harness.models.pipeline import scheduler_config
from uvcg.harness.models.vae import seeded_generator

LATENTS, PREDICTION, NOISE = torch.randn(3, 2, 4, 3, 3, generator=seeded_generator(0))
each_prediction = pytest.mark.parametrize("shape", ["sd1", "velocity"])


def schedules(name, model):
    import diffusers

    reference = getattr(diffusers, name).from_config(scheduler_config(model))
    reference.set_timesteps(50)
    return load_denoiser(model, torch.float32).schedule, reference


@each_prediction
@pytest.mark.parametrize("eta", [0, 1])
def test_each_sampling_step_is_diffusers(shape, eta, models):
    schedule, reference = schedules("DDIMScheduler", models[shape])
    assert schedule.timesteps(50) == reference.timesteps.tolist() == list(range(981, 0, -20))
    for origin, destination in descent(schedule.timesteps(50)):
        expected = reference.step(PREDICTION, origin, LATENTS, eta, variance_noise=NOISE)
        moved = schedule.move(LATENTS, PREDICTION, origin, destination, NOISE if eta else None)
        assert_near(moved, expected.prev_sample)


@each_prediction
def test_inversion_is_diffusers(shape, models):
    schedule, reference = schedules("DDIMInverseScheduler", models[shape])

    def predict(latents, timestep):
        return latents.sin() * timestep / 1000

    expected = LATENTS
    for timestep, latents in schedule.invert(LATENTS, schedule.timesteps(50), predict):
        expected = reference.step(predict(expected, timestep), timestep, expected).prev_sample
        assert_near(latents, expected)


def test_sampling_undoes_inversion_under_constant_noise(models):
    schedule, _ = schedules("DDIMScheduler", models["sd1"])
    timesteps = schedule.timesteps(50)
    noisiest = dict(schedule.invert(LATENTS, timesteps, lambda *_: NOISE))[981]
    assert_near(schedule.sample(noisiest, timesteps, lambda *_: NOISE), LATENTS)


def test_the_training_target_of_a_velocity_model_is_diffusers(models):
    schedule, reference = schedules("DDIMScheduler", models["velocity"])
    expected = reference.get_velocity(LATENTS, NOISE, torch.tensor(400))
    assert_near(schedule.ideal_prediction(LATENTS, NOISE, 400), expected)


@pytest.mark.parametrize("shape", ["sd1", "sd2", "velocity"])
def test_sdedit_is_diffusers_img2img(shape, models, frames):
    editor = SDEdit(model=models[shape], steps=4, strength=0.6)
    expected = stock_pipeline("StableDiffusionImg2ImgPipeline", models[shape])(
        ["a dog"] * 3, frames, 0.6, 4, generator=seeded_generator(5), output_type="latent"
    )
    edited = editor.denoise(editor.analyse(frames, "", 5), Prompt(text="a dog"), 5)
    assert_near(edited, expected.images)
