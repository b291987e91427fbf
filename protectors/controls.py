"""The controls: what doing nothing, or adding noise with no aim, achieves."""

import torch
from torch import Tensor

from uvcg.harness.contracts import Protector, State, Window


class Unprotected(Protector):
    """Control: leaves the clip as it is."""

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        return window.frames, state


class UniformNoise(Protector):
    """Control: uniform noise within ±ε, the paper's baseline."""

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        return window.project(window.frames + window.noise()), state


class SignNoise(Protector):
    """Control: random ±ε, as loud as a perturbation can be."""

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        noise = torch.where(window.noise() < 0, -window.budget, window.budget)
        return window.project(window.frames + noise), state
