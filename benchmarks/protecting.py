"""The speed of `uvcg protect`, and what each strength gives.

    python benchmarks/protecting.py pass VIDEO         one pass, against FFmpeg's own re-encode
    python benchmarks/protecting.py batch              the time and writes of 200 and 2,000 photos
    python benchmarks/protecting.py strengths FILE...  each strength, beside an equally loud pattern

Times are CPU seconds. It exits with 1 if a goal is missed.
"""

import os
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import typer
from imageio_ffmpeg import get_ffmpeg_exe
from PIL import Image

import uvcg
from uvcg.harness.media.clip import open_clip
from uvcg.harness.protect.job import METHODS, Job, Request

MOST_TIMES_FFMPEG, MOST_GROWTH, MOST_COST_PER_PHOTO = 10, 3, 1.3

app = typer.Typer(help=__doc__, rich_markup_mode=None)


def cpu_seconds() -> float:
    """Those of this process and of its finished children."""
    return sum(os.times()[:4])


@app.command("pass")
def one_pass(video: Path) -> None:
    """Read, protect and write a video, without the start-up and the measuring."""
    with TemporaryDirectory() as folder:
        output, request = Path(folder, "out.mp4"), Request(overwrite=True)
        start = cpu_seconds()
        subprocess.check_call([get_ffmpeg_exe(), "-nostdin", "-v", "error", "-i", video, output])
        baseline = cpu_seconds() - start
        job = Job(request, open_clip(video), output, request.choose_protector("mp4", steps=0))
        start = cpu_seconds()
        job.write(lambda _: None)
        seconds, growth = cpu_seconds() - start, output.stat().st_size / video.stat().st_size
        job.notes.discard()
    print(f"FFmpeg {baseline:.1f} s, one pass {seconds:.1f} s ({seconds / baseline:.1f}×)")
    print(f"The file grew {growth:.2f}×")
    raise typer.Exit(seconds > MOST_TIMES_FFMPEG * baseline or growth > MOST_GROWTH)


@app.command()
def batch() -> None:
    """Protect tiny photos with noise, so that only the command's own cost is left."""
    costs = []
    for count in (1, 200, 2000):  # The first pays for the imports.
        with TemporaryDirectory() as folder:
            for number in range(count):
                noise = np.random.default_rng(number).integers(0, 256, (16, 16, 3), np.uint8)
                Image.fromarray(noise).save(Path(folder, f"IMG_{number}.jpg"))
            before = np.array([cpu_seconds(), psutil.Process().io_counters().write_chars])
            uvcg.protect_many(folder, Path(folder, "safe"), "noise", quiet=True)
            seconds, written = [cpu_seconds(), psutil.Process().io_counters().write_chars] - before
        print(f"{count} photos: {seconds:.1f} s, {written / 10**6:.2f} MB written")
        costs.append(np.array([seconds, written]) / count)
    raise typer.Exit(bool((costs[2] > MOST_COST_PER_PHOTO * costs[1]).any()))


@app.command()
def strengths(files: list[Path], only: str = "", steps: int = 0, frames: int = 8) -> None:
    """Print the means of what the command reports for JPEG photos and MP4 videos."""
    print("| Strength | Change | In the file | Pattern | Uploaded | Pattern | Most growth |")
    missed = False
    for strength in [only] if only else METHODS["strengths"]:
        protect = partial(
            uvcg.protect, strength=strength, frames=frames, parameters={"steps": steps}, quiet=True
        )
        with TemporaryDirectory() as folder:
            done = [protect(file, Path(folder, file.name)) for file in files]
        rows = [
            (d.visibility, r.in_file, r.pattern_in_file, r.after_upload, r.pattern_after_upload)
            for d in done
            if (r := d.remaining)
        ]
        means, growth = np.array(rows).mean(0), max(delivery.growth for delivery in done)
        print("|", " | ".join([strength, *(f"{mean:.3f}" for mean in means), f"{growth:.1f}"]), "|")
        missed |= means[3] <= means[4] or growth > MOST_GROWTH
    raise typer.Exit(bool(missed))


if __name__ == "__main__":
    os.environ["UVCG_ISOLATE"] = "0"  # Or the work's time and writes would be another process's.
    app()
