"""Trains a network for `uvcg-instant`. Its defaults are the shipped weights' recipe.

    python -m uvcg.protectors.instant_training PICTURES OUTPUT.safetensors [--robust true]

Progress is kept beside the output, so the same command resumes an interrupted run.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.device import device
from uvcg.harness.models.encoder import load_encoder
from uvcg.harness.models.training import Training, TrainingRecipe, train_by_command
from uvcg.harness.util.frames import pad_to_multiple
from uvcg.protectors.descent import local_mean, rms
from uvcg.protectors.eraser import USUAL_BUDGET, Eraser
from uvcg.protectors.erasure import (
    LARGE_EVERY,
    LARGE_SCALE,
    SMALLEST_SCALE,
    Allowance,
    compress,
    rescale,
    upload,
)
from uvcg.protectors.readout import fit_readout

_MOST_ZOOM = 3
_SATURATED, _PENALTY = 2, 0.002
"""Scores beyond this are held back, since tanh passes them almost no gradient."""
_CRFS = 23, 30
"""A lone frame is a keyframe, which the codec treats better than most frames of a clip."""


class EraserRecipe(TrainingRecipe, frozen=True):
    """A recipe for `uvcg-instant`'s network."""

    robust: bool = False
    """Train through an upload, for `uvcg-instant`'s `robust`."""


RECIPE = EraserRecipe(squares=3854, side=128, updates=3000, batch=2)


def train(recipe: EraserRecipe, pictures: list[Path], output: Path) -> None:
    """Train the network of uvcg-instant, and write it to the safetensors file `output`."""
    training = Training(recipe, pictures, output)
    squares = torch.from_numpy(np.stack(training.squares(_MOST_ZOOM))).to(device())
    network = Eraser().to(device())
    training.fit(network, partial(_loss, network, squares, recipe))
    weights = {name: each.half() for name, each in network.state_dict().items()}
    output.parent.mkdir(parents=True, exist_ok=True)
    save_file(weights, output, {"models": json.dumps([public_name(recipe.model)])})
    training.file.unlink(missing_ok=True)


def _loss(
    network: Eraser, squares: Tensor, recipe: EraserRecipe, random: np.random.Generator
) -> Tensor:
    """One batch's mean `shapes_left`, with its gradient tempered on the way to the network."""
    clean = _draw_frames(squares, recipe.batch, random)
    budget = USUAL_BUDGET * min(1, random.uniform(0.25, 4))
    masking = 0.95 if random.random() < 0.25 else max(0, random.uniform(-0.2, 0.4))
    allowance = Allowance.of(clean, budget, masking)
    scores = network(clean, allowance.reach)
    change = allowance.fill(scores, colour=random.random() < 0.75)
    penalty = _PENALTY * (scores.abs() - _SATURATED).clamp(min=0).square().mean()

    if recipe.robust or random.random() < 0.5:
        change = change - _tiling(change)
    seen = (clean + change).clamp(0, 1)
    if recipe.robust:
        scale = random.uniform(SMALLEST_SCALE, 1) if random.integers(LARGE_EVERY) else LARGE_SCALE
        codec = partial(_compress_stills, crf=int(random.integers(*_CRFS)))
        clean, seen = rescale(clean, min(scale, 1)), upload(seen, scale, codec)
    readout = fit_readout(recipe.model)
    latents = load_encoder(recipe.model).posterior(seen)[0]
    loss = readout.shapes_left(latents, readout.scene(clean)).mean()
    slope = _temper(torch.autograd.grad(loss, seen)[0])
    tempered: Tensor = (slope * seen).mean() / budget + penalty
    return loss.detach() + tempered - tempered.detach()


def _compress_stills(pictures: Tensor, crf: int) -> Tensor:
    """The pictures are unrelated, so the codec gets them as one frame and not as a clip."""
    column = compress(torch.cat(pictures.split(1), 2), crf)
    return torch.cat(column.chunk(len(pictures), 2))


def _draw_frames(squares: Tensor, batch: int, random: np.random.Generator) -> Tensor:
    """Some squares, or four times as many at half the size, turned and recoloured at random."""
    halving = int(random.integers(1, 3))
    chosen = squares[random.integers(len(squares), size=batch * halving**2).tolist()]
    frames = rescale(chosen.permute(0, 3, 1, 2) / 255, 1 / halving)
    exposure = random.normal(0, 0.15, (len(frames), 1, 1, 1))
    gamma = np.exp(exposure + random.normal(0, 0.07, (3, 1, 1)))
    frames = frames ** torch.from_numpy(gamma).to(frames)
    return frames.rot90(int(random.integers(4)), (2, 3)).contiguous()


def _tiling(change: Tensor) -> Tensor:
    """The tile that repeats in a perturbation. An attacker can subtract it, so training does."""
    patches = functional.pixel_unshuffle(pad_to_multiple(change, 16), 16)
    tiles = functional.pixel_shuffle(patches.mean((0, 2, 3), keepdim=True).expand_as(patches), 16)
    return tiles[..., : change.shape[2], : change.shape[3]]


def _temper(gradient: Tensor) -> Tensor:
    """Scale each frame's gradient to unit size, and halve its local peaks on a log scale.

    Most of a raw gradient's energy lies in a few spots, where the budget cannot follow it.
    """
    energy = local_mean(gradient.square().mean(1, keepdim=True), 7)
    gradient = gradient / energy.clamp(min=1e-30) ** 0.25
    return gradient / rms(gradient)


if __name__ == "__main__":
    train_by_command(RECIPE, train)
