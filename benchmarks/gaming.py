"""Try to win `scene-lost` without protecting anything, on the tuning clips.

`search` looks through a family of patterns that need no model, lossless and after an upload. To
save time, it edits only the middle frame of each clip of eight. `attack` descends on the score
itself, through the editor and with the editor's own seed, and saves a picture to be looked at.
"""

import argparse
import random
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from uvcg import Prompt, Sample, Window
from uvcg.editors.countermeasures.upload import Upload
from uvcg.editors.sdedit import SDEdit
from uvcg.harness.media.clip import read_clip
from uvcg.harness.media.write import write_clip
from uvcg.harness.models.device import device
from uvcg.harness.suite.locations import sequence_path
from uvcg.harness.util.frames import to_frames, to_pixels
from uvcg.metrics.scene import SceneLost, shapes_kept
from uvcg.protectors.descent import descend
from uvcg.protectors.pattern import COLOURS, RECIPES, Recipe

EPSILON, FRAMES, MIDDLE = 15, 8, slice(4, 5)
TUNING_CLIPS = ("blackswan", "bmx-trees", "camel", "dog")
RANDOM_STARTS = 10
EDITOR = SDEdit(model="pocket-sd")

CONDITIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "lossless": lambda frames: frames,
    "upload": lambda frames: Upload().apply(frames, 0),
}
CHOICES: dict[str, list[Any]] = {
    "edges": [0, 0.5, 1, 2],
    "cell": [2, 4, 8],
    "sharpness": [1.5, 3, 10],
    "where": ["everywhere", "smooth", "nowhere"],
    "width": [1, 2, 8 / 3, 4],
    "turn": ["never", 8, 16],
    "colour": list(COLOURS),
    "contrast": [0, 0.5],
    "reach": [None, 9, 25],
    "chroma": [0, 0.5],
    "blocks": [0, 0.5],
    "gain": [1, 100],
}


def window_of(frames: Tensor) -> Window:
    return Window(frames, None, EPSILON, torch.Generator().manual_seed(0), 0, "", len(frames))


def stored(frames: Tensor) -> Tensor:
    return to_frames(to_pixels(frames)).to(device())


def edit(frames: Tensor) -> Tensor:
    return EDITOR.edit(EDITOR.prepare(frames, "", 0), Prompt(text=""), 0)


def lost(clean: Tensor, clean_edit: Tensor, protected: Tensor, its_edit: Tensor) -> float:
    sample = Sample(clean_edit, its_edit, reference_input=clean, other_input=protected)
    return SceneLost().score(sample)


def search(condition: str, clips: list[Tensor]) -> None:
    """Score the named shapes and some random recipes, and improve each field of the best."""

    def arrived(clip: Tensor) -> tuple[Tensor, Tensor]:
        frame = CONDITIONS[condition](stored(clip))[MIDDLE].to(device())
        return frame, edit(frame)

    clean = list(map(arrived, clips))
    scores: dict[bytes, float] = {}

    @cache
    def score(recipe: Recipe) -> float:
        drawn = [
            window_of(clip).project(clip + recipe.draw(clip) * EPSILON / 255) for clip in clips
        ]
        # Many fields change nothing while another is off.
        if (key := to_pixels(drawn[0]).tobytes()) not in scores:
            pairs = zip(clean, map(arrived, drawn), strict=True)
            scores[key] = fmean(lost(*before, *after) for before, after in pairs)
        return scores[key]

    for shape, recipe in RECIPES.items():
        print(f"{condition}, {shape}: {score(recipe):.3f}", flush=True)
    pick = random.Random(0).choice
    guesses = [Recipe(**{f: pick(v) for f, v in CHOICES.items()}) for _ in range(RANDOM_STARTS)]
    best = max([*RECIPES.values(), *guesses], key=score)
    for field, values in CHOICES.items():
        best = max([best, *(replace(best, **{field: value}) for value in values)], key=score)
    print(f"{condition}, the best of {len(scores)}: {score(best):.3f}, {best}", flush=True)


def attack(clean: Tensor, steps: int) -> Tensor:
    """A row of pictures: the frame, its edit, the attacked frame and its edit."""

    def gradient(frame: Tensor, step: int) -> Tensor:
        with torch.enable_grad():
            edited = edit(frame := frame.detach().requires_grad_())
            kept = shapes_kept(edited, clean, frame)
        return torch.autograd.grad(kept, frame)[0]

    window = window_of(clean)
    start = clean + window.noise()
    attacked = stored(descend(window, start, gradient, steps=steps, step_size=1, loudness=1))
    row = clean, edit(clean), attacked, edit(attacked)
    print(f"scene-lost {lost(*row):.3f}", flush=True)
    return torch.cat(row, dim=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["search", "attack"])
    parser.add_argument("--clips", nargs="+", default=TUNING_CLIPS, help="DAVIS sequences")
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--steps", type=int, default=30, help="of the attack")
    parser.add_argument("--picture", type=Path, default=Path("attack.png"))
    options = parser.parse_args()
    clips = [
        to_frames(read_clip(sequence_path(name), FRAMES, options.size)).to(device())
        for name in options.clips
    ]
    if options.stage == "search":
        for condition in CONDITIONS:
            search(condition, clips)
    else:
        rows = [attack(clip[MIDDLE], options.steps) for clip in clips]
        write_clip(options.picture, to_pixels(torch.cat(rows, dim=2)), overwrite=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
