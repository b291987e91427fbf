"""The protectors that differentiate a whole pipeline."""

from dataclasses import replace

import pytest
import torch
from PIL import Image

from support.clips import pan
from support.encoders import save_tiny_clip
from support.pipelines import assert_near, stock_pipeline
from uvcg import GRADIENT_EVALUATIONS, IncompatibleError, InputError, Window
from uvcg.harness.models.vae import seeded_generator
from uvcg.harness.util.progress import counting
from uvcg.protectors.photoguard_diffusion import PhotoGuardDiffusion
from uvcg.protectors.prime import Prime


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    (folder / "images" / "class").mkdir(parents=True)
    for index, pixels in enumerate(pan("coffee", frames=6)):
        Image.fromarray(pixels).save(folder / "images" / "class" / f"{index}.JPEG")
    clip_model = save_tiny_clip(folder / "clip")
    return {"images": folder / "images", "clip_model": clip_model, "candidates": 2}


def window(frames, start=0):
    return Window(
        frames[start : start + 1], None, 2, seeded_generator(start), start, "clip", len(frames)
    )


@pytest.mark.parametrize("kind", [PhotoGuardDiffusion, Prime])
def test_budget_count_and_seed_are_kept_in_bfloat16(kind, models, search, frames, monkeypatch):
    monkeypatch.setenv("UVCG_DTYPE", "bfloat16")
    settings = search if kind is Prime else {"samples": 2}
    protector = kind(model=models["sd2"], steps=2, step_size=1.5, denoising_steps=1, **settings)
    protector.check()
    protector.load()
    frames = frames[..., :19, :21]
    with counting() as counts:
        protected, _ = protector.protect(window(frames), {})
    assert (protected - frames[:1]).abs().max() * 255 == pytest.approx(2, abs=1e-4)
    assert counts[GRADIENT_EVALUATIONS] == protector.planned_evaluations(1)
    assert torch.equal(protector.protect(window(frames), {})[0], protected)
    assert not protector.encoder_only


@pytest.mark.parametrize("kind", [PhotoGuardDiffusion, Prime])
def test_instruct_pix2pix_is_no_surrogate(kind, models):
    with pytest.raises(IncompatibleError, match="8 channels"):
        kind(model=models["pix2pix"]).check()


def test_photoguard_differentiates_diffusers_img2img(model, frames):
    pipeline = stock_pipeline("StableDiffusionImg2ImgPipeline", model)
    latents = pipeline(
        "", frames[:1], 1, 2, eta=1, generator=seeded_generator(3), output_type="latent"
    ).images
    expected = pipeline.vae.decode(latents / pipeline.vae.config.scaling_factor).sample
    protector = PhotoGuardDiffusion(model=model, denoising_steps=2)
    assert_near(protector.img2img(frames[:1], seeded_generator(3)), expected)


def test_photoguard_steps_towards_grey(models, frames):
    protector = PhotoGuardDiffusion(model=models["sd1"], steps=1, samples=1, denoising_steps=2)
    protected, _ = protector.protect(window(frames), {})
    before, after = (
        protector.img2img(x, seeded_generator(0)).norm() for x in (frames[:1], protected)
    )
    assert after < before


def test_primes_seven_features_move_towards_its_targets(models, search, frames):
    protector = Prime(model=models["sd1"], steps=3, **search)
    assert [len(feature[0]) for feature in protector.features(frames[:1])] == [4] * 5 + [3] * 2
    protected, state = protector.protect(replace(window(frames), epsilon=8), {})
    embeddings, full_size = protector.draw(window(frames))
    choice = int((embeddings @ protector.embed(frames[:1])[0]).argmin())
    assert torch.equal(state["target"], embeddings[choice])
    loss, start = protector.loss_towards(full_size(choice)), replace(window(frames), epsilon=8)
    assert loss(protected) < min(loss(frames[:1]), loss(start.project(frames[:1] + start.noise())))


def test_prime_draws_no_image_twice_in_a_clip(models, search, frames):
    protector = Prime(model=models["sd1"], **search)
    drawn = torch.cat([protector.draw(window(frames, start))[0] for start in range(3)])
    assert len(drawn.unique(dim=0)) == 6


def test_prime_names_missing_images_and_notices_new_ones(models, tmp_path):
    with pytest.raises(InputError, match="imagenet-val holds 0"):
        Prime(model=models["sd1"]).check()
    protector = Prime(model=models["sd1"], images=tmp_path / "mine", candidates=1)
    before = protector.external_inputs("clip")
    (tmp_path / "mine").mkdir()
    Image.new("L", (8, 8)).save(tmp_path / "mine" / "grey.png")
    protector.check()
    assert protector.external_inputs("clip") != before


@pytest.mark.checkpoints
@pytest.mark.parametrize("kind", [PhotoGuardDiffusion, Prime])
def test_real_weights_give_a_usable_gradient(kind, search, frames, monkeypatch):
    from uvcg.harness.models.device import device

    monkeypatch.delenv("UVCG_DEVICE")
    monkeypatch.delenv("UVCG_DTYPE")
    frames = torch.nn.functional.interpolate(frames, (256, 256)).to(device())
    settings = {"images": search["images"], "candidates": 2} if kind is Prime else {}
    protected, _ = kind(steps=1, step_size=4, **settings).protect(window(frames), {})
    assert ((protected - frames[:1]).abs() > 1.9 / 255).float().mean() > 0.8
