"""Trains the network of `uvcg-instant`. Its defaults are the shipped weights' recipe.

    python -m uvcg.protectors.instant_training OUTPUT.safetensors

Progress is kept beside the output, so the same command resumes an interrupted run.
"""

import argparse
import json
import time
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.device import device
from uvcg.harness.models.encoder import load_encoder
from uvcg.harness.models.optimiser import Optimiser
from uvcg.harness.models.vae import vae_strides
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import centred
from uvcg.protectors.eraser import SKETCH_CHANNELS, Eraser, draw_layout
from uvcg.protectors.erasure import (
    SMALLEST_SCALE,
    Allowance,
    compress,
    content_left,
    resize,
    temper,
)
from uvcg.protectors.instant_pictures import collage

_SIDE, _BUDGET = 64, 15 / 255
_READING_BATCH, _ERASING_BATCH = 8, 2
_ROBUST_SHARE = 0.4
"""This share of the pictures trains the network's robust head, through an upload."""
_SATURATED, _PENALTY = 2, 0.002
"""Scores beyond this are held back, since tanh passes them almost no gradient."""
_CRF = 25
"""A lone frame is a keyframe, which the codec treats better than most frames of a clip."""
_ADAM_RATE = 0.015
_WARM_UP, _SAVE_EVERY = 10, 100


@dataclass(frozen=True)
class TrainingRecipe:
    """Everything that decides the weights."""

    models: tuple[str, ...] = ("sd-vae", "sdxl-vae")
    pictures: int = 4000
    reading: int = 5000
    """Updates that teach the reader to guess the first model's latents."""
    alone: int = 2600
    """Updates that teach the rest to erase them, at a constant learning rate."""
    together: int = 1100
    """Further updates against each model in turn, while the learning rate falls to zero."""
    seed: int = 0

    def check(self) -> None:
        """Refuse now what would otherwise fail after minutes, or train nothing."""
        if min(self.pictures, self.alone + self.together) < 1:
            raise InputError("give at least one picture, and one update --alone or --together")
        if min(self.reading, self.alone, self.together, self.seed) < 0:
            raise InputError("no count or seed may be negative")
        for model in self.models:
            if vae_strides(model).temporal > 1:
                raise InputError(f"{public_name(model)} encodes video: name an image autoencoder")

    @property
    def updates(self) -> int:
        """Of all three stages."""
        return self.reading + self.alone + self.together

    def model_at(self, update: int) -> str:
        """An update's model. The first takes two turns, since the reader knows only that one."""
        turns = self.models[0], *self.models
        return turns[max(0, update - self.reading - self.alone) % len(turns)]

    def rate_at(self, update: int) -> float:
        """An update's share of the full learning rate."""
        if update < self.reading:
            return min((update + 1) / _WARM_UP, 1, 2 * (1 - update / self.reading))
        erasing = update - self.reading
        cooling = max(0, erasing - self.alone) / max(1, self.together)
        return min((erasing + 1) / _WARM_UP, 1 - cooling)

    def history(self, done: int) -> list[object]:
        """What decided the first `done` updates. Recipes that agree on it share their progress."""
        updates = [(self.model_at(n), self.rate_at(n)) for n in range(min(done, self.updates))]
        return [self.seed, self.pictures, self.reading, *updates]


@dataclass(frozen=True)
class _Album:
    """The training pictures, with what the first model makes of them."""

    pictures: Tensor
    latents: Tensor
    sketches: Tensor
    """The latents' principal components, at unit size and one for each 8×8 pixels."""


def train(recipe: TrainingRecipe, output: Path) -> None:
    """Write the weights to `output`, carrying on from the progress saved beside it, if any."""
    recipe.check()
    torch.manual_seed(recipe.seed)
    network, progress = Eraser().to(device()), output.with_suffix(".progress")
    optimiser, done, seconds = Optimiser(network, _ADAM_RATE), 0, 0.0
    if progress.exists():
        saved = torch.load(progress, device(), weights_only=True)
        done, seconds = saved["done"], saved["seconds"]
        if TrainingRecipe(**saved["recipe"]).history(done) != recipe.history(done):
            raise InputError(f"{progress} was made with other options: name another output")
        optimiser.load_state_dict(saved)

    output.parent.mkdir(parents=True, exist_ok=True)
    started, losses = time.process_time() - seconds, []
    for update in range(done, recipe.updates):
        random, reading = (
            np.random.default_rng([recipe.seed, 0, update]),
            update < recipe.reading,
        )
        network.reader.requires_grad_(reading)
        if reading:
            loss = _reading_loss(network, recipe, random)
        else:
            loss = _erasing_loss(network, recipe, recipe.model_at(update), random)
        optimiser.descend(loss, recipe.rate_at(update))
        losses.append(loss.item())
        if (done := update + 1) % _SAVE_EVERY and done < recipe.updates:
            continue
        seconds = time.process_time() - started
        saved = {"recipe": asdict(recipe), "done": done, "seconds": seconds}
        torch.save(saved | optimiser.state_dict(), partial := output.with_suffix(".partial"))
        partial.replace(progress)
        print(f"{done}/{recipe.updates}: loss {np.mean(losses):.3f}, {seconds:.0f} core-seconds")
        losses.clear()
    models = sorted({public_name(recipe.model_at(update)) for update in range(recipe.updates)})
    save_file(optimiser.average, output, {"models": json.dumps(models)})


