"""`uvcg-fast` against Algorithm 1 in plain float32, side by side on this machine.

Algorithm 1 takes 1,600 steps a clip, so its strength is read from its entry and only its
step is timed, before and after each of `uvcg-fast`'s clips. Needs DAVIS: run `uvcg davis` first.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import torch
from rich.console import Console
from torch.utils.flop_counter import FlopCounterMode

import uvcg
from uvcg.harness.api import run_suite
from uvcg.harness.models.device import device, gradient_dtype, synchronise
from uvcg.harness.models.vae import read_vae
from uvcg.harness.store.entries import read_entry
from uvcg.harness.suite.load import load_suite

ENTRY = Path(__file__).parents[1] / "results" / "entries" / "davis-cpu" / "uvcg.zip"
CLIPS = ("car-roundabout", "horsejump-high", "parkour")
METRICS = ["psnr", "latent-pull"]
LEAST_SPEEDUP, MOST_PULL_LOST = 10, 0.01


def seconds_for(function: Callable[[], object], repeats: int = 8) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        synchronise()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def plain_step(side: int) -> Callable[[], object]:
    """A forward pass and the input's gradient, through diffusers' frozen float32 encoder."""
    vae = read_vae("sd-vae").to(device())
    frame = torch.rand(1, 3, side, side, device=device(), requires_grad=True)
    return lambda: vae.encode(frame).latent_dist.mean.square().sum().backward()


def run_fast(clip: str) -> uvcg.Record:
    settings = {"protectors": ["uvcg-fast"], "only": [clip], "countermeasures": ["none"]}
    with TemporaryDirectory() as folder:
        suite = load_suite("davis-cpu", settings=settings | {"editors": [], "metrics": METRICS})
        return run_suite(suite, Path(folder), Console(stderr=True), fresh=True).records[0]


def main() -> int:
    stored = [each for each in read_entry(ENTRY).perturbations if each.clip.name in CLIPS]
    step = plain_step(stored[0].clip.width)
    rows, paces = [], []
    for slow in sorted(stored, key=lambda each: each.clip.name):
        before, fast, after = seconds_for(step), run_fast(slow.clip.name), seconds_for(step)
        if len({(each.clip.sha256, each.clip.target_sha256) for each in (fast, slow)}) > 1:
            sys.exit(f"your {slow.clip.name} differs from the stored one in results/davis-cpu")
        assert slow.cost is not None
        assert fast.cost is not None
        assert slow.cost.gradient_evaluations is not None
        assert fast.cost.gradient_evaluations is not None
        plain = mean([before, after])
        paces.append((plain, fast.cost.step_seconds or 0))
        rows.append(
            {
                "uvcg pull": slow.claims["none"]["latent-pull"],
                "fast pull": fast.scores["latent-pull"],
                "uvcg dB": slow.claims["none"]["psnr-visibility"],
                "fast dB": fast.scores["psnr-visibility"],
                "uvcg evaluations": slow.cost.gradient_evaluations,
                "fast evaluations": fast.cost.gradient_evaluations,
                "plain seconds (projected)": plain * slow.cost.gradient_evaluations,
                "fast seconds": fast.cost.protect_seconds,
            }
        )
        print(slow.clip.name, {key: round(value, 3) for key, value in rows[-1].items()})
    means = {key: mean(row[key] for row in rows) for key in rows[0]}
    print("mean", {key: round(value, 3) for key, value in means.items()})

    with FlopCounterMode(display=False) as counter:
        step()
    matrix = torch.rand(2048, 2048, device=device(), dtype=gradient_dtype())
    print(fast.environment.hardware)
    print(f"matrix product: {2 * 2048**3 / seconds_for(lambda: matrix @ matrix) / 1e9:.0f} GFLOP/s")
    for name, pace in zip(("plain", "tuned"), map(mean, zip(*paces, strict=True)), strict=True):
        print(f"{name} step: {pace:.3f} s, {counter.get_total_flops() / pace / 1e9:.0f} GFLOP/s")

    speedup = means["plain seconds (projected)"] / means["fast seconds"]
    lost = means["uvcg pull"] - means["fast pull"]
    print(f"{speedup:.1f}× less time, at a latent-pull {-lost:+.3f} from Algorithm 1's")
    return int(speedup < LEAST_SPEEDUP or lost > MOST_PULL_LOST)


if __name__ == "__main__":
    sys.exit(main())
