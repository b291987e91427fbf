"""Draw `uvcg-instant` beside `uvcg-fast` at 512×512, with what the autoencoder makes of each.

It also prints their scores. `uvcg-fast` takes a CPU minutes for a frame, so it protects only the
first of the two frames, which are the bundled cockatoo's.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from uvcg.harness import registry
from uvcg.harness.contracts import Sample
from uvcg.harness.models.vae import load_autoencoder
from uvcg.harness.run.protection import ProtectorRun, protected_windows
from uvcg.harness.suite.footage import gather_footage
from uvcg.harness.suite.load import load_suite
from uvcg.harness.util.frames import Pixels, to_frames, to_pixels

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "instant-512.png"
COLUMNS = [("uvcg-fast", {}, 1), ("uvcg-instant", {}, 2), ("uvcg-instant", {"steps": 2}, 2)]
"""A protector, its parameters, and the frames that it protects."""


def protect(clean: Pixels, target: Pixels | None, name: str, parameters: dict[str, int]) -> Pixels:
    """The protected frames."""
    protector = registry.create("protector", name, parameters)
    run = ProtectorRun(protector, "cockatoo", len(clean), lambda: clean, target, 15, 0)
    return np.concatenate([window for window, _ in protected_windows(run, None)])


def round_trip(frame: Pixels) -> Pixels:
    """What an editor built on `sd-vae` is given of a frame."""
    return to_pixels(load_autoencoder("sd-vae").reconstruct(to_frames(frame[None]))).squeeze(0)


def score(metric: str, *pair: Pixels) -> float:
    """A metric on two frames."""
    reference, other = (to_frames(frame[None]) for frame in pair)
    sample = Sample(reference, other, victim="sd-vae")
    return round(float(registry.create("metric", metric).score(sample)), 3)


@torch.no_grad()
def main() -> None:
    """Write the picture of docs/instant.md."""
    suite = load_suite("quick", settings={"only": ["cockatoo"], "size": 512, "frames": 2})
    footage = next(gather_footage(suite))
    clean, columns = footage.pixels(), []
    clean_trip = round_trip(clean[0])
    for name, parameters, frames in COLUMNS:
        protected = protect(clean[:frames], footage.target(), name, parameters)
        trip = round_trip(protected[0])
        scores = {
            "erased": [
                score("content-erased", *pair) for pair in zip(clean, protected, strict=False)
            ],
            "effect": score("lpips-vgg", clean_trip, trip),
            "PSNR": score("psnr", clean[0], protected[0]),
            "visibility": score("lpips-vgg", clean[0], protected[0]),
        }
        print(name, parameters, scores, flush=True)
        columns.append(np.vstack([protected[0], trip]))
    Image.fromarray(np.hstack(columns)).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
