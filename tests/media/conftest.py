import subprocess

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from support.clips import pan
from uvcg import InputError

BT709 = "scale=out_color_matrix=bt709:out_range=tv,format=yuv420p,setparams=colorspace=bt709"


class Studio:
    """Makes and reads files with the FFmpeg program, as a check that is independent of PyAV."""

    def __init__(self, folder, originals, pixels):
        self.folder, self.originals, self.pixels = folder, originals, pixels

    def run(self, *arguments):
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "error", "-y", *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    def encode(self, name, filters=BT709, options="-c:v libx264 -qp 4", inputs=""):
        """One second of `pixels`. `inputs` come after them, and may add sound."""
        path = self.folder / name
        source = ["-framerate", "24", "-i", self.originals / "%d.png", *inputs.split()]
        self.run(*source, "-vf", filters, *options.split(), "-threads", "1", path)
        return path

    def with_tone(self, name, options="-c:a aac", before=""):
        tone = f"{before} -f lavfi -i aevalsrc=sin(2*PI*(200+300*t)*t)/2:s=48000:d=1"
        return self.encode(name, inputs=tone, options=f"-c:v libx264 {options}")

    def remux(self, source, name, before="", after=""):
        self.run(*before.split(), "-i", source, "-c", "copy", *after.split(), self.folder / name)
        return self.folder / name

    def join(self, name, *parts):
        (self.folder / name).write_bytes(b"".join(part.read_bytes() for part in parts))
        return self.folder / name

    def frames(self, path, height, width, *options):
        raw = ["-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
        data = self.run("-i", path, "-sws_flags", "accurate_rnd+full_chroma_int", *options, *raw)
        return np.frombuffer(data, np.uint8).reshape(-1, height, width, 3)

    def samples(self, path):
        """Mono sound at 48 kHz."""
        data = self.run("-i", path, "-ac", "1", "-ar", "48000", "-f", "f32le", "-")
        return np.frombuffer(data, np.float32)


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("originals"), pan("coffee", 24, 48, 64)
    for index, frame in enumerate(pixels):
        Image.fromarray(frame).save(folder / f"{index}.png")
    pixels.flags.writeable = False
    return folder, pixels


@pytest.fixture
def studio(tmp_path, originals):
    return Studio(tmp_path, *originals)


@pytest.fixture
def pixels(originals):
    """24 frames of 64×48."""
    return originals[1]


@pytest.fixture
def error():
    """The mean absolute difference, in levels, of two arrays of one shape."""

    def measure(first, second):
        assert first.shape == second.shape
        return np.abs(first.astype(int) - second).mean()

    return measure


@pytest.fixture
def refused():
    """Calls a function, and returns the one line that it refuses with."""

    def call(function, *arguments, **keywords):
        with pytest.raises(InputError) as caught:
            function(*arguments, **keywords)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return call
