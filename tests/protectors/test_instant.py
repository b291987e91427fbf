from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

from support.clips import pan
from support.protect import run_protector
from support.vae import build_tiny_vae, save_tiny_vae
from uvcg import InputError, Sample, check_method
from uvcg.harness import registry
from uvcg.harness.suite.footage import gather_footage
from uvcg.harness.suite.load import load_suite
from uvcg.harness.util.files import file_digest
from uvcg.harness.util.frames import to_frames, to_pixels
from uvcg.metrics.latent import ContentErased
from uvcg.protectors.eraser import SHIPPED_WEIGHTS
from uvcg.protectors.instant_training import TrainingRecipe, train
from uvcg.protectors.uvcg_instant import InstantUVCG

CLIP = pan(frames=2)


def change(clip, **parameters):
    protected, _ = run_protector("uvcg-instant", clip, **parameters)
    return torch.from_numpy(protected.astype(np.float32) - clip)


def cosine(first, second):
    return functional.cosine_similarity(first.flatten(), second.flatten(), 0).item()


def erased(model, clip, protected, *countermeasures):
    clips = [to_frames(clip), to_frames(protected)]
    for name in countermeasures:
        method = registry.create("countermeasure", name)
        clips = [to_frames(to_pixels(method.apply(frames, 0))) for frames in clips]
    return ContentErased().score(Sample(*clips, victim=model))


def test_one_pass_needs_no_encoder():
    protector = InstantUVCG(model="nobody/absent")
    assert [each.describe().revision for each in protector.checkpoints()] == [
        file_digest(SHIPPED_WEIGHTS)
    ]
    _, cost = run_protector("uvcg-instant", CLIP, model="nobody/absent")
    assert cost.gradient_evaluations == 0


def test_the_shipped_weights_are_small_and_say_what_they_saw():
    assert SHIPPED_WEIGHTS.stat().st_size < 2e6
    assert InstantUVCG().trained_against() == sorted(TrainingRecipe.models)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize(("height", "width", "epsilon"), [(1, 1, 15), (5, 43, 1), (30, 9, 255)])
def test_any_size_and_budget(height, width, epsilon, robust):
    clip = pan(frames=2, height=height, width=width)
    assert 0 < change(clip, epsilon=epsilon, robust=robust).abs().max() <= epsilon


@pytest.mark.parametrize("robust", [False, True])
def test_the_seed_decides_the_texture_and_it_is_no_tile(robust):
    grey = np.full((1, 256, 256, 3), 128, np.uint8)
    first, second = (change(grey, seed=seed, robust=robust)[0] for seed in (0, 1))
    first, second = (each - each.mean((0, 1)) for each in (first, second))
    assert cosine(first, second) < 0.5
    assert cosine(first[64:, 64:], first[:-64, :-64]) < 0.5


def test_the_texture_is_steady_but_does_not_stand_still():
    changes = change(pan(frames=1, height=96, width=96).repeat(9, 0))
    assert cosine(changes[:-1], changes[1:]) > 0.8
    assert cosine(changes[0], changes[8]) < 0.6


def test_smooth_places_get_less_of_the_budget():
    clip = np.full((1, 32, 96, 3), 128, np.uint8)
    clip[:, :, 48:] = np.random.default_rng(0).integers(64, 192, (32, 48, 1))
    masked = change(clip, epsilon=16, masking=0.5).abs()
    assert masked[:, :, :24].max() == 8
    assert masked[:, :, 72:].max() > 12


@pytest.mark.weights
def test_on_a_real_frame_one_pass_erases_more_than_the_best_pattern():
    suite = load_suite("quick", settings={"only": ["plant"], "size": 96, "frames": 1})
    clip = next(gather_footage(suite)).pixels()
    ours, pattern = (run_protector(name, clip)[0] for name in ("uvcg-instant", "pattern"))
    assert erased("sd-vae", clip, ours) > erased("sd-vae", clip, pattern)


