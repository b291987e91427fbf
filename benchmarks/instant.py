"""The strength of `uvcg-instant` against its rivals, on clips cut as `davis-cpu` cuts them.

    python benchmarks/instant.py FOLDER [TABLE...] [--tuning SEQUENCE...] [--without ROW...]

By default it reads that suite's six clips, which are for reported figures only: use `--tuning`
while you choose settings. A protection is taken from its published entry where that holds the clip.
The others and all scores are kept in FOLDER, so a second run does only what is missing. Use a new
folder after changing a protector or `--frames`. Needs DAVIS: run `uvcg davis` first.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uvcg.harness import registry
from uvcg.harness.contracts import Sample
from uvcg.harness.models.device import device
from uvcg.harness.models.embeddings import (
    DEFAULT_CLIP,
    DEFAULT_DINO,
    embed_frames,
    load_clip,
    load_dino,
)
from uvcg.harness.models.vae import load_autoencoder
from uvcg.harness.run.protection import ProtectorRun, protected_windows, warm_up
from uvcg.harness.store.entries import read_differences, read_entry
from uvcg.harness.store.environment import environment
from uvcg.harness.suite.footage import Footage, gather_footage
from uvcg.harness.suite.load import load_suite
from uvcg.harness.suite.methods import ResolvedMethod
from uvcg.harness.suite.specs import MethodSpec
from uvcg.harness.util.files import digest
from uvcg.harness.util.frames import Pixels, pixel_digest, to_frames, to_pixels

ENTRIES = Path(__file__).parents[1] / "results" / "entries" / "davis-cpu"
TUNING = ["blackswan", "bmx-trees", "camel", "dog"]
PATTERNS = ["camouflage", "camouflage-wide"]
"""The strongest patterns on lossless frames, and after an upload."""
# Costly columns score a subset. Neither favours the later frames, which start from earlier work.
EVERY_FRAME, HALF, TWO = slice(None), slice(0, None, 2), slice(1, None, 5)

Measure = Callable[[Tensor, Tensor], float]
"""Scores a whole clean clip against the protected one."""


@dataclass(frozen=True)
class Row:
    """A protector, as a suite would list it, and its ε."""

    method: dict[str, Any]
    epsilon: int = 15


def instant(epsilon: int = 15, **parameters: object) -> Row:
    """`uvcg-instant` with these parameters."""
    return Row({"name": "uvcg-instant", **parameters}, epsilon)


ROWS = {
    **{name: Row({"name": name}) for name in ("uvcg", "uvcg-fast", "uvcg-robust")},
    **{shape: Row({"name": "pattern", "shape": shape}) for shape in PATTERNS},
    "srim": Row({"name": "srim", "steps": 25}),
    "uvcg-instant": instant(),
    **{f"uvcg-instant-{steps}": instant(steps=steps) for steps in (2, 3, 4)},
    # Train these into FOLDER first, with `--together 0`.
    "uvcg-instant-sd-only": instant(weights="sd-only.safetensors"),
    "uvcg-instant-robust": instant(steps=16, robust=True),
    "uvcg-instant-quiet": instant(6, steps=16),
}


def metric(name: str, frames: slice, victim: str = "sd-vae") -> Measure:
    """A registered metric, on some of the frames."""
    method = registry.create("metric", name)
    return lambda clean, other: method.score(Sample(clean[frames], other[frames], victim=victim))


def erased_after(*chain: tuple[str, dict[str, Any]]) -> Measure:
    """`content-erased` on two frames, after both whole clips have been through countermeasures."""

    def measure(*clips: Tensor) -> float:
        for name, parameters in chain:
            method = registry.create("countermeasure", name, parameters)
            clips = tuple(_rounded(method.apply(clip, 0)) for clip in clips)
        return metric("content-erased", TWO)(*clips)

    return measure


def erased_after_purifying(name: str) -> Measure:
    """The same for a countermeasure that takes each frame alone, and so needs only those two."""
    method = registry.create("countermeasure", name)
    erased = metric("content-erased", EVERY_FRAME)
    return lambda *clips: erased(*(_rounded(method.apply(clip[TWO], 0)) for clip in clips))


def effect(compare: Measure) -> Measure:
    """A comparison of the two clips' round trips through the autoencoder, on every second frame."""
    return lambda *clips: compare(*(_round_trip(to_pixels(clip[HALF])) for clip in clips))


