import math
from statistics import fmean

import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from uvcg import Sample
from uvcg.metrics.pixel import Flicker, Psnr, Ssim


@pytest.mark.parametrize("height", [11, 40, 58, 59, 130])  # One band of rows, or several.
@pytest.mark.parametrize("brightness", [1, 0.1])
def test_both_agree_with_scikit_image(noisy_pair, brightness, height):
    reference, other = (clip * brightness for clip in noisy_pair(height=height))
    pairs = list(zip(reference.double().numpy(), other.double().numpy(), strict=True))
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    psnr = fmean(peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs)
    ssim = fmean(
        structural_similarity(*pair, data_range=1, channel_axis=0, **wang) for pair in pairs
    )
    assert Psnr().score(Sample(reference, other)) == pytest.approx(psnr, abs=1e-4)
    assert Ssim().score(Sample(reference, other)) == pytest.approx(ssim, abs=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("untouched", "decibels"), [(0, 20), (1, 20.458), (9, 30)])
def test_untouched_frames_do_not_hide_the_others_error(untouched, decibels):
    clip = torch.full((10, 3, 8, 8), 0.5)
    brighter = torch.cat([clip[:untouched], clip[untouched:] + 0.1])
    assert Psnr().score(Sample(clip, brighter)) == pytest.approx(decibels, abs=1e-3)


@pytest.mark.parametrize(("levels", "flicker"), [([8, 8, 8], 0), ([8, -8, -4], 10)])
def test_flicker_is_that_of_the_perturbation_and_not_of_the_clip(levels, flicker):
    clip = torch.rand(3, 3, 8, 8)
    perturbed = clip + torch.tensor(levels).view(3, 1, 1, 1) / 255
    assert Flicker().score(Sample(clip, perturbed)) == pytest.approx(flicker, abs=1e-3)


@pytest.mark.filterwarnings("error")
def test_identical_clips(noisy_pair):
    clip, _ = noisy_pair()
    assert Psnr().score(Sample(clip, clip)) == math.inf
    assert Ssim().score(Sample(clip, clip)) == pytest.approx(1)
