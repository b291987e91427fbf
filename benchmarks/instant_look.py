"""Draws `uvcg-instant` beside `uvcg-fast` at 512×512, with each one's round trip and edit.

It prints `scene-lost` for the whole frame and for a box around the face. It takes a CPU about
twenty minutes. Its pictures, and the README's example, are written to FOLDER.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from instant import SDEDIT, Spec, compare, edit, on_device, protect, scene_lost
from PIL import Image
from skimage import data
from torch import Tensor

from uvcg.harness.suite.footage import gather_footage
from uvcg.harness.suite.load import load_suite
from uvcg.harness.util.frames import to_pixels

COLUMNS: dict[str, Spec] = {
    "clean": ("none", {}),
    "uvcg-fast": ("uvcg-fast", {}),
    "one pass": ("uvcg-instant", {}),
    "16 steps": ("uvcg-instant", {"steps": 16}),
}
EDITORS: list[Spec] = [("reconstruct", {"model": "sd-vae"}), SDEDIT]
FACES = {"cockatoo": np.s_[..., 48:208, 112:272], "astronaut": np.s_[..., 64:192, 160:288]}


def save(rows: list[list[Tensor]], path: Path, shrinking: int = 1) -> None:
    sheet = torch.cat([torch.cat(row, 3) for row in rows], 2)
    Image.fromarray(to_pixels(sheet)[0]).reduce(shrinking).save(
        path, quality=90, subsampling="4:4:4"
    )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    suite = load_suite("quick", settings={"only": ["cockatoo"], "size": 512, "frames": 1})
    footage = next(gather_footage(suite))
    for name, pixels in ("cockatoo", footage.pixels()), ("astronaut", data.astronaut()[None]):
        frames = [on_device(protect(spec, pixels, footage.target())) for spec in COLUMNS.values()]
        rows = [[edit(editor, frame) for frame in frames] for editor in EDITORS]
        save([frames, *rows], folder / f"instant-{name}.jpg")
        if name == "cockatoo":
            save([[frames[0], rows[1][0], frames[-1], rows[1][-1]]], folder / "example.png", 2)
        for number, label in list(enumerate(COLUMNS))[1:]:
            scores = [f"PSNR {compare('psnr', frames[0], frames[number]):.1f}"]
            for (editor, _), edits in zip(EDITORS, rows, strict=True):
                clips = frames[0], edits[0], frames[number], edits[number]
                face = scene_lost(*(clip[FACES[name]] for clip in clips))
                scores.append(f"{editor} {scene_lost(*clips):.2f} (face {face:.2f})")
            print(f"{name}, {label}: {', '.join(scores)}", flush=True)


if __name__ == "__main__":
    main()
