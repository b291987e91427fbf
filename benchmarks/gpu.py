"""Times the paper's workload, then each way of arranging the encoder's step, on this machine's GPU.

It needs only PyTorch, diffusers and this checkout, which need not be installed, and it stops
within eight minutes. Without --model it uses random weights of Stable Diffusion's shape, which
take the same time and memory as the real ones and say nothing about protection.
"""

import argparse
import gc
import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from threading import Timer

import torch
from checkout import importable
from diffusers import AutoencoderKL
from diffusers.utils import logging
from torch import Tensor

with importable():
    from uvcg.harness.contracts import Protector, State, Window
    from uvcg.harness.models.device import describe_device, device, require_usable_gpu, synchronise
    from uvcg.harness.models.encoder import Arrangement, Encoder
    from uvcg.harness.models.resident import release_models
    from uvcg.harness.models.vae import read_vae
    from uvcg.harness.util.errors import InputError
    from uvcg.protectors.uvcg import UVCG
    from uvcg.protectors.uvcg_fast import FastUVCG
    from uvcg.protectors.uvcg_instant import InstantUVCG

LIMIT_SECONDS = 450
"""Eight minutes, less the time that the imports may take."""
EPSILON = 15
TIMED_STEPS = 10
STEP_FRAMES = 4


@dataclass(frozen=True)
class Variant:
    """One way to take the step."""

    label: str
    arrangement: Arrangement
    batch: int = 1
    compiled: bool = False
    graphed: bool = False


def variants() -> list[Variant]:
    """The default first, and those that compile last, since compiling may use up the time."""
    default = Arrangement.for_device()
    other_layout = replace(default, channels_last=not default.channels_last)
    other_norms = replace(default, recompute_norms=not default.recompute_norms)
    layout = "channels last" if other_layout.channels_last else "channels first"
    norms = "norms recomputed" if other_norms.recompute_norms else "norms kept"
    # The compiler chooses for itself what to keep, and cannot trace the hooks that do so here.
    plain = Arrangement(channels_last=True, forget_inputs=False)
    eager = [
        Variant(label, arrangement, batch)
        for label, arrangement in (
            ("default", default),
            (layout, other_layout),
            (norms, other_norms),
        )
        for batch in (1, 2, STEP_FRAMES)
    ]
    if device().type != "cuda":
        return eager
    return [
        *eager,
        *(Variant("CUDA graph", default, batch, graphed=True) for batch in (1, 2)),
        Variant("torch.compile", plain, compiled=True),
        Variant("torch.compile, CUDA graph", plain, compiled=True, graphed=True),
        Variant("torch.compile", plain, STEP_FRAMES, compiled=True),
    ]


def time_workload(protector: Protector, frames: int, size: int, most_seconds: float) -> str:
    """Protect the clip, or as many of its windows as `most_seconds` allows."""
    generator = torch.Generator().manual_seed(0)

    def window(start: int, count: int) -> Window:
        clip, targets = torch.rand(2, count, 3, size, size, generator=generator).to(device())
        return Window(clip, targets, EPSILON, generator, start, "noise", frames)

    protector.load()
    protector.warm_up(window(0, min(frames, protector.window_length(0))))
    state: State = {}
    done, seconds = 0, 0.0
    while done < frames and seconds < most_seconds:
        current = window(done, min(frames - done, protector.window_length(done)))
        start = clock()
        _, state = protector.protect(current, state)
        seconds += clock() - start
        done += len(current.frames)
    note = "" if done == frames else f"  projected from {done} of {frames} frames"
    return f"{seconds * frames / done:9.2f} s {peak_memory()}{note}"


