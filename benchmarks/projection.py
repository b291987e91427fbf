"""Projects the hours that `table-1` and `paper-mini` take on a GPU, from counted operations.

The real networks are traced on PyTorch's meta device, and each card's rates are assumptions.
Starting processes, loading weights and scoring are left out.
"""

import math
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from editors import random_weights  # noqa: TID251 - the script beside this one
from uvcg.editors.diffusion.propagation import Propagation
from uvcg.harness.models import vae
from uvcg.harness.models.denoiser import Denoiser
from uvcg.harness.suite.load import checked, load_suite

RATES = {"H100": (250, 150), "RTX 4090": (80, 55), "T4": (17, 5)}
"""TFLOP/s in a float16 U-Net, and in an autoencoder."""
SIDE, META = 512, torch.device("meta")


def counted(work: Callable[[], object]) -> float:
    """The TFLOP that some work takes."""
    with FlopCounterMode(display=False) as counter:
        work()
    return float(counter.get_total_flops()) / 1e12


def latents(frames: int, channels: int = 4) -> torch.Tensor:
    return torch.empty(frames, channels, SIDE // 8, SIDE // 8, device=META)


def one_pass(denoiser: Denoiser) -> float:
    inputs = latents(1, denoiser.unet.config.in_channels)
    return counted(lambda: denoiser.predict(inputs, 1, denoiser.embed("")))


def tokenflow_step(denoiser: Denoiser, frames: int) -> float:
    flow = Propagation(denoiser, denoiser.embed("").repeat(3, 1, 1), 8, inject=True)
    return counted(
        partial(flow.predict, latents(frames), latents(frames), 1, [*range(0, frames, 8)])
    )


def main() -> None:
    """Print each suite's operations, and its hours on each card."""
    with patch("uvcg.harness.models.denoiser.require_finite", lambda tensor: tensor):
        with random_weights("instruct-pix2pix", META) as denoiser:
            pix2pix = one_pass(denoiser)
        with random_weights("sd-2.1", META) as denoiser:
            unet, network = one_pass(denoiser), vae.read_vae("sd-2.1")
            # Keyframes attend to each other, so a step is quadratic in the clip's length.
            lengths = 8, 16, 24
            step = np.poly1d(np.polyfit(lengths, [tokenflow_step(denoiser, n) for n in lengths], 2))
    frame = torch.empty(1, 3, SIDE, SIDE, device=META)
    encode = counted(lambda: network.encoder(frame))
    decode = counted(lambda: network.decoder(latents(1)))
    gradient = counted(lambda: network.encoder(frame.requires_grad_()).sum().backward())
    print(f"TFLOP: U-Net {unet:.2f}, encode {encode:.2f}, decode {decode:.2f}, step {gradient:.2f}")

    for suite in (checked(load_suite(name)) for name in ("table-1", "paper-mini")):
        tokenflow, zero, _ = (spec.create() for spec in suite.editors)
        # SD 1.4 and 2.1 share an encoder, so rows that differ only in their model are made once.
        rows = {(s.name, s.parameters.get("shape")): s.create() for s in suite.protectors}
        protectors = list(rows.values())
        versions = len(protectors) + suite.second_seed
        in_unet = in_autoencoder = 0.0
        for clip in suite.chosen_clips:
            frames, prompts = clip.frames or 0, len(clip.prompts)
            # Each of text2video-zero's chunks is led by a copy of the first frame.
            slots = frames + math.ceil(frames / (zero.chunk_size - 1))
            each_prompt = tokenflow.steps * step(frames) + zero.steps * 2 * slots * pix2pix
            inversion = frames * unet * (tokenflow.inversion_steps or 500)
            in_unet += versions * (inversion + prompts * each_prompt)
            # Three editors and the latent metric encode, and the pocket model makes one edit.
            in_autoencoder += versions * frames * (4 * encode + (2 * prompts + 1) * decode)
            in_autoencoder += gradient * sum(
                each.planned_evaluations(frames) for each in protectors
            )
        print(
            f"{suite.name}: {in_unet:,.0f} TFLOP in U-Nets, {in_autoencoder:,.0f} in autoencoders"
        )
        for card, (fast, slow) in RATES.items():
            print(f"  {card}: {(in_unet / fast + in_autoencoder / slow) / 3600:.2f} h, projected")


if __name__ == "__main__":
    main()
