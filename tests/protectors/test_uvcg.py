"""`uvcg` against Algorithm 1 written plainly, on diffusers' own float32 encoder."""

import numpy as np
import pytest
import torch

from support.clips import pan
from support.protect import run_protector
from uvcg.harness.media.codec import transcode
from uvcg.harness.models.device import device, gradient_dtype
from uvcg.harness.models.vae import read_vae
from uvcg.harness.run.protection import seeded
from uvcg.harness.util.frames import to_frames, to_pixels
from uvcg.protectors.uvcg import UVCG

CLIP, TARGET = pan("astronaut", 3), pan("coffee", 2)
EPSILON, STEP = 15 / 255, 2 / 255


def latent(vae, frames):
    return vae.encode(2 * frames - 1).latent_dist.mean


def algorithm_1(vae, clip, target, steps, seed):
    with seeded(seed, 0) as generator:
        delta = (2 * torch.rand(to_frames(clip[:1]).shape, generator=generator) - 1) * EPSILON
    protected = []
    for index, frame in enumerate(to_frames(clip).split(1)):
        goal = latent(vae, to_frames(target[index % len(target)][None]))
        delta = (frame + delta).clamp(0, 1) - frame
        for _ in range(steps):
            delta.requires_grad_()
            (gradient,) = torch.autograd.grad(
                (latent(vae, frame + delta) - goal).square().sum(), delta
            )
            delta = (delta.detach() - STEP * gradient.sign()).clamp(-EPSILON, EPSILON)
            delta = (frame + delta).clamp(0, 1) - frame
        protected.append(frame + delta)
    return to_pixels(torch.cat(protected))


def pull(vae, clip, protected, target):
    cycled = target[np.arange(len(clip)) % len(target)]
    before, after, goal = (latent(vae, to_frames(pixels)) for pixels in (clip, protected, cycled))
    distances = [(z - goal).square().sum((1, 2, 3)) for z in (after, before)]
    return float((1 - distances[0] / distances[1]).mean())


@pytest.mark.parametrize("steps", [1, 2, 3, 5])
def test_float32_follows_algorithm_1_step_for_step(tiny_vae, monkeypatch, steps):
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    monkeypatch.setenv("UVCG_DTYPE", "float32")
    ours, cost = run_protector("uvcg", CLIP, TARGET, model=tiny_vae, steps=steps)
    np.testing.assert_array_equal(ours, algorithm_1(read_vae(tiny_vae), CLIP, TARGET, steps, 0))
    assert cost.gradient_evaluations == len(CLIP) * steps


def mean_pulls(model, clip, steps):
    vae = read_vae(model)
    runs = [
        (
            run_protector("uvcg", clip, TARGET, seed=seed, model=model, steps=steps)[0],
            algorithm_1(vae, clip, TARGET, steps, seed),
        )
        for seed in range(3)
    ]
    return np.mean([[pull(vae, clip, result, TARGET) for result in run] for run in runs], axis=0)


@pytest.mark.weights
def test_this_machines_tuned_path_is_as_strong_on_the_real_encoder():
    if gradient_dtype() == torch.float32 and device().type == "cpu":
        pytest.skip("in float32 on a CPU, other tests hold the gradient and the steps exactly")
    ours, plain = mean_pulls("sd-vae", CLIP[:2], steps=10)
    assert plain > 0.2
    assert ours == pytest.approx(plain, abs=0.02)


def test_bfloat16_is_as_strong(tiny_vae, monkeypatch):
    monkeypatch.setenv("UVCG_DTYPE", "bfloat16")
    ours, plain = mean_pulls(tiny_vae, CLIP[:2], steps=10)
    assert plain > 0.2
    assert ours == pytest.approx(plain, abs=0.02)


def test_defaults_are_the_papers():
    uvcg = UVCG()
    assert (uvcg.steps, uvcg.step_size, uvcg.warm_start, uvcg.target_order) == (
        200,
        2,
        True,
        "video",
    )


@pytest.mark.parametrize(("warm_start", "inherits"), [(True, True), (False, False)])
def test_warm_start_carries_the_perturbation(tiny_vae, warm_start, inherits):
    grey = np.full((2, 16, 16, 3), 128, np.uint8)
    out, _ = run_protector("uvcg", grey, TARGET, model=tiny_vae, steps=1, warm_start=warm_start)
    assert (np.abs(out[1].astype(int) - out[0]).max() <= 2) == inherits


def test_target_orders():
    def order(name):
        uvcg = UVCG(target_order=name)
        return [uvcg.target_index(frame, 6, seed=0) for frame in range(8)]

    assert order("video") == [0, 1, 2, 3, 4, 5, 0, 1]
    assert order("fixed") == [0] * 8
    assert sorted(order("shuffled")[:6]) == list(range(6)) != order("shuffled")[:6]


@pytest.mark.weights
def test_fast_beats_algorithm_1_at_equal_cost():
    vae, clip = read_vae("sd-vae"), CLIP[:2]
    plain, plain_cost = run_protector("uvcg", clip, TARGET, steps=15)
    fast, fast_cost = run_protector("uvcg-fast", clip, TARGET, steps=15)
    assert fast_cost.gradient_evaluations == plain_cost.gradient_evaluations
    assert pull(vae, clip, fast, TARGET) > pull(vae, clip, plain, TARGET) + 0.02


def test_robust_keeps_more_than_algorithm_1_after_h264(tiny_vae):
    # Ten frames reach a second window, and give the codec predicted frames to squeeze.
    vae, clip, target = read_vae(tiny_vae), pan("astronaut", 10, 64, 64), pan("coffee", 10, 64, 64)
    robust, plain = (
        transcode(run_protector(name, clip, target, model=tiny_vae, steps=15)[0], "h264", 23)
        for name in ("uvcg-robust", "uvcg")
    )
    assert pull(vae, clip, robust, target) > pull(vae, clip, plain, target) + 0.02
