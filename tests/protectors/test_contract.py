"""The protectors' contract, and the controls. tests/methods holds every protector to it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.plugins import Faulty
from support.protect import run_protector
from uvcg import ContractError, Protector, Window, check_method
from uvcg.harness.run.protection import check_budget
from uvcg.harness.util.frames import to_frames, to_pixels


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("loud", "over budget by 2"),
        ("unclamped", "clamp them"),
        ("nan", "NaN"),
        ("short", "8 frames of 36×28 came back as 7"),
        ("stateless", r"must return \(frames, state\)"),
        ("unseeded", "same seed"),
    ],
)
def test_the_contract_catches(fault, complaint):
    with pytest.raises(ContractError, match=complaint):
        check_method(Faulty(fault=fault))


def test_the_contract_catches_hidden_state_behind_a_long_window():
    class Forgetful(Protector):
        window = 16
        _calls: int = 0

        def protect(self, window, state):
            self._calls += 1
            return window.project(window.frames + self._calls / 255), state

    with pytest.raises(ContractError, match="passes between windows"):
        check_method(Forgetful())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 255), st.integers(0, 2**31), st.floats(0, 1e3))
def test_projection_meets_the_budget_once_rounded(epsilon, seed, scale):
    generator = torch.Generator().manual_seed(seed)
    pixels = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 16, 16, 3)
    window = Window(to_frames(pixels), None, epsilon, generator, 0, "ramp", 1)
    projected = window.project(window.frames + scale * window.noise())
    check_budget(pixels, to_pixels(projected), epsilon)
    assert torch.equal(window.project(projected), projected)


def test_the_controls_have_their_stated_loudness():
    grey = np.full((2, 64, 64, 3), 128, np.uint8)
    uniform, signs = (run_protector(n, grey)[0].astype(int) - 128 for n in ("noise", "sign-noise"))
    assert set(np.unique(signs)) == {-15, 15}
    assert uniform.std() == pytest.approx(15 / 3**0.5, rel=0.02)
    assert not np.array_equal(signs, run_protector("sign-noise", grey, seed=1)[0].astype(int) - 128)
