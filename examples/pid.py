"""PID as a defence of your own: `uvcg run quick --protector pid.py:PID`."""

import torch

import uvcg


class PID(uvcg.EncoderProtector):
    """Pushes the posterior's mean and log-variance away from the clean frame's."""

    window = 1
    steps: int = 1000

    def protect(self, window: uvcg.Window, state: uvcg.State) -> tuple[torch.Tensor, uvcg.State]:
        clean = torch.cat(self.encoder.posterior(window.frames))
        frames = window.project(window.frames + window.noise())
        for _ in range(self.steps):
            moved = torch.cat(self.encoder.posterior(frames.requires_grad_()))
            (gradient,) = torch.autograd.grad((moved - clean).square().sum(), frames)
            frames = window.project(frames.detach() + gradient.sign() / 255)
        return frames, state
