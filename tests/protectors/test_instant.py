import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from support.clips import pan
from support.protect import run_protector
from support.vae import build_tiny_vae, save_tiny_vae
from uvcg import InputError, Prompt, Sample, check_method
from uvcg.harness import registry
from uvcg.harness.models.encoder import load_encoder
from uvcg.harness.suite.footage import gather_footage
from uvcg.harness.suite.load import load_suite
from uvcg.harness.util.files import file_digest
from uvcg.harness.util.frames import to_frames, to_pixels
from uvcg.metrics.scene import SceneLost
from uvcg.protectors.eraser import shipped_weights
from uvcg.protectors.erasure import rescale, upload
from uvcg.protectors.instant_training import EraserRecipe, train
from uvcg.protectors.readout import fit_readout
from uvcg.protectors.uvcg_instant import InstantUVCG

CLIP = pan(frames=2)


def change(clip, **parameters):
    protected, _ = run_protector("uvcg-instant", clip, **parameters)
    return torch.from_numpy(protected.astype(np.float32) - clip)


def left(model, clip, protected):
    """The loss for the clip's first frame, which has a latent to itself in any encoder."""
    readout, latents = fit_readout(model), load_encoder(model).latents(to_frames(protected[:1]))
    return readout.shapes_left(latents, readout.scene(to_frames(clip[:1]))).item()


@torch.no_grad()
def lost(clip, countermeasure, *protected):
    editor = registry.create("editor", "sdedit", {"model": "pocket-sd"})
    deliver = registry.create("countermeasure", countermeasure).apply
    given = [deliver(to_frames(each), 0) for each in (clip, *protected)]
    edits = [editor.edit(editor.prepare(each, "", 0), Prompt(text=""), 0) for each in given]
    return [
        SceneLost().score(Sample(edits[0], edit, reference_input=given[0], other_input=frames))
        for frames, edit in zip(given[1:], edits[1:], strict=True)
    ]


def test_one_pass_needs_no_encoder():
    protector = InstantUVCG(model="nobody/absent")
    assert [each.describe().revision for each in protector.checkpoints()] == [
        file_digest(shipped_weights(robust=False))
    ]
    _, cost = run_protector("uvcg-instant", CLIP, model="nobody/absent")
    assert cost.gradient_evaluations == 0


@pytest.mark.parametrize("robust", [False, True])
def test_the_shipped_weights_are_small_and_say_what_they_saw(robust):
    assert shipped_weights(robust).stat().st_size < 4e6
    assert InstantUVCG(robust=robust).trained_against() == ["sd-vae"]


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize(("height", "width", "epsilon"), [(1, 1, 15), (5, 43, 1), (30, 9, 255)])
def test_any_size_and_budget(height, width, epsilon, robust):
    clip = pan(frames=2, height=height, width=width)
    assert 0 < change(clip, epsilon=epsilon, robust=robust).abs().max() <= epsilon


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("epsilon", [6, 15])
def test_a_still_scene_gets_a_still_perturbation_no_louder_than_uvcgs(robust, epsilon):
    still = pan(frames=1, height=96, width=96).repeat(2, 0)
    first, second = change(still, epsilon=epsilon, robust=robust)
    assert torch.equal(first, second)
    assert first.square().mean().sqrt() <= 0.84 * epsilon + 0.3  # Rounding adds a little.