def time_variant(variant: Variant, model: str, frames: Tensor) -> tuple[float, Tensor]:
    """The seconds that a step takes for each frame, and the first frame's gradient."""
    encoder = Encoder(read_vae(model), variant.arrangement)
    if variant.compiled:
        encoder.layers.compile(dynamic=False)
    batch = frames[: variant.batch].clone().requires_grad_()

    def step() -> Tensor:
        return torch.autograd.grad(encoder.posterior(batch)[0].square().sum(), batch)[0]

    timed = graphed(step) if variant.graphed else step
    for _ in range(2):
        gradient = timed()
    start = clock()
    for _ in range(TIMED_STEPS):
        timed()
    return (clock() - start) / TIMED_STEPS / variant.batch, gradient[0].cpu()


def graphed(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """The step as one CUDA graph. PyTorch asks for a warm-up on a side stream before capture."""
    synchronise()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    synchronise()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gradient = step()

    def replay() -> Tensor:
        graph.replay()
        return gradient

    return replay


def report_workloads(model: str, frames: int, size: int) -> None:
    """Each protector gets a share of the time, so that a slow GPU still reaches the variants."""
    print(f"\n{frames} frames of {size}×{size}")
    for label, protector, most_seconds in (
        ("uvcg-instant, 2 steps", InstantUVCG(model=model, steps=2), 15),
        ("uvcg-fast", FastUVCG(model=model), 25),
        ("uvcg", UVCG(model=model), 125),
    ):
        start_afresh()
        print(f"{label:36}{time_workload(protector, frames, size, most_seconds)}", flush=True)


def report_variants(model: str, size: int) -> None:
    """A variant is only worth having if its gradient's signs agree with the default's."""
    print("\nOne step for one frame, and the share of signs that equal the first row's")
    frames, reference = torch.rand(STEP_FRAMES, 3, size, size, device=device()), None
    for variant in variants():
        start_afresh()
        try:
            seconds, gradient = time_variant(variant, model, frames)
        except Exception as error:  # Too little memory, or no compiler, rules out only this row.
            result = f"failed: {type(error).__name__}: {str(error).partition(chr(10))[0]}"
        else:
            reference = gradient if reference is None else reference
            agreement = (gradient.sign() == reference.sign()).float().mean()
            result = f"{1000 * seconds:8.2f} ms {peak_memory()} {agreement:7.1%}"
        print(f"{f'{variant.label}, batch {variant.batch}':36}{result}", flush=True)


def clock() -> float:
    """Seconds, once the device has caught up."""
    synchronise()
    return time.perf_counter()


def start_afresh() -> None:
    """Free the last row's memory, and forget its peak."""
    gc.collect()
    release_models()
    if device().type == "cuda":
        torch.cuda.reset_peak_memory_stats()


def peak_memory() -> str:
    """What PyTorch reserved on the GPU since `start_afresh`."""
    return f"{torch.cuda.max_memory_reserved() / 1e9:6.2f} GB" if device().type == "cuda" else ""


def save_random_vae(folder: str) -> str:
    """Save an autoencoder of Stable Diffusion's shape, and return the name to load it by."""
    AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    ).save_pretrained(folder)
    return folder


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="an image autoencoder, such as sd-vae")
    parser.add_argument("--frames", type=int, default=40, help="the clip's length (40)")
    parser.add_argument("--size", type=int, default=512, help="the frames' side (512)")
    options = parser.parse_args()
    require_usable_gpu(expected=True)
    weights = f"the weights of {options.model}" if options.model else "RANDOM weights"
    print(f"{describe_device()}, PyTorch {torch.__version__}, {weights}")

    logging.set_verbosity_error()  # Each load would otherwise recommend accelerate.
    torch.manual_seed(0)
    with TemporaryDirectory() as folder:

        def stop() -> None:
            print(
                f"Stopped after {LIMIT_SECONDS} s: the remaining rows are unmeasured.", flush=True
            )
            shutil.rmtree(folder)
            os._exit(1)  # The compiler cannot be interrupted in any gentler way.

        timer = Timer(LIMIT_SECONDS, stop)
        timer.daemon = True
        timer.start()
        model = options.model or save_random_vae(folder)
        report_workloads(model, options.frames, options.size)
        report_variants(model, options.size)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
