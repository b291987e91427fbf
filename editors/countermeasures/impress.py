"""IMPRESS (Cao et al., 2023)."""

import math

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from uvcg.harness.contracts import Countermeasure
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.lpips import SMALLEST_SIDES, VGG, load_lpips
from uvcg.harness.models.vae import DEFAULT_VAE, load_vae, vae_checkpoint, vae_strides
from uvcg.harness.util.errors import IncompatibleError
from uvcg.harness.util.frames import pad_to_multiple
from uvcg.harness.util.parameters import ModelName

_ADAM_EPSILON = 1e-5
_FINAL_RATE = 1e-5


class Impress(Countermeasure):
    """Moves each frame towards one that the autoencoder reproduces, keeping its look.

    The defaults are the authors' against PhotoGuard. As in their code, `rate` and `noise` apply
    to pixels scaled to [-1, 1].

    It minimises MSE(VAE(x), x) + lpips_weight · max(LPIPS-VGG(x, input) − lpips_budget, 0). Unlike
    AAAAAAsuka/Impress, it runs in float32, keeps the frame size, and defaults to `sd-vae` rather
    than the inpainting model's autoencoder. Each step is a backward pass through the whole
    autoencoder and VGG, so it costs far more than the other countermeasures. It skips video
    autoencoders.
    """

    version = 1
    libraries = ("diffusers", "lpips", "torchvision")

    model: ModelName = DEFAULT_VAE
    """Whose autoencoder the attacker purifies with."""
    steps: int = Field(100, ge=1)
    """Adam's steps on each frame."""
    rate: float = Field(0.01, gt=0)
    """Adam's first learning rate, which decays along a cosine."""
    noise: float = Field(0.1, ge=0)
    """The standard deviation of the noise added at the start."""
    lpips_budget: float = Field(0.1, ge=0)
    """The LPIPS-VGG distance from the input that goes unpunished."""
    lpips_weight: float = Field(0.1, ge=0)
    """The weight of any distance beyond that, against the reconstruction's squared error."""

    def checkpoints(self) -> list[Checkpoint]:
        return [vae_checkpoint(self.model), VGG]

    def check(self) -> None:
        if vae_strides(self.model).temporal > 1:
            raise IncompatibleError("impress purifies single frames: name an image autoencoder")

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        height, width = frames.shape[-2:]
        multiple = vae_strides(self.model).spatial
        if min(height, width) < SMALLEST_SIDES["vgg"]:
            multiple = math.lcm(multiple, SMALLEST_SIDES["vgg"])
        # From NumPy, so that an editor that seeds torch alike does not draw the same noise.
        generator = np.random.default_rng(seed)
        purified = []
        for frame in (2 * pad_to_multiple(frames.to(device()), multiple) - 1).split(1):
            noise = torch.from_numpy(generator.standard_normal(frame.shape, np.float32))
            purified.append(self._purify(frame, frame + self.noise * noise.to(frame.device)))
        return torch.cat(purified)[..., :height, :width] / 2 + 0.5

    @torch.enable_grad()
    def _purify(self, original: Tensor, start: Tensor) -> Tensor:
        vae, lpips = load_vae(self.model), load_lpips("vgg")
        frame = start.detach().requires_grad_()
        optimiser = torch.optim.Adam([frame], self.rate, eps=_ADAM_EPSILON)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.steps, _FINAL_RATE)
        for _ in range(self.steps):
            optimiser.zero_grad()
            # One backward pass for each term, so that the two networks' graphs are never held
            # together.
            functional.mse_loss(vae(frame).sample, frame).backward()
            excess = lpips(frame, original).squeeze() - self.lpips_budget
            (self.lpips_weight * excess.relu()).backward()
            optimiser.step()
            schedule.step()
            frame.detach().clamp_(-1, 1)
        return frame.detach()
