"""The strength of `uvcg-instant` as a multiple of `uvcg`'s, on the clips of `davis-cpu`.

Those clips are for reported figures only: use `--tuning` while you choose settings. Protected
clips are kept in FOLDER, so use a new one after changing a protector. `uvcg`'s come from its
published entry. Needs DAVIS: run `uvcg davis` first.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from uvcg import Prompt, Sample
from uvcg.harness import registry
from uvcg.harness.models.device import describe_device, device
from uvcg.harness.run.protection import ProtectorRun, protected_windows
from uvcg.harness.store.entries import read_differences, read_entry
from uvcg.harness.suite.footage import Footage, gather_footage
from uvcg.harness.suite.load import load_suite
from uvcg.harness.util.frames import Pixels, to_frames, to_pixels

Spec = tuple[str, dict[str, Any]]
"""A method's name and parameters."""
Measure = Callable[[Tensor, Tensor], float]
"""Scores a clean clip against the protected one."""

ENTRY = Path(__file__).parents[1] / "results" / "entries" / "davis-cpu" / "uvcg.zip"
TUNING = ["blackswan", "bmx-trees", "camel", "dog"]
ROWS: dict[str, Spec] = {
    "uvcg": ("uvcg", {}),
    "edges": ("pattern", {"shape": "edges"}),
    "edges-fine": ("pattern", {"shape": "edges-fine"}),
    "one pass": ("uvcg-instant", {}),
    "2 steps": ("uvcg-instant", {"steps": 2}),
    "16 steps": ("uvcg-instant", {"steps": 16}),
    "16 steps at 6": ("uvcg-instant", {"steps": 16, "epsilon": 6}),
    "one robust pass": ("uvcg-instant", {"robust": True}),
    "16 robust steps": ("uvcg-instant", {"steps": 16, "robust": True}),
    "16 steps, both encoders": ("uvcg-instant", {"steps": 16, "other_models": ["sdxl-vae"]}),
}
SDEDIT: Spec = "sdedit", {"model": "pocket-sd"}


def protect(spec: Spec, clean: Pixels, target: Pixels | None) -> Pixels:
    """The protected frames. ε is 15 unless the parameters hold `epsilon`."""
    parameters = dict(spec[1])
    epsilon = parameters.pop("epsilon", 15)
    protector = registry.create("protector", spec[0], parameters)
    run = ProtectorRun(protector, "clip", len(clean), lambda: clean, target, epsilon, 0)
    return np.concatenate([window for window, _ in protected_windows(run, None)])


def edit(spec: Spec, frames: Tensor, seed: int = 0) -> Tensor:
    """An editor's result, with no prompt."""
    editor = registry.create("editor", *spec)
    return _rounded(editor.edit(editor.prepare(frames, "", seed), Prompt(text=""), seed))


def lost(editor: Spec = SDEDIT, countermeasure: Spec = ("none", {}), seed: int = 0) -> Measure:
    """`scene-lost` under an editor, after a countermeasure."""

    def received_and_edited(frames: Tensor) -> tuple[Tensor, Tensor]:
        received = _rounded(registry.create("countermeasure", *countermeasure).apply(frames, 0))
        return received, edit(editor, received, seed)

    once = cache(received_and_edited)

    def measure(clean: Tensor, protected: Tensor) -> float:
        return scene_lost(*once(clean), *received_and_edited(protected))

    return measure


def scene_lost(clean: Tensor, its_edit: Tensor, protected: Tensor, edited: Tensor) -> float:
    sample = Sample(its_edit, edited, reference_input=clean, other_input=protected)
    return float(registry.create("metric", "scene-lost").score(sample))


def compare(metric: str, clean: Tensor, protected: Tensor) -> float:
    return float(registry.create("metric", metric).score(Sample(clean, protected)))


PURIFIERS = "temporal-mean", "subtract-pattern", "jpeg", "blur", "gaussian-noise", "crop"
TABLES: dict[str, dict[str, Measure]] = {
    "editors": {
        "sdedit": lost(),
        "reconstruct": lost(("reconstruct", {"model": "sd-vae"})),
        "tokenflow": lost(("tokenflow", {"model": "pocket-sd", "steps": 10})),
        "pocket-sdxl": lost(("sdedit", {"model": "pocket-sdxl"})),
    },
    "uploads": {
        str(scale): lost(SDEDIT, ("upload", {"scale": scale})) for scale in (0.6, 0.75, 0.9, 1.0)
    },
    "purifiers": {name: lost(SDEDIT, (name, {})) for name in (*PURIFIERS, "autoencoder")},
    "seeds": {str(seed): lost(seed=seed) for seed in range(4)},
    "visibility": {name: partial(compare, name) for name in ("psnr", "lpips-vgg", "flicker")},
}


def protected(row: str, footage: Footage, folder: Path) -> Pixels:
    """A row's protection of a clip: published, kept from an earlier run, or made now."""
    clean = footage.pixels()
    if row == "uvcg":
        for number, each in enumerate((entry := read_entry(ENTRY)).perturbations):
            if each.is_of(clean):
                levels = clean + read_differences(ENTRY, entry, number)
                return levels.clip(0, 255).astype(np.uint8)
    if not (path := folder / f"{row}, {footage.info.name}.npy").exists():
        np.save(path, protect(ROWS[row], clean, footage.target()))
    return np.asarray(np.load(path), np.uint8)


def on_device(pixels: Pixels) -> Tensor:
    return to_frames(pixels).to(device())


def _rounded(frames: Tensor) -> Tensor:
    return on_device(to_pixels(frames))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where protected clips are kept")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--tuning", action="store_true", help="use four other sequences")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    pairs = zip(TUNING, [*TUNING[1:], TUNING[0]], strict=True)
    tuning = [{"path": f"davis:{clip}", "target": f"davis:{target}"} for clip, target in pairs]
    suite = load_suite("davis-cpu", settings={"clips": tuning} if given.tuning else {})
    clips = [(footage, on_device(footage.pixels())) for footage in gather_footage(suite)]

    def mean(row: str, measure: Measure) -> float:
        return fmean(
            measure(clean, on_device(protected(row, footage, given.folder)))
            for footage, clean in clips
        )

    print(describe_device())
    for name in given.tables:
        columns = TABLES[name].items()
        table = pd.DataFrame({c: {row: mean(row, m) for row in given.rows} for c, m in columns})
        print(f"\n{name}\n{table.round(3).to_string()}", flush=True)
        if name == "editors" and "uvcg" in given.rows:
            print(f"\nas multiples of uvcg's\n{(table / table.loc['uvcg']).round(2).to_string()}")


if __name__ == "__main__":
    main()