def clip_likeness(*clips: Tensor) -> float:
    """The cosine between CLIP's embeddings of the two clips' first frames."""
    return _cosine(*(load_clip(DEFAULT_CLIP).images(clip[:1]) for clip in clips))


def dino_likeness(*clips: Tensor) -> float:
    """The cosine between DINOv2's embeddings of the two clips' first frames."""
    network, processor = load_dino(DEFAULT_DINO)

    def embed(images: list[Any]) -> Any:
        return network(**processor(images=images, return_tensors="pt").to(device())).pooler_output

    return _cosine(*(embed_frames(clip[:1], embed) for clip in clips))


def steadiness(clean: Tensor, protected: Tensor) -> float:
    """The cosine between each frame's perturbation and the next frame's."""
    change = (protected - clean).flatten(1)
    return _cosine(change[:-1], change[1:])


STRENGTH = {
    "erased": metric("content-erased", EVERY_FRAME),
    "effect": effect(metric("lpips-vgg", EVERY_FRAME)),
    "PSNR": metric("psnr", EVERY_FRAME),
    "visibility": metric("lpips-vgg", HALF),
    "steadiness": steadiness,
}
LOSSLESS = {"lossless": erased_after()}
UPLOADS = {
    f"× {scale}": erased_after(("resize", {"scale": scale}), ("h264", {"crf": 23}))
    for scale in (0.6, 0.68, 0.75, 0.83, 0.92, 1.0)
}
# davis-cpu itself has adverse-cleaner.
OTHER_PURIFIERS = ("jpeg", "blur", "gaussian-noise", "crop", "autoencoder")
MAIN = ["uvcg", "uvcg-instant", "uvcg-instant-2"]
LONGER = ["uvcg-instant-robust", "uvcg-instant-quiet"]
TABLES: dict[str, tuple[list[str], dict[str, Measure]]] = {
    "strength": ([*MAIN, "uvcg-instant-3", "uvcg-instant-4", *LONGER, "camouflage"], STRENGTH),
    "uploads": (["uvcg", "uvcg-robust", "srim", "camouflage-wide", "uvcg-instant-robust"], UPLOADS),
    "subtraction": (
        [*MAIN, *LONGER],
        LOSSLESS
        | {name: erased_after((name, {})) for name in ("subtract-pattern", "temporal-mean")},
    ),
    "purifiers": (MAIN, {name: erased_after_purifying(name) for name in OTHER_PURIFIERS}),
    "judges": (MAIN, {"CLIP": effect(clip_likeness), "DINOv2": effect(dino_likeness)}),
    "transfer": (
        [*MAIN, "uvcg-instant-sd-only", "camouflage"],
        LOSSLESS | {"sdxl-vae": metric("content-erased", TWO, "sdxl-vae")},
    ),
}


def protected(label: str, footage: Footage, folder: Path) -> Pixels:
    """A row's protection of a clip: published, kept from an earlier run, or made now."""
    if (published := ENTRIES / f"{label}.zip").exists():
        entry = read_entry(published)
        if entry.protector.code != _choice(ROWS[label], folder).info.code:
            raise SystemExit(f"{published} is from another version of its protector: remake it")
        for number, perturbation in enumerate(entry.perturbations):
            if perturbation.shape == footage.pixels().shape and perturbation.is_of(
                footage.pixels()
            ):
                levels = footage.pixels() + read_differences(published, entry, number)
                return levels.clip(0, 255).astype(np.uint8)
    if not (path := folder / label / f"{footage.info.name}.npz").exists():
        protect(ROWS[label], footage, path)
    return np.asarray(np.load(path)["protected"], np.uint8)


