"""The peak resident memory of whole `uvcg protect` commands: long, at 512², at 4K and at 200 MP."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

MOST_GROWTH, MOST_GB_AT_512, MOST_GB_AT_4K, MOST_GB_AT_200_MP = 1.2, 3, 6, 4
DRAW = """
import sys, PIL.Image, skimage.data
frames, *size = map(int, sys.argv[2:])
still = PIL.Image.fromarray(skimage.data.astronaut()).resize(size)
for number in range(frames):
    still.rotate(number / 10).save(f"{sys.argv[1]}/{number}.jpg")
"""


def peak_gigabytes(frames: int, size: tuple[int, int], output: str, *options: str) -> float:
    """The peak of one command on a clip of slowly turning stills."""
    # Another process draws the clip, because a child's peak starts from its parent's.
    with TemporaryDirectory() as path:
        (clip := Path(path, "clip")).mkdir()
        command = [sys.executable, "-c", DRAW, str(clip), str(frames), *map(str, size)]
        subprocess.run(command, check=True)
        uvcg = Path(sys.executable).with_name("uvcg")
        child = subprocess.Popen(
            [uvcg, "protect", clip, "-o", Path(path, output), *options],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"UVCG_ISOLATE": "0"},  # Or the peak would leave the worker out.
        )
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("uvcg protect failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> int:
    """Print the peaks, and return 1 if any misses its goal."""
    # The control shows the harness's own growth, which a model's weights would hide.
    short, long = (peak_gigabytes(n, (1280, 720), "x.mp4", "--protector=noise") for n in (24, 240))
    print(f"720p: {short:.2f} GB for 24 frames, {long:.2f} GB for 240 ({long / short:.2f}×)")
    square = peak_gigabytes(1, (512, 512), "x.mkv", "--protector=uvcg", "--set=steps=2")
    print(f"512×512 with uvcg: {square:.2f} GB")
    large = peak_gigabytes(1, (3840, 2160), "x.mp4", "--set=steps=1")
    print(f"4K with one step: {large:.2f} GB")
    photo = peak_gigabytes(1, (16320, 12240), "x.jpg", "--set=steps=0")
    print(f"A photo of 200 megapixels: {photo:.2f} GB")
    peaks = long / short, square, large, photo
    goals = MOST_GROWTH, MOST_GB_AT_512, MOST_GB_AT_4K, MOST_GB_AT_200_MP
    return int(any(peak > goal for peak, goal in zip(peaks, goals, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
