"""`uvcg protect` in one pass, against FFmpeg's own re-encode of the same file.

    python benchmarks/protecting.py VIDEO [--frames N]

VIDEO is timed whole, and then its first frames enlarged to 1080p and to 4K HDR. It exits with 1 if
VIDEO misses the goal, or if an estimate misses by too much.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from imageio_ffmpeg import get_ffmpeg_exe

MOST_TIMES_FFMPEG, MOST_ESTIMATE_ERROR = 10, 0.3
ENLARGEMENTS = {
    "1080p": "-vf scale=1920:1080,format=yuv420p -c:v libx264 -preset veryfast",
    "4K HDR": (
        "-vf format=gbrp,setparams=color_primaries=bt709:color_trc=bt709,"
        "zscale=3840:2160:p=bt2020:t=arib-std-b67:m=bt2020nc:r=tv:npl=203,format=yuv420p10le "
        "-c:v libx265 -preset ultrafast -x265-params log-level=error"
    ),
}


def ffmpeg(source: Path, output: Path, options: str = "") -> float:
    """Convert a file, and return the seconds that it took."""
    command = [get_ffmpeg_exe(), "-nostdin", "-v", "error", "-y", "-i", str(source)]
    start = perf_counter()
    subprocess.run([*command, *options.split(), str(output)], check=True)
    return perf_counter() - start


def protect(source: Path, output: Path) -> dict[str, float]:
    """Run the command, and return its seconds, its estimate, and the seconds of its one pass."""
    program = Path(sys.executable).with_name("uvcg")
    options = ["-o", str(output), "--set", "steps=0", "--overwrite", "--json"]
    start, began = perf_counter(), {}
    with subprocess.Popen(
        [program, "protect", source, *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout
        assert process.stderr
        for line in process.stderr:
            began[line.partition(b" ")[0]] = perf_counter()
        printed = process.stdout.read()
    if process.returncode:
        sys.exit(line.decode())
    result = json.loads(printed)
    return {
        "frames": result["frames"],
        "whole": perf_counter() - start,
        "estimate": result["estimated_seconds"],
        "pass": began[b"Measuring"] - began[b"Protecting"],
    }


def main() -> int:
    """Print one row for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--frames", type=int, default=24, help="of each enlarged clip")
    arguments = parser.parse_args()

    print("| Clip | Frames | FFmpeg, s | Pass, s | Ratio | Command, s | Ratio | Estimate, s |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    missed = False
    with TemporaryDirectory() as folder:
        output = Path(folder, "out.mp4")
        for name in (arguments.video.name, *ENLARGEMENTS):
            source = arguments.video
            if options := ENLARGEMENTS.get(name):
                source = Path(folder, "enlarged.mp4")
                ffmpeg(arguments.video, source, f"-frames:v {arguments.frames} {options}")
            baseline, ours = ffmpeg(source, output), protect(source, output)
            print(
                f"| {name} | {ours['frames']} | {baseline:.1f} | {ours['pass']:.1f} "
                f"| {ours['pass'] / baseline:.1f} | {ours['whole']:.1f} "
                f"| {ours['whole'] / baseline:.1f} | {ours['estimate']:.1f} |",
                flush=True,
            )
            # Starting and measuring take most of a short clip's time, so the goal is VIDEO's alone.
            missed |= not options and ours["whole"] > MOST_TIMES_FFMPEG * baseline
            missed |= abs(ours["estimate"] / ours["whole"] - 1) > MOST_ESTIMATE_ERROR
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