def protect(row: Row, footage: Footage, path: Path) -> None:
    """Save a protection at `path`, with its cost and provenance beside it."""
    clean, clip = footage.pixels(), footage.info
    choice = _choice(row, path.parents[1])
    run = ProtectorRun(
        choice.method, clip.name, len(clean), lambda: clean, footage.target(), row.epsilon, 0
    )
    warm_up(run)
    windows, costs = zip(*protected_windows(run, None, shared_device=True), strict=True)
    facts = {
        "cost": costs[-1],
        "protector": choice.info,
        "clip": clip,
        "environment": environment(),
    }
    notes = {key: each.model_dump(mode="json") for key, each in facts.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".json").write_text(json.dumps(notes | {"epsilon": row.epsilon, "seed": 0}))
    np.savez_compressed(path, original=clean, protected=np.concatenate(windows))


def remembered(folder: Path, column: str, measure: Measure, *clips: Pixels) -> float:
    """A column's score for a pair of clips, measured only once."""
    path = folder / "scores" / digest(column, *map(pixel_digest, clips))
    if not path.exists():
        value = measure(*(to_frames(clip).to(device()) for clip in clips))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(value))
    return float(path.read_text())


def print_table(name: str, clips: list[Footage], folder: Path, without: list[str]) -> None:
    """Print a table in Markdown."""
    labels, columns = TABLES[name]
    print(f"\n| {name} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    scores = [partial(remembered, folder, *column) for column in columns.items()]
    for label in labels:
        if label not in without:
            pairs = [(clip.pixels(), protected(label, clip, folder)) for clip in clips]
            means = (f"{fmean(score(*pair) for pair in pairs):.3f}" for score in scores)
            print(f"| {label} | {' | '.join(means)} |", flush=True)


def _choice(row: Row, folder: Path) -> ResolvedMethod[Any]:
    return ResolvedMethod[Any].resolve(MethodSpec.parse("protector", row.method, folder))


def _rounded(frames: Tensor) -> Tensor:
    return to_frames(to_pixels(frames)).to(device())


def _round_trip(pixels: Pixels) -> Tensor:
    return _reconstruction(pixels.tobytes(), pixels.shape)


@cache
def _reconstruction(data: bytes, shape: tuple[int, ...]) -> Tensor:
    frames = to_frames(np.frombuffer(data, np.uint8).reshape(shape))
    return _rounded(load_autoencoder("sd-vae").reconstruct(frames))


def _cosine(first: Tensor, second: Tensor) -> float:
    return functional.cosine_similarity(first, second).mean().item()


def main() -> None:
    """Print the tables that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description="uvcg-instant against uvcg, on davis-cpu's clips.")
    parser.add_argument("folder", type=Path, help="where protections and scores are kept")
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--tuning", nargs="+", choices=TUNING, help="use these clips instead")
    parser.add_argument("--without", nargs="+", default=[], choices=ROWS, metavar="ROW")
    parser.add_argument("--frames", type=int, choices=range(2, 9), default=8)
    given = parser.parse_args()
    if unknown := set(given.tables) - set(TABLES):
        parser.error(f"no table is called {min(unknown)}: choose from {', '.join(TABLES)}")
    tuning = [
        {"path": f"davis:{name}", "target": f"davis:{TUNING[TUNING.index(name) - 1]}"}
        for name in given.tuning or []
    ]
    suite = load_suite(
        "davis-cpu", settings={"frames": given.frames, **({"clips": tuning} if tuning else {})}
    )
    clips = list(gather_footage(suite))
    with torch.no_grad():
        for name in given.tables or TABLES:
            print_table(name, clips, given.folder, given.without)


if __name__ == "__main__":
    main()