def _reading_loss(network: Eraser, recipe: TrainingRecipe, random: np.random.Generator) -> Tensor:
    album = _album(recipe.models[0], recipe.seed, recipe.pictures)
    chosen = random.integers(recipe.pictures, size=_READING_BATCH).tolist()
    guess = network.reader(album.pictures[chosen]).sketch
    return functional.mse_loss(guess, album.sketches[chosen])


def _erasing_loss(
    network: Eraser, recipe: TrainingRecipe, model: str, random: np.random.Generator
) -> Tensor:
    """One batch's mean `content_left`, with its gradient tempered on the way to the network."""
    album = _album(recipe.models[0], recipe.seed, recipe.pictures)
    chosen = random.integers(recipe.pictures, size=_ERASING_BATCH).tolist()
    generator = torch.Generator().manual_seed(int(random.integers(2**62)))
    received, penalties, uploaded = [], [], (random.random(len(chosen)) < _ROBUST_SHARE).tolist()
    for number, robust in zip(chosen, uploaded, strict=True):
        side = round(_SIDE / random.uniform(SMALLEST_SCALE, 1)) if robust else _SIDE
        frame = _picture(recipe.seed, number, side)
        scores = network(frame, draw_layout(side, side, generator)[:1].to(device()), robust)
        penalties.append((scores.abs() - _SATURATED).clamp(min=0).square().mean())
        frame = frame + Allowance.of(frame, _BUDGET, robust).fill(scores)
        received.append(compress(resize(frame, (_SIDE, _SIDE)), _CRF) if robust else frame)

    frames, encoder = torch.cat(received), load_encoder(model)
    is_known = model == recipe.models[0]
    clean = album.latents[chosen] if is_known else encoder.latents(album.pictures[chosen])
    pairs = zip(encoder.posterior(frames)[0].split(1), clean.split(1), uploaded, strict=True)
    loss = torch.stack([content_left(*pair) for pair in pairs]).mean()
    direction = temper(torch.autograd.grad(loss, frames)[0])
    tempered = (direction * frames).mean() / _BUDGET + _PENALTY * torch.stack(penalties).mean()
    return loss.detach() + tempered - tempered.detach()


def _picture(seed: int, number: int, side: int) -> Tensor:
    large = collage(round(_SIDE / SMALLEST_SCALE), np.random.default_rng([seed, 1, number]))
    return resize(large, (side, side)).to(device())


@lru_cache(1)
def _album(model: str, seed: int, count: int) -> _Album:
    print(f"Encoding {count} pictures")
    pictures = torch.cat([_picture(seed, number, _SIDE) for number in range(count)])
    latents = load_encoder(model).latents(pictures)
    cells = centred(functional.interpolate(latents, _SIDE // 8, mode="area"))
    _, axes = torch.linalg.eigh(cells.transpose(0, 1).flatten(1).cov().cpu())
    sketches = torch.einsum("nchw,ck->nkhw", cells, axes[:, -SKETCH_CHANNELS:].to(device()))
    return _Album(pictures, latents, sketches / sketches.std())


def main() -> None:
    """Train as the command line says."""
    parser = argparse.ArgumentParser(description="Train the network of uvcg-instant.")
    parser.add_argument("output", type=Path, help="the safetensors file to write")
    parser.add_argument(
        "--models", nargs="+", default=TrainingRecipe.models, help="image autoencoders"
    )
    counts = {
        "pictures": "pictures to train on",
        "reading": "updates that imitate the first model",
        "alone": "updates against the first model",
        "together": "updates against all of the models",
        "seed": "of the pictures, their order and the first weights",
    }
    for name, meaning in counts.items():
        parser.add_argument(
            f"--{name}", type=int, default=getattr(TrainingRecipe, name), help=meaning
        )
    given = parser.parse_args()
    recipe = TrainingRecipe(tuple(given.models), *(getattr(given, name) for name in counts))
    try:
        train(recipe, given.output)
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