@pytest.mark.weights
def test_after_an_upload_the_robust_pass_erases_more_than_the_best_pattern():
    suite = load_suite("quick", settings={"only": ["plant"], "size": 96, "frames": 1})
    clip, upload = next(gather_footage(suite)).pixels(), ("resize", "h264")
    ours, _ = run_protector("uvcg-instant", clip, robust=True)
    pattern, _ = run_protector("pattern", clip, shape="camouflage-wide")
    assert erased("sd-vae", clip, ours, *upload) > erased("sd-vae", clip, pattern, *upload)


def test_steps_aim_at_every_encoder_named(tiny_vae, tmp_path):
    build_tiny_vae(seed=1).save_pretrained(other := str(tmp_path / "other"))
    one_pass, _ = run_protector("uvcg-instant", CLIP)
    alone, _ = run_protector("uvcg-instant", CLIP, model=tiny_vae, steps=3)
    both, cost = run_protector("uvcg-instant", CLIP, model=tiny_vae, other_models=[other], steps=3)
    assert erased(tiny_vae, CLIP, both) > erased(tiny_vae, CLIP, one_pass)
    assert erased(other, CLIP, both) > erased(other, CLIP, alone)
    assert cost.gradient_evaluations == 2 * 3 * len(CLIP)


@pytest.mark.weights
def test_robust_steps_gain_strength_after_an_upload():
    clip, upload = pan(frames=2, height=48, width=48), ("resize", "h264")
    before, after = (
        run_protector("uvcg-instant", clip, steps=steps, robust=True)[0] for steps in (0, 8)
    )
    assert erased("sd-vae", clip, after, *upload) > 1.2 * erased("sd-vae", clip, before, *upload)


def test_robust_steps_keep_the_contract(tiny_vae):
    assert "repeatability" in check_method(InstantUVCG(model=tiny_vae, steps=1, robust=True))


@pytest.mark.parametrize("robust", [False, True])
def test_steps_work_through_a_video_encoder(tmp_path, robust):
    model, clip = str(save_tiny_vae(tmp_path / "wan", "wan-2.1-vae")), pan(frames=10)
    before, after = (
        run_protector("uvcg-instant", clip, model=model, steps=steps, robust=robust)[0]
        for steps in (0, 2)
    )
    assert erased(model, clip, after) > erased(model, clip, before)


def test_a_file_of_other_weights_is_refused(tmp_path):
    (path := tmp_path / "other.safetensors").write_text("not weights")
    with pytest.raises(InputError, match="holds no weights for this network"):
        InstantUVCG(weights=path).check()


def test_interrupted_training_resumes_to_the_same_weights(tiny_vae, tmp_path):
    recipe = TrainingRecipe((tiny_vae,), pictures=3, reading=2, alone=2, together=2)
    train(recipe, whole := tmp_path / "whole.safetensors")
    train(replace(recipe, together=0), parts := tmp_path / "parts.safetensors")
    halfway = load_file(parts)["heads.plain.paints.weight"].clone()
    train(recipe, parts)
    assert parts.read_bytes() == whole.read_bytes()
    assert not torch.equal(halfway, load_file(parts)["heads.plain.paints.weight"])
    assert InstantUVCG(weights=parts).trained_against() == ["tiny-vae"]
    assert not torch.equal(change(CLIP, weights=parts), change(CLIP))
    with pytest.raises(InputError, match="other options"):
        train(replace(recipe, seed=1), parts)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pictures": 0}, "at least one"),
        ({"alone": 0, "together": 0}, "at least one"),
        ({"seed": -1}, "negative"),
    ],
)
def test_a_recipe_that_cannot_train_is_refused(tiny_vae, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        train(TrainingRecipe((tiny_vae,), **changes), tmp_path / "out.safetensors")


def test_training_refuses_a_video_encoder_before_any_work(tiny_vae, tmp_path):
    video = str(save_tiny_vae(tmp_path / "wan", "wan-2.1-vae"))
    with pytest.raises(InputError, match="encodes video"):
        train(TrainingRecipe((tiny_vae, video)), tmp_path / "out.safetensors")
