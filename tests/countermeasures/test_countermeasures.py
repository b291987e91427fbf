import numpy as np
import pytest
import torch
from PIL import Image

from support.clips import pan
from uvcg import IncompatibleError, InputError
from uvcg.editors.countermeasures import impress
from uvcg.editors.countermeasures.adverse_cleaner import guided_filter
from uvcg.harness import registry
from uvcg.harness.models.device import device
from uvcg.harness.models.vae import load_autoencoder
from uvcg.harness.util.frames import to_frames, to_pixels

NAMES = registry.names("countermeasure")


def create(name, **parameters):
    return registry.create("countermeasure", name, parameters)


def clip(frames=3, height=32, width=32):
    return to_frames(pan("astronaut", frames, 48, 48)[:, :height, :width]).to(device())


def squared_distance(first, second):
    """Stands in for LPIPS, with its output's shape and its smallest size."""
    assert min(first.shape[-2:]) >= 16
    return (first - second).square().mean((1, 2, 3), keepdim=True)


@pytest.fixture
def offline(tiny_vae, monkeypatch):
    """Creates any countermeasure so that it needs no download and little time."""
    monkeypatch.setattr(impress, "load_lpips", lambda backbone: squared_distance)
    small = {"impress": {"model": tiny_vae, "steps": 2}, "autoencoder": {"model": tiny_vae}}
    return lambda name, **parameters: create(name, **small.get(name, {}) | parameters)


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 11, 37)])
@pytest.mark.parametrize("name", NAMES)
def test_the_picture_survives_and_the_input_is_untouched(offline, name, shape):
    if name == "trim":
        shape = (shape[0] + 1, *shape[1:])
    method, frames = offline(name), clip(*shape)
    random_state = torch.get_rng_state()
    with torch.no_grad():
        result = method.apply(frames, seed=1)
    assert torch.equal(frames, clip(*shape))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (result.dtype, result.requires_grad) == (torch.float32, False)
    assert np.array_equal(to_pixels(result), to_pixels(method.apply(frames, seed=1)))
    reframed = method.reframe(frames).cpu()
    assert result.shape == reframed.shape
    # The picture is still there, and where `reframe` says. A random autoencoder loses it.
    assert name == "autoencoder" or (result.cpu() - reframed).abs().mean() < 0.08


@pytest.mark.parametrize("name", ["gaussian-noise", "impress"])
def test_the_seed_matters(offline, name):
    assert not torch.equal(offline(name).apply(clip(), 1), offline(name).apply(clip(), 2))


@pytest.mark.parametrize(
    "name", ["h264", "h265", "jpeg", "resize", "blur", "temporal-mean", "adverse-cleaner"]
)
def test_fine_noise_is_weakened(name):
    method, clean = create(name), torch.full((5, 3, 32, 32), 0.5)
    noise = torch.randint(-4, 5, clean.shape, generator=torch.Generator().manual_seed(0)) / 255
    assert (method.apply(clean + noise, 0) - method.apply(clean, 0)).std() < 0.8 * noise.std()


@pytest.mark.parametrize(
    ("name", "key", "mild", "harsh"),
    [
        ("h264", "crf", 10, 40),
        ("h265", "crf", 10, 40),
        ("jpeg", "quality", 95, 20),
        ("blur", "sigma", 0.5, 2),
        ("gaussian-noise", "sigma", 0.01, 0.1),
        ("temporal-mean", "window", 3, 7),
        ("adverse-cleaner", "regulariser", 1, 400),
        ("gamma", "exponent", 0.9, 0.5),
    ],
)
def test_strength_follows_the_parameter(name, key, mild, harsh):
    frames = clip(7).cpu()
    mildly, harshly = (create(name, **{key: value}).apply(frames, 0) for value in (mild, harsh))
    assert 0 < (mildly - frames).abs().mean() < (harshly - frames).abs().mean()


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("h264", "crf", 52),
        ("h265", "preset", "quick"),
        ("jpeg", "quality", 0),
        ("resize", "scale", 75),
        ("crop", "pixels", 0),
        ("blur", "sigma", -1),
        ("gaussian-noise", "sigma", 12),
        ("temporal-mean", "window", 4),
        ("impress", "steps", 0),
        ("autoencoder", "noise", 12),
        ("gamma", "exponent", 0),
        ("trim", "frames", 0),
    ],
)
def test_bad_parameters_are_named(name, key, value):
    with pytest.raises(InputError, match=key):
        create(name, **{key: value})


