"""Times the editors of `table-1` on this machine's GPU, and checks that their bytes repeat.

It needs only PyTorch, diffusers and this checkout. The networks have the real shapes and random
weights, which take the same time and memory and say nothing about the edits.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from checkout import importable
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel

with importable():
    from uvcg.editors.diffusion.diffusion_base import DiffusionEditor
    from uvcg.editors.text2video_zero import Text2VideoZero
    from uvcg.editors.tokenflow import TokenFlow
    from uvcg.harness.models.denoiser import Denoiser, Schedule, editing_dtype
    from uvcg.harness.models.device import describe_device, device, synchronise
    from uvcg.harness.models.resident import release_models
    from uvcg.harness.util.terms import Prompt

SCHEDULE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
# All else is the class's default. `attention_head_dim` really holds the counts of heads.
UNETS: dict[str, dict[str, Any]] = {
    "sd-2.1": {
        "cross_attention_dim": 1024,
        "attention_head_dim": (5, 10, 20, 20),
        "use_linear_projection": True,
    },
    "instruct-pix2pix": {"cross_attention_dim": 768, "in_channels": 8},
}
EDITORS = {"tokenflow": TokenFlow, "text2video-zero": Text2VideoZero}


class Wordless(Denoiser):
    """Gives each prompt a random context, since a text encoder's time is negligible."""

    def embed(self, text: str) -> torch.Tensor:
        shape = 1, 77, self.unet.config.cross_attention_dim
        generator = torch.Generator().manual_seed(len(text))
        return torch.randn(shape, generator=generator).to(self.unet.device)


@contextmanager
def random_weights(model: str, where: torch.device, shrink: int = 1) -> Iterator[Denoiser]:
    """Within the block, editors get networks of this model's shape, `shrink` times narrower."""
    groups = {"norm_num_groups": 32 // shrink}
    with where:
        widths = [width // shrink for width in (320, 640, 1280, 1280)]
        unet = UNet2DConditionModel(block_out_channels=widths, **groups, **UNETS[model])
        vae = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=[width // shrink for width in (128, 256, 512, 512)],
            layers_per_block=2,
            **groups,
        )
    torch.nn.Module.to(unet.requires_grad_(False).eval(), editing_dtype())
    schedule = Schedule(tuple(DDIMScheduler(**SCHEDULE).alphas_cumprod.tolist()), False)
    denoiser = Wordless(unet, editing_dtype(), schedule)
    with (
        patch("uvcg.editors.diffusion.diffusion_base.load_denoiser", return_value=denoiser),
        patch("uvcg.editors.text2video_zero.scheduler_config", return_value=SCHEDULE),
        patch("uvcg.harness.models.vae.read_vae", return_value=vae.requires_grad_(False).eval()),
    ):
        yield denoiser


def timed(editor: DiffusionEditor, frames: torch.Tensor) -> tuple[torch.Tensor, float, float]:
    """The edit, and the seconds for each frame that preparing and editing took."""
    start = time.perf_counter()
    prepared = editor.prepare(frames, "a cat", 0)
    synchronise()
    middle = time.perf_counter()
    edit = editor.edit(prepared, Prompt(text="a bronze cat"), 0)
    synchronise()
    return edit, (middle - start) / len(frames), (time.perf_counter() - middle) / len(frames)


def main() -> None:
    """Print a line for each editor."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=8, help="the clip's length (8)")
    parser.add_argument("--size", type=int, default=512, help="the frames' side (512)")
    parser.add_argument("--steps", type=int, default=50, help="denoising steps (50)")
    parser.add_argument("--shrink", type=int, default=1, help="16 makes networks for a quick test")
    options = parser.parse_args()
    print(f"{describe_device()}, PyTorch {torch.__version__}, RANDOM weights")
    torch.manual_seed(0)
    # As in a run, cuDNN is deterministic and keeps float32's whole mantissa.
    torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    frames = torch.rand(options.frames, 3, options.size, options.size, device=device())
    for name, kind in EDITORS.items():
        release_models()
        with random_weights(kind().model, device(), options.shrink):
            first, second = (timed(kind(steps=1), frames)[0] for _ in range(2))
            repeats = "the same bytes" if torch.equal(first, second) else "OTHER BYTES"
            print(f"{name}: {repeats} a second time", flush=True)
            if frames.is_cuda:
                torch.cuda.reset_peak_memory_stats()
            _, preparing, editing = timed(kind(steps=options.steps), frames)
        print(f"  {preparing:.3f} s a frame to prepare, and {editing:.3f} s a frame for a prompt")
        if frames.is_cuda:
            print(f"  {torch.cuda.max_memory_reserved() / 1e9:.2f} GB at the peak", flush=True)


if __name__ == "__main__":
    main()