@pytest.mark.parametrize("steps", [0, 1])
def test_without_colour_only_brightness_changes(tiny_vae, steps):
    changes = change(CLIP // 2 + 64, model=tiny_vae, steps=steps, colour=False)
    assert changes.abs().max() > 0
    assert (changes.amax(3) - changes.amin(3)).max() <= 1  # Rounding may part them by a level.


def test_steps_shrink_frames_as_the_countermeasure_does():
    frames = to_frames(pan(frames=1, height=40, width=60))
    resized = registry.create("countermeasure", "resize", {"scale": 0.75}).apply(frames, 0)
    torch.testing.assert_close(rescale(frames, 0.75), resized, atol=1 / 255, rtol=0)


@pytest.mark.parametrize(("scale", "served", "seen"), [(0.5, 20, 20), (2, 80, 40)])
def test_an_editor_shrinks_only_an_upload_that_is_larger(scale, served, seen):
    def codec(frames):
        assert frames.shape[2] == served
        return frames

    assert upload(to_frames(pan(frames=1, height=40, width=60)), scale, codec).shape[2] == seen


def test_smooth_places_get_less_of_the_budget():
    clip = np.full((1, 32, 128, 3), 128, np.uint8)
    clip[:, :, 80:] = np.tile([[48], [208]], (3, 1)).repeat(8, 0)
    masked = change(clip, epsilon=16, masking=0.5).abs()
    assert masked[:, :, :24].max() <= 8
    assert masked[:, :, 104:].max() > 12


@pytest.mark.weights
def test_one_pass_takes_more_from_an_edit_than_the_best_pattern():
    suite = load_suite("quick", settings={"only": ["plant"], "size": 96, "frames": 2})
    clip = next(gather_footage(suite)).pixels()
    ours, _ = run_protector("uvcg-instant", clip)
    pattern, _ = run_protector("pattern", clip, shape="edges-fine")
    to_ours, to_pattern = lost(clip, "none", ours, pattern)
    assert to_ours > to_pattern


@pytest.mark.weights
def test_the_robust_pass_keeps_more_of_its_strength_after_an_upload():
    clip = pan(frames=2, height=96, width=96)
    plain, robust = (run_protector("uvcg-instant", clip, robust=each)[0] for each in (False, True))
    to_plain, to_robust = lost(clip, "upload", plain, robust)
    assert to_robust > max(to_plain, 0)


@pytest.mark.weights
def test_the_readout_sees_a_scene_in_its_own_latents_and_not_in_another():
    clip = pan(frames=1, height=64, width=64)
    assert left("sd-vae", clip, clip) > 2 * left("sd-vae", clip, clip[:, ::-1, ::-1].copy())


def test_steps_aim_at_every_encoder_named(tiny_vae, tmp_path):
    build_tiny_vae(seed=1).save_pretrained(other := str(tmp_path / "other"))
    one_pass, _ = run_protector("uvcg-instant", CLIP)
    alone, _ = run_protector("uvcg-instant", CLIP, model=tiny_vae, steps=3)
    both, cost = run_protector("uvcg-instant", CLIP, model=tiny_vae, other_models=[other], steps=3)
    assert left(tiny_vae, CLIP, both) < left(tiny_vae, CLIP, one_pass)
    assert left(other, CLIP, both) < left(other, CLIP, alone)
    assert cost.gradient_evaluations == 2 * 3 * len(CLIP)


@pytest.mark.weights
def test_robust_steps_gain_strength_after_an_upload():
    clip = pan(frames=2, height=48, width=48)
    before, after = (
        run_protector("uvcg-instant", clip, steps=steps, robust=True)[0] for steps in (0, 8)
    )
    # An edit of so small a clip is mostly chance, so this reads the latents.
    deliver = registry.create("countermeasure", "upload").apply
    received = [to_pixels(deliver(to_frames(each), 0)) for each in (clip, before, after)]
    whole, one_pass, stepped = (left("sd-vae", received[0], each) for each in received)
    assert whole - stepped > 1.2 * (whole - one_pass) > 0


def test_robust_steps_keep_the_contract(tiny_vae):
    assert "repeatability" in check_method(InstantUVCG(model=tiny_vae, steps=1, robust=True))


@pytest.mark.parametrize("robust", [False, True])
def test_steps_work_through_a_video_encoder(tmp_path, robust):
    model, clip = str(save_tiny_vae(tmp_path / "wan", "wan-2.1-vae")), pan(frames=10)
    before, after = (
        run_protector("uvcg-instant", clip, model=model, steps=steps, robust=robust)[0]
        for steps in (0, 2)
    )
    assert left(model, clip, after) < left(model, clip, before)


def test_a_file_of_other_weights_is_refused(tmp_path):
    (path := tmp_path / "other.safetensors").write_text("not weights")
    with pytest.raises(InputError, match="holds no weights for this network"):
        InstantUVCG(weights=path).check()


@pytest.mark.parametrize("robust", [False, True])
def test_training_repeats_and_gives_weights_that_protect(tiny_vae, tmp_path, robust):
    Image.fromarray(data.coffee()).save(picture := tmp_path / "coffee.png")
    recipe = EraserRecipe(model=tiny_vae, squares=2, side=32, updates=2, batch=1, robust=robust)
    first, second = (tmp_path / f"{name}.safetensors" for name in ("first", "second"))
    train(recipe, [picture], first)
    train(recipe, [picture], second)
    assert first.read_bytes() == second.read_bytes()
    assert InstantUVCG(weights=first).trained_against() == ["tiny-vae"]
    assert not torch.equal(change(CLIP, weights=first), change(CLIP))


def test_training_refuses_a_video_encoder_before_any_work(tmp_path):
    video = str(save_tiny_vae(tmp_path / "wan", "wan-2.1-vae"))
    recipe = EraserRecipe(model=video, squares=2, side=32, updates=2, batch=1)
    with pytest.raises(InputError, match="encodes video"):
        train(recipe, [], tmp_path / "out.safetensors")