def test_resize_agrees_with_pillow():
    pixels = pan("coffee", 1, 40, 60)
    expected = Image.fromarray(pixels[0]).resize((45, 30), Image.Resampling.BICUBIC)
    resized = to_pixels(create("resize").apply(to_frames(pixels), 0))[0]
    assert np.abs(resized.astype(int) - expected).mean() < 0.5


def test_crop_cuts_every_side_and_must_leave_something():
    assert torch.equal(create("crop").apply(clip(), 0), clip()[..., 4:28, 4:28])
    with pytest.raises(IncompatibleError, match="leaves nothing"):
        create("crop", pixels=16).apply(clip(), 0)


def test_trim_drops_the_first_frames_and_must_leave_something():
    assert torch.equal(create("trim", frames=2).apply(clip(), 0), clip()[2:])
    with pytest.raises(IncompatibleError, match="leaves nothing"):
        create("trim", frames=3).apply(clip(), 0)


def test_gamma_keeps_black_and_white():
    tones = torch.tensor([0, 0.25, 1]).view(1, 3, 1, 1)
    assert create("gamma", exponent=0.5).apply(tones, 0).flatten().tolist() == [0, 0.5, 1]


def test_the_round_trip_comes_after_the_noise(offline, tiny_vae):
    reconstruct = load_autoencoder(tiny_vae).reconstruct
    noisy = create("gaussian-noise", sigma=0.1).apply(clip(), 3)
    assert torch.equal(offline("autoencoder").apply(clip(), 3), reconstruct(clip()))
    assert torch.equal(offline("autoencoder", noise=0.1).apply(clip(), 3), reconstruct(noisy))


def test_blur_and_temporal_mean_keep_to_their_own_axes():
    flashes = torch.tensor([0.0, 0.9, 0.0, 0.3]).view(4, 1, 1, 1) * torch.eye(3)[0].view(3, 1, 1)
    assert torch.allclose(create("blur").apply(flashes, 0), flashes)
    averaged = create("temporal-mean").apply(flashes, 0)
    assert averaged[:, 0].flatten().tolist() == pytest.approx([0.3, 0.3, 0.4, 0.2])
    assert not averaged[:, 1:].any()


def test_noise_has_the_stated_spread_and_ignores_the_picture():
    dark, light = (
        create("gaussian-noise").apply(torch.full((4, 3, 32, 32), level), 0) - level
        for level in (0.4, 0.6)
    )
    assert dark.std().item() == pytest.approx(0.05, rel=0.03)
    assert torch.allclose(dark, light, atol=1e-6)


def test_guided_filter_is_the_mean_of_local_ridge_regressions():
    guide, image = np.random.default_rng(0).uniform(0, 255, (2, 5, 5, 3))
    predictions = []
    for top, left in np.ndindex(3, 3):
        x, y = (array[top : top + 3, left : left + 3].reshape(9, 3) for array in (guide, image))
        centred = x - x.mean(0)
        slope = np.linalg.solve(centred.T @ centred + 9 * 16 * np.eye(3), centred.T @ y)
        predictions.append((guide[2, 2] - x.mean(0)) @ slope + y.mean(0))
    assert guided_filter(guide, image, 1, 16)[2, 2] == pytest.approx(np.mean(predictions, 0))


def inconsistency(model, frames):
    return (
        (load_autoencoder(model).decode(load_autoencoder(model).encode(frames)) - frames)
        .square()
        .mean()
        .item()
    )


def test_impress_trades_consistency_against_distance(offline, tiny_vae):
    frames = clip(1, 16, 16)
    free, held = (
        offline("impress", steps=12, rate=0.05, lpips_budget=0, lpips_weight=w).apply(frames, 0)
        for w in (0, 20)
    )
    assert inconsistency(tiny_vae, free) < 0.7 * inconsistency(tiny_vae, frames)
    assert (held - frames).abs().mean() < 0.5 * (free - frames).abs().mean()


@pytest.mark.weights
def test_impress_makes_a_perturbed_frame_consistent_with_the_real_autoencoder():
    method = create("impress", steps=8, rate=0.05, noise=0)
    perturbed = create("gaussian-noise", sigma=0.1).apply(clip(1, 16, 16), 0)
    purified = method.apply(perturbed, 0)
    assert inconsistency(method.model, purified) < 0.7 * inconsistency(method.model, perturbed)
