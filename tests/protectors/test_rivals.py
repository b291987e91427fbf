import numpy as np
import torch

from support.clips import pan
from support.protect import run_protector
from uvcg.harness.models.vae import load_autoencoder
from uvcg.harness.util.frames import to_frames

CLIP = pan(frames=3)


def test_photoguard_approaches_grey_frame_by_frame(tiny_vae):
    def protect(clip):
        return run_protector("photoguard-encoder", clip, model=tiny_vae, steps=10)[0]

    grey = load_autoencoder(tiny_vae).encode(torch.full((1, 3, 32, 32), 0.5))
    before, after = (
        (load_autoencoder(tiny_vae).encode(to_frames(pixels)) - grey).norm()
        for pixels in (CLIP, protect(CLIP))
    )
    assert after < 0.9 * before
    other_start = np.concatenate([pan("coffee", 1), CLIP[1:]])
    np.testing.assert_array_equal(protect(other_start)[1:], protect(CLIP)[1:])


def prime_style(model, **parameters):
    return run_protector("prime-style", CLIP, model=model, steps=15, candidates=3, **parameters)


def test_prime_skips_frames_that_are_unlike_the_earlier_ones(tiny_vae):
    protected, cost = prime_style(tiny_vae, threshold=1.0)
    assert cost.counts == {"iterations": 15, "frames_skipped": 2}
    np.testing.assert_array_equal(protected[1:], CLIP[1:])


def test_prime_stops_at_the_second_check_when_likeness_rises(tiny_vae, monkeypatch):
    # For each later frame: its clean likeness, then one at each check.
    likenesses = iter([0.9, 0.7, 0.8, 0.9, 0.7, 0.6, 0.5])
    monkeypatch.setattr("uvcg.protectors.prime_base._likeness", lambda *_: next(likenesses))
    _, cost = prime_style(tiny_vae)
    assert cost.counts == {"iterations": 15 + 10 + 15}
    assert cost.gradient_evaluations == 40
