import pytest
import torch

from support.clips import pan
from uvcg.editors.countermeasures.subtract_pattern import SubtractPattern
from uvcg.harness.util.frames import to_frames

MOVING = to_frames(pan("coffee", 8, 64, 64))
STILL = MOVING[:1].repeat(4, 1, 1, 1)


def signs(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).sign() * 15 / 255


def share_left(clean, perturbation):
    protected = (clean + perturbation).clamp(0, 1)
    cleaned = SubtractPattern().apply(protected, 0)
    return ((cleaned - clean).norm() / (protected - clean).norm()).item()


@pytest.mark.parametrize(("period", "most"), [(8, 0.4), (13, 0.55)])
def test_a_tile_is_removed_even_from_one_frame_and_better_with_more_copies(period, most):
    assert share_left(STILL[:1], signs(3, period, period).repeat(1, 8, 8)[:, :64, :64]) < most


def test_a_static_pattern_is_removed_from_a_moving_picture():
    assert share_left(MOVING, signs(3, 64, 64)) < 0.6


def test_noise_that_changes_with_every_frame_stays():
    assert share_left(MOVING, signs(*MOVING.shape)) > 0.9


@pytest.mark.parametrize("clean", [MOVING, STILL, torch.zeros(2, 3, 1, 1)])
def test_a_clean_picture_is_not_taken_for_a_pattern(clean):
    assert (SubtractPattern().apply(clean, 0) - clean).abs().mean() < 2 / 255


def test_no_pixel_moves_by_more_than_the_limit():
    protected = (MOVING + signs(3, 8, 8).repeat(1, 8, 8)).clamp(0, 1)
    change = SubtractPattern(limit=4).apply(protected, 0) - protected
    assert change.abs().max().item() == pytest.approx(4 / 255, abs=1e-6)
