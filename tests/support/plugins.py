"""Methods that need no model, loaded as a user's would be: `plugins.py:Class`."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import ClassVar

import torch

from uvcg.harness.contracts import Countermeasure, Editor, Metric, Protector
from uvcg.harness.util.errors import IncompatibleError
from uvcg.harness.util.progress import GRADIENT_EVALUATIONS, tally


def log(event):
    if "PLUGIN_LOG" in os.environ:
        with Path(os.environ["PLUGIN_LOG"]).open("a") as file:
            file.write(event + "\n")


class Drift(Protector):
    """A random walk, so that every frame depends on the seed and on the state."""

    window: ClassVar[int] = 1
    strength: float = 1
    pause: float = 0

    def protect(self, window, state):
        log(f"protect {window.clip_name} {window.start}")
        time.sleep(self.pause + float(os.environ.get("PLANT_SECONDS", 0)))
        ballast = torch.ones(int(os.environ.get("PLANT_BYTES", 1)), dtype=torch.uint8)
        tally(GRADIENT_EVALUATIONS, int(ballast[0]))
        walk = state.get("walk", 0) + window.noise()
        return window.project(window.frames + self.strength * walk), {"walk": walk}

    def planned_evaluations(self, frames):
        return frames


class Faulty(Protector):
    fault: str

    def protect(self, window, state):
        match self.fault:
            case "loud":
                return (window.frames + window.budget + 2 / 255).clamp(0, 1), state
            case "unclamped":
                return window.frames - window.budget, state
            case "nan":
                return window.frames * torch.nan, state
            case "short":
                return window.frames[1:], state
            case "stateless":
                return window.frames
            case "unseeded":
                return window.project(window.frames + os.urandom(1)[0] * window.noise() / 255), {}
            case "memory":
                return torch.empty(2**60, dtype=torch.uint8), state
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "crashed":
                ctypes.string_at(0)
            case "exits":
                sys.exit(0)
            case "vanishes":
                os._exit(0)
            case "hangs":
                with subprocess.Popen(["sleep", "600"]) as program:
                    log(f"started {program.pid}")
            case "orphans":
                worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
                worker.start()
                log(f"started {worker.pid}")
                log(f"started {subprocess.Popen(['sleep', '600'], process_group=0).pid}")
                os.kill(os.getpid(), signal.SIGKILL)
            case "miscounts":
                tally(GRADIENT_EVALUATIONS, -5)
            case "interrupted":
                raise KeyboardInterrupt
        raise RuntimeError(f"cannot open {Path.home()}/secret")


class Leak(Protector):
    """Keeps 300 MB for as long as its process lives."""

    def protect(self, window, state):
        sys.leaked = torch.ones(300_000_000, dtype=torch.uint8)
        return window.frames, state


class Wrapper(Protector):
    """Runs a program that holds some memory for a moment."""

    megabytes: int

    def protect(self, window, state):
        script = f"import time; held = b'x' * {self.megabytes} * 10**6; time.sleep(1)"
        subprocess.run([sys.executable, "-S", "-c", script], check=True)
        return window.frames, state


def read_level(file):
    """The number in a file. With TRAINING set, another has just been saved over it."""
    if "TRAINING" in os.environ:
        Path(file).write_text("12")
    return int(Path(file).read_text())


class Trained(Protector):
    window: ClassVar[int] = 1
    weights: str = "level.txt"

    def protect(self, window, state):
        level = read_level(self.weights) if window.start else int(Path(self.weights).read_text())
        return window.project(window.frames + level / 255), state


class TrainedMetric(Metric):
    stronger = "higher"
    weights: str = "level.txt"

    def score(self, sample):
        return read_level(self.weights)


class Motion(Protector):
    steps: int = 1

    def protect(self, window, state):
        return window.project(window.frames + window.frames[1] - window.frames[0]), state


class Lookup(Metric):
    stronger = "higher"

    def external_inputs(self, clip):
        return Path("value").read_text()

    def score(self, sample):
        return read_level("value")


class Invert(Editor):
    """A prompted editor whose result depends on the frames, the prompt and the seed."""

    edit_only: ClassVar[frozenset[str]] = frozenset({"gain"})
    gain: float = 1
    works: bool = True

    def check(self):
        if not self.works:
            raise IncompatibleError("it has the wrong kind of U-Net")

    def prepare(self, frames, caption, seed):
        log("prepare")
        return 1 - frames

    def edit(self, prepared, prompt, seed):
        log("edit")
        if prompt.text == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        grain = torch.rand(prepared.shape, generator=torch.Generator().manual_seed(seed))
        return (self.gain * prepared + grain / len(prompt.text)).clamp(0, 1)


class Dim(Countermeasure):
    """Drops the first frame, and halves the brightness of the rest."""

    def apply(self, frames, seed):
        return self.reframe(frames) / 2

    def reframe(self, frames):
        return frames[1:]


class Animate(Editor):
    """Makes `count` frames of half the size from the first one, and promises six."""

    count: int = 6

    def output_shape(self, count, height, width):
        return 6, height // 2, width // 2

    def edit(self, prepared, prompt, seed):
        return prepared[:1, :, ::2, ::2].repeat(self.count, 1, 1, 1)


class Blacken(Editor):
    """Blackens the masked region."""

    prompted = False
    needs_mask = True

    def prepare(self, frames, caption, seed, mask):
        return frames * (1 - mask)

    def edit(self, prepared, prompt, seed):
        return prepared


class Darken(Editor):
    prompted = False

    def edit(self, prepared, prompt, seed):
        return prepared * 0


class Brightness(Metric):
    """The mean level of one clip, plus 1,000 for each letter of the prompt."""

    scope = "clip"
    stronger = "lower"
    needs = frozenset({"prompt"})

    def score(self, sample):
        return float(sample.other.mean() * 255) + 1000 * len(sample.prompt)


class Gap(Metric):
    """The mean difference in levels. It is undefined against a black reference."""

    stronger = "higher"

    def score(self, sample):
        if not sample.reference.any():
            raise IncompatibleError("there is nothing to compare with")
        return float((sample.reference - sample.other).abs().mean() * 255)


class Aim(Metric):
    stronger = "lower"
    needs = frozenset({"target"})

    def score(self, sample):
        return float((sample.target - sample.other).abs().mean())


class LatentGap(Gap):
    scope = "latent"


class Erasure(LatentGap):
    role = "erasure"
