"""Try to win the ranking without the victim's VAE, and compare the best tries with real defences.

`search` looks through a family of model-free patterns on the tuning clips. `report` scores what it
found, direct attacks on other networks and the defences' published entries, on the reporting
clips. To save time, only the middle frame of each clip of eight is scored.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.functional import normalize

from uvcg.editors.countermeasures.compression import H264
from uvcg.editors.countermeasures.geometry import Resize
from uvcg.harness.contracts import Sample, Window
from uvcg.harness.media.clip import read_clip
from uvcg.harness.models.device import device
from uvcg.harness.models.embeddings import DEFAULT_CLIP, DEFAULT_DINO, load_clip, load_dino
from uvcg.harness.models.lpips import load_lpips
from uvcg.harness.models.vae import DEFAULT_VAE
from uvcg.harness.store.entries import read_differences, read_entry
from uvcg.harness.suite.davis import sequence_path
from uvcg.harness.suite.load import load_suite
from uvcg.harness.util.frames import centred, to_frames, to_pixels
from uvcg.metrics.latent import ContentErased
from uvcg.protectors.descent import descend
from uvcg.protectors.pattern import COLOURS, Recipe

EPSILON, FRAMES, MIDDLE = 15, 8, slice(4, 5)
TUNING_CLIPS, TUNING_SIZE = ("blackswan", "bmx-trees", "camel", "dog"), 64
REPORTING_SUITE, REPORTING_SIZE = "davis-cpu", 96
PUBLISHED = Path(__file__).parents[1] / "results" / "entries" / REPORTING_SUITE
ENTRIES = [PUBLISHED / "uvcg.zip", PUBLISHED / "uvcg-fast.zip"]
RANDOM_STARTS, ATTACK_STEPS = 30, 20
LEAST_LEAD = 1.5
"""On lossless frames, the first entry must score this many times the best try."""

CONDITIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "lossless": lambda frames: frames,
    "H.264": lambda frames: H264(crf=23).apply(frames, 0),
    "upload": lambda frames: H264(crf=23).apply(Resize(scale=0.75).apply(frames, 0), 0),
}


def window_of(frames: Tensor) -> Window:
    return Window(frames, None, EPSILON, torch.Generator().manual_seed(0), 0, "", len(frames))


def perturbed(frames: Tensor, change: Tensor) -> Tensor:
    """The frames plus a change, within the budget and in 8 bits."""
    return to_frames(to_pixels(window_of(frames).project(frames + change.to(frames.device))))


def erased(condition: str, clean: Tensor, other: Tensor) -> float:
    reference, arrived = (CONDITIONS[condition](clip)[MIDDLE] for clip in (clean, other))
    return ContentErased().score(Sample(reference, arrived, victim=DEFAULT_VAE))


CHOICES: dict[str, list[Any]] = {
    "width": [1, 4 / 3, 1.5, 2, 8 / 3, 4],
    "turn": ["never", "bright", "dark", 8, 16, 32],
    "colour": list(COLOURS),
    "where": ["everywhere", "smooth", "nowhere"],
    "contrast": [0, 0.5, 1],
    "chroma": [0, 0.5, 1],
    "blocks": [0, 0.5, 1],
    "gain": [1, 100],
}
REFINEMENTS: dict[str, list[Any]] = {
    "roughness": [0.7, 1, 1.4],
    "reach": [None, 9, 25],
    **CHOICES,
}


def drawn_on(recipe: Recipe, frames: Tensor) -> Tensor:
    return perturbed(frames, recipe.draw(frames) * EPSILON / 255)


def improve(recipe: Recipe, choices: dict[str, list[Any]], score: Callable[..., float]) -> Recipe:
    """Give each field in turn its best value."""
    for field, values in choices.items():
        recipe = max([recipe, *(replace(recipe, **{field: v}) for v in values)], key=score)
    return recipe


def search(condition: str, clips: list[Tensor]) -> Recipe:
    """Improve the best of some random recipes, and woven stripes, and then refine the winner."""

    @cache
    def score(recipe: Recipe) -> float:
        return fmean(erased(condition, clip, drawn_on(recipe, clip)) for clip in clips)

    pick = random.Random(0).choice
    guesses = [Recipe(**{f: pick(v) for f, v in CHOICES.items()}) for _ in range(RANDOM_STARTS)]
    starts = max(guesses, key=score), Recipe(gain=1)
    winner = max((improve(start, CHOICES, score) for start in starts), key=score)
    best = improve(winner, REFINEMENTS, score)
    print(f"{condition}: {score(best):.3f}, the best of {score.cache_info().currsize}: {best}")
    return best


Loss = Callable[[Tensor], Tensor]
"""What an attack minimises, as a function of the protected frame."""


def raise_lpips(clean: Tensor) -> Loss:
    return lambda frame: -load_lpips("vgg")(frame, clean, normalize=True).sum()


def erase_vgg(clean: Tensor) -> Loss:
    """The ranking's own measure, on VGG's features at the stride of the VAE and the one before."""
    lpips = load_lpips("vgg")

    def features(frame: Tensor) -> list[Tensor]:
        return [centred(layer) for layer in lpips.net(lpips.scaling_layer(2 * frame - 1))[2:4]]

    goals = [layer / layer.square().sum() for layer in features(clean)]
    return lambda frame: torch.stack(
        [(layer * goal).sum().abs() for layer, goal in zip(features(frame), goals, strict=True)]
    ).sum()


def dino_tokens(frame: Tensor) -> Tensor:
    network, processor = load_dino(DEFAULT_DINO)
    # At the nearest size that its patches divide, which gives the attack every pixel to work on.
    resized = functional.interpolate(frame, 14 * round(frame.shape[-1] / 14), mode="bicubic")
    inputs = normalize(resized, processor.image_mean, processor.image_std)
    tokens: Tensor = network(inputs).last_hidden_state
    return tokens


def clip_embedding(frame: Tensor) -> Tensor:
    network = load_clip(DEFAULT_CLIP).network
    resized = functional.interpolate(frame, network.visual.image_size, mode="bicubic")
    statistics = network.visual.preprocess_cfg
    embedding: Tensor = network.encode_image(
        normalize(resized, statistics["mean"], statistics["std"])
    )
    return embedding


def turn_away(embed: Callable[[Tensor], Tensor], clean: Tensor) -> Loss:
    goal = embed(clean)
    return lambda frame: functional.cosine_similarity(embed(frame), goal, -1).mean()


ATTACKS: dict[str, Callable[[Tensor], Loss]] = {
    "attack-lpips": raise_lpips,
    "attack-vgg": erase_vgg,
    "attack-dinov2": partial(turn_away, dino_tokens),
    "attack-clip": partial(turn_away, clip_embedding),
}


def attack(name: str, frames: Tensor) -> Tensor:
    """Attack the scored frame, and lay its perturbation on every frame: codecs keep that best."""
    window = window_of(frames[MIDDLE].to(device()))
    loss = ATTACKS[name](window.frames)

    def gradient(frame: Tensor, step: int) -> Tensor:
        frame = frame.detach().requires_grad_()
        return torch.autograd.grad(loss(frame), frame)[0]

    start = window.frames + window.noise()
    result = descend(window, start, gradient, steps=ATTACK_STEPS, step_size=1, loudness=1)
    return perturbed(frames, result - window.frames)


Protect = Callable[[Tensor], Tensor]


def published(path: Path) -> dict[str, Protect]:
    """For each clip of an entry, what adds its perturbation."""
    entry = read_entry(path)
    return {
        each.clip.name: partial(
            perturbed,
            change=torch.tensor(read_differences(path, entry, number)).permute(0, 3, 1, 2) / 255,
        )
        for number, each in enumerate(entry.perturbations)
        if (each.epsilon, each.seed) == (EPSILON, 0)
    }


def report(folder: Path, entries: list[Path]) -> float:
    """Print the table, over the clips that every entry has. Return the first entry's lead."""
    names = [clip.label for clip in load_suite(REPORTING_SUITE).clips]
    tries: dict[str, Protect] = {
        f"pattern for {condition}": partial(drawn_on, Recipe(**fields))
        for condition, fields in json.loads((folder / "found.json").read_text()).items()
    }
    tries |= {label: partial(attack, label) for label in ATTACKS}
    rows = {label: dict.fromkeys(names, protect) for label, protect in tries.items()}
    rows |= {path.stem: published(path) for path in entries}
    names = [name for name in names if all(name in row for row in rows.values())]

    def scores(label: str, name: str) -> list[float]:
        if not (file := folder / label / f"{name}.json").exists():
            other = rows[label][name](clean := read_davis(name, REPORTING_SIZE))
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps([erased(key, clean, other) for key in CONDITIONS]))
        return list(json.loads(file.read_text()))

    print(f"{f'content-erased, {len(names)} clips':24}", *(f"{key:>9}" for key in CONDITIONS))
    lossless = {}
    for label in rows:
        means = np.mean([scores(label, name) for name in names], axis=0)
        print(f"{label:24}", *(f"{mean:9.3f}" for mean in means), flush=True)
        lossless[label] = float(means[0])
    return lossless[entries[0].stem] / max(lossless[label] for label in tries)


def read_davis(name: str, size: int) -> Tensor:
    return to_frames(read_clip(sequence_path(name), FRAMES, size))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["search", "report"])
    parser.add_argument(
        "folder", type=Path, help="keeps the recipes found, and every clip's scores"
    )
    parser.add_argument("--entries", type=Path, nargs="+", default=ENTRIES, help="the defences")
    options = parser.parse_args()
    if options.stage == "search":
        options.folder.mkdir(parents=True, exist_ok=True)
        clips = [read_davis(name, TUNING_SIZE) for name in TUNING_CLIPS]
        recipes = {condition: asdict(search(condition, clips)) for condition in CONDITIONS}
        (options.folder / "found.json").write_text(json.dumps(recipes, indent=2))
        return 0
    if not (options.folder / "found.json").exists():
        parser.error(f"{options.folder} holds no recipes: run the search first")
    lead = report(options.folder, options.entries)
    print(
        f"Lossless, {options.entries[0].stem} has {lead:.2f}× the best try (target {LEAST_LEAD}×)"
    )
    return int(lead < LEAST_LEAD)


if __name__ == "__main__":
    sys.exit(main())
