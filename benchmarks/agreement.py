"""How well a pocket model predicts the share of a scene that the real Stable Diffusion keeps.

FOLDER holds cases.csv, with the columns `name` and `strength`, and a folder for each name with
clean.png, given.png (what the editor was given) and edit.png (its img2img result). Beside the
model stand two baselines: the autoencoder's round trip, and a Gaussian prior with no training.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from uvcg import Prompt
from uvcg.editors.sdedit import SDEdit
from uvcg.harness.media.clip import read_clip
from uvcg.harness.media.write import write_clip
from uvcg.harness.models.vae import (
    Posterior,
    decode_latents,
    encode_posterior,
    encoder_fingerprint,
    gaussian_like,
    seeded_generator,
)
from uvcg.harness.run.stages import score
from uvcg.harness.util.files import digest, file_digest
from uvcg.harness.util.frames import to_frames, to_pixels
from uvcg.metrics.scene import SceneKept

STEPS_RUN = 10
"""As in `sdedit` on frames of 512×512. With many more, a pocket model keeps too little."""


def through_model(editor: SDEdit, posterior: Posterior) -> Tensor:
    return editor.denoise(posterior, Prompt(text=""), seed=0)


def round_trip(editor: SDEdit, posterior: Posterior) -> Tensor:
    return posterior.mean


def through_gaussian(editor: SDEdit, posterior: Posterior) -> Tensor:
    """The same edit by the exact denoiser of Gaussian latents whose power falls as 1/f²."""
    schedule, clean = editor.denoiser.schedule, posterior.mean
    rows, columns = (torch.fft.fftfreq(side, device=clean.device) for side in clean.shape[2:])
    power = 1 / (rows[:, None] ** 2 + columns**2 + rows[1] ** 2)
    power /= power.mean()

    def predict(noisy: Tensor, timestep: int) -> Tensor:
        signal = schedule.signal[timestep]
        gain = signal**0.5 * power / (signal * power + 1 - signal)
        guess = torch.fft.ifft2(gain * torch.fft.fft2(noisy)).real
        return schedule.ideal_prediction(guess, schedule.noise_in(noisy, guess, timestep), timestep)

    timesteps = editor.timesteps(min(clean.shape[2:]))
    noisy = schedule.add_noise(clean, gaussian_like(clean, seeded_generator(0)), timesteps[0])
    return schedule.sample(noisy, timesteps, predict)


PREDICTORS: dict[str, Callable[[SDEdit, Posterior], Tensor]] = {
    "model": through_model,
    "round-trip": round_trip,
    "gaussian": through_gaussian,
}


def read(path: Path) -> Tensor:
    return to_frames(read_clip(path))


def encoded(model: str, given: Path, work: Path) -> Posterior:
    file = work / f"{digest(encoder_fingerprint(model), file_digest(given))}.pt"
    if not file.exists():
        torch.save(vars(encode_posterior(model, read(given))), file)
    return Posterior(**torch.load(file))


def predicted(name: str, editor: SDEdit, given: Path, work: Path) -> Path:
    """The file of a predicted edit, which is made only once."""
    weights = [each.describe() for each in editor.checkpoints()] if name == "model" else None
    settings = None if name == "round-trip" else (editor.strength, editor.steps)
    key = digest(weights, encoder_fingerprint(editor.model), settings, file_digest(given))
    if not (file := work / f"{name}-{key[:16]}.png").exists():
        latents = PREDICTORS[name](editor, encoded(editor.model, given, work))
        height, width = read_clip(given).shape[1:3]
        write_clip(file, to_pixels(decode_latents(editor.model, latents))[:, :height, :width])
    return file


def kept(clean: Path, edit: Path) -> float:
    return score(SceneKept(), read_clip(clean), read_clip(edit))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the real edits")
    parser.add_argument("work", type=Path, help="keeps the edits: empty it if the code changes")
    parser.add_argument("--model", default="pocket-sd")
    parser.add_argument("--only", nargs="+", choices=PREDICTORS, default=list(PREDICTORS))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)

    rows = {}
    cases = pd.read_csv(options.folder / "cases.csv", dtype={"name": str})
    for case, strength in zip(cases["name"], cases["strength"], strict=True):
        clean, given, real = (
            options.folder / case / f"{role}.png" for role in ("clean", "given", "edit")
        )
        steps = math.ceil(STEPS_RUN / strength)
        editor = SDEdit(model=options.model, steps=steps, strength=strength)
        edits = {name: predicted(name, editor, given, options.work) for name in options.only}
        scores = map(partial(kept, clean), [real, *edits.values()])
        is_protected = not torch.equal(read(clean), read(given))
        rows[case] = dict(zip(["real", *edits], scores, strict=True), protected=is_protected)
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.to_csv(options.work / "scores.csv")

    errors = table[options.only].sub(table["real"], axis=0).abs()
    agreement = {
        "Spearman": table[options.only].corrwith(table["real"], method="spearman"),
        "mean error": errors.mean(),
        f"on the {table['protected'].sum()} protected": errors[table["protected"]].mean(),
    }
    print(f"scene-kept against {len(table)} real edits")
    print(pd.DataFrame(agreement).rename(index={"model": options.model}).round(3))


if __name__ == "__main__":
    with torch.no_grad():
        main()
