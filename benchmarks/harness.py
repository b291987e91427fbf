"""The harness's own speed and memory, as ratios from one run. It exits with 1 if one is missed."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe
from PIL import Image
from skimage import data

from uvcg.harness.util.frames import Pixels

WIDTH, HEIGHT = 1280, 720
FEW, MANY = 9, 90
MOST_SLOWDOWN, MOST_GROWTH = 3, 1.2
FFMPEG_FILTERS = {"psnr": "psnr", "vmaf": "libvmaf"}
RESULTS = Path(__file__).parents[1] / "tests" / "formats" / "1"
UVCG = str(Path(sys.executable).with_name("uvcg"))
WITHOUT_TORCH = {
    "uvcg cache": [UVCG, "cache"],
    "uvcg list uvcg": [UVCG, "list", "uvcg"],
    "load_results": [sys.executable, "-c", f"import uvcg; uvcg.load_results({str(RESULTS)!r})"],
}


def clip(count: int, noise: int) -> Iterator[Pixels]:
    """A pan across a photograph, with fixed noise of up to `noise` levels."""
    still = np.asarray(Image.fromarray(data.astronaut()).resize((WIDTH + MANY, HEIGHT)))
    change = np.random.default_rng(0).integers(-noise, noise + 1, still.shape)
    noisy = (still + change).clip(0, 255).astype(np.uint8)
    return (noisy[:, shift : shift + WIDTH] for shift in range(count))


def write_raw_pair(folder: Path, count: int) -> list[Path]:
    """Uncompressed RGB, so that no decoder's time is counted."""
    paths = [folder / f"{count}-{noise}.rgb" for noise in (0, 15)]
    for path, noise in zip(paths, (0, 15), strict=True):
        with path.open("wb") as file:
            file.writelines(frame.tobytes() for frame in clip(count, noise))
    return paths


def ffmpeg(inputs: list[Path], *options: str | Path) -> None:
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{WIDTH}x{HEIGHT}", "-i"]
    arguments = [argument for path in inputs for argument in (*raw, str(path))]
    subprocess.run([get_ffmpeg_exe(), "-v", "error", *arguments, *options], check=True)


def filter_raw(graph: str, inputs: list[Path]) -> None:
    ffmpeg(inputs, "-lavfi", graph, "-f", "null", "-")


def score_raw(name: str, inputs: list[Path]) -> None:
    """Score as every command does, from 8-bit RGB frames."""
    from uvcg.harness import registry
    from uvcg.harness.run.stages import score

    reference, other = (np.memmap(path, mode="r").reshape(-1, HEIGHT, WIDTH, 3) for path in inputs)
    score(registry.create("metric", name), reference, other)


def seconds_per_frame(work: Callable[[list[Path]], None], pairs: list[list[Path]]) -> float:
    """CPU time, with that of subprocesses, less the start-up that a short clip pays too."""

    def seconds(pair: list[Path]) -> float:
        start = time.process_time() + sum(os.times()[2:4])
        work(pair)
        return time.process_time() + sum(os.times()[2:4]) - start

    _, few, many = (seconds(pair) for pair in (pairs[0], *pairs))  # The first call imports.
    return (many - few) / (MANY - FEW)


def peak_gigabytes(pair: list[Path]) -> float:
    videos = [path.with_suffix(".mp4") for path in pair]
    for path, video in zip(pair, videos, strict=True):
        ffmpeg([path], "-preset", "ultrafast", "-pix_fmt", "yuv420p", video)
    metrics = [f"--metric={name}" for name in ("psnr", "ssim", "vmaf")]
    environment = os.environ | {"UVCG_ISOLATE": "0"}  # Or the peak would leave the worker out.
    command = [str(word) for word in (UVCG, "score", *videos, *metrics)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("uvcg score failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def imports_torch(command: list[str]) -> bool:
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    log = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return "torch" in log.stderr.split()


def main() -> int:
    missed = False
    for label, command in WITHOUT_TORCH.items():
        missed |= (imported := imports_torch(command))
        print(f"{label}: {'imports' if imported else 'does not import'} PyTorch")
    with TemporaryDirectory() as folder:
        pairs = [write_raw_pair(Path(folder), count) for count in (FEW, MANY)]
        # Before this process imports PyTorch, because a child's peak starts from its parent's.
        few, many = map(peak_gigabytes, pairs)
        missed |= many > MOST_GROWTH * few
        print(
            f"uvcg score: {few:.2f} GB for {FEW} frames of 720p, {many:.2f} GB for {MANY}", end=""
        )
        print(f" ({many / few:.2f}×, at most {MOST_GROWTH}×)", flush=True)
        for name, graph in FFMPEG_FILTERS.items():
            ours = seconds_per_frame(partial(score_raw, name), pairs)
            theirs = seconds_per_frame(partial(filter_raw, graph), pairs)
            missed |= ours > MOST_SLOWDOWN * theirs
            print(f"{name}: {1000 * ours:.1f} ms a frame, FFmpeg {1000 * theirs:.1f} ms", end="")
            print(f" ({ours / theirs:.2f}×, at most {MOST_SLOWDOWN}×)", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
