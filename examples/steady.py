"""A defence with a temporal term: `uvcg run quick --protector steady.py:Steady`."""

import torch

import uvcg


class Steady(uvcg.EncoderProtector):
    """Pushes each latent away from the clean one, with a perturbation that flickers little."""

    window = 1
    steps: int = 50
    smoothness: float = 1.0

    def protect(self, window: uvcg.Window, state: uvcg.State) -> tuple[torch.Tensor, uvcg.State]:
        clean = self.encoder.latents(window.frames)
        previous = state["perturbation"] if state else window.noise()
        frames = window.project(window.frames + previous)
        for _ in range(self.steps):
            ascent = self.encoder.gradient(frames, clean)
            ascent = ascent / ascent.abs().mean().clamp(min=1e-12)
            if state:
                flicker = (frames - window.frames - previous) / window.budget
                ascent = ascent - self.smoothness * flicker
            frames = window.project(frames + ascent.sign() / 255)
        return frames, {"perturbation": frames - window.frames}
