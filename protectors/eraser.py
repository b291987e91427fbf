"""The small network behind `uvcg-instant`, which proposes a perturbation in one pass."""

import json
import math
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from uvcg.harness.models.device import device
from uvcg.harness.models.resident import resident
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import centred, pad_to_multiple

SHIPPED_WEIGHTS = Path(__file__).parent / "weights" / "eraser.safetensors"

SKETCH_CHANNELS = 4
_BANDS, _HALF, _QUARTER, _EIGHTH, _PLAN, _GROUPS = 24, 32, 48, 80, 64, 4
_SMOOTH, _BUSY = 1 / 255, 3 / 255
"""The mean size of fine detail up to which a cell hides nothing, and from which it hides all."""
_PATCH = 8
"""Cells of four pixels between the independent draws of the stripes' signs."""


def draw_layout(height: int, width: int, generator: torch.Generator) -> Tensor:
    """Two random layouts (2, 4, H/4, W/4) for such frames, for `turn_layout` to mix.

    Two channels are smooth, and decide the stripes' signs. The others are white, and place grain.
    """
    rows, columns = (2 * math.ceil(side / 8) for side in (height, width))
    knots = torch.randn(2, 2, rows // _PATCH + 2, columns // _PATCH + 2, generator=generator)
    smooth = functional.interpolate(knots, scale_factor=_PATCH, mode="bicubic")
    white = torch.randn(2, 2, rows, columns, generator=generator)
    return torch.cat([smooth[..., :rows, :columns], white], 1)


def turn_layout(layout: Tensor, angle: float) -> Tensor:
    """One layout (1, 4, h, w) on a circle of them. Half a turn changes every sign."""
    return math.cos(angle) * layout[:1] + math.sin(angle) * layout[1:]


def busyness(frames: Tensor) -> Tensor:
    """How well each cell of 8×8 pixels hides a perturbation, from 0 to 1, as (T, 1, H/8, W/8)."""
    grey = pad_to_multiple(frames.mean(1, keepdim=True), 8)
    detail = (grey - _enlarge(functional.avg_pool2d(grey, 4), 4)).abs()
    return ((functional.avg_pool2d(detail, 8) - _SMOOTH) / (_BUSY - _SMOOTH)).clamp(0, 1)


def scramble(scores: Tensor, frames: Tensor, layout: Tensor, robust: bool) -> Tensor:
    """Scores whose fine texture changes sign at random wherever the picture is smooth.

    There the network draws long, regular lines, which the eye picks out and an attacker could
    subtract. Broken up, they look like grain and erase as much. An upload would remove so fine a
    grain, so `robust` scores change sign in large patches.
    """
    height, width = frames.shape[2:]
    scores = pad_to_multiple(scores, 8)
    # Mirrored, so that it does not undo the signs that the stripes already have.
    field = layout[:, :1].flip(2, 3) if robust else layout[:, 2:3]
    signs = (8 * _enlarge(field, 4)).tanh()
    kept = signs + (1 - signs) * _enlarge(busyness(frames), 8)
    return _enlarge(functional.avg_pool2d(scores, 4), 4).lerp(scores, kept)[..., :height, :width]


class Features(NamedTuple):
    """What the reader makes of some frames, from the finest scale to the coarsest."""

    bands: Tensor
    half: Tensor
    quarter: Tensor
    eighth: Tensor
    sketch: Tensor
    """Its guess at the frames' latents, less their spatial mean."""


class Reader(nn.Module):
    """A small imitation of an autoencoder's encoder, for frames whose sides are multiples of 8."""

    def __init__(self) -> None:
        super().__init__()
        self.into_half = nn.Conv2d(_BANDS, _HALF, 3, padding=1)
        self.into_quarter = nn.Conv2d(_HALF, _QUARTER, 4, 2, 1)
        self.from_colours = nn.Conv2d(3, _QUARTER, 1)
        self.at_quarter = _Block(_QUARTER)
        self.at_eighth = nn.Sequential(
            nn.Conv2d(_QUARTER, _EIGHTH, 4, 2, 1),
            _Block(_EIGHTH),
            _Block(_EIGHTH),
            nn.GroupNorm(_GROUPS, _EIGHTH),
            nn.SiLU(),
        )
        self.into_sketch = nn.Conv2d(_EIGHTH, SKETCH_CHANNELS, 3, padding=1, bias=False)

    def forward(self, frames: Tensor) -> Features:
        colours = functional.avg_pool2d(frames, 4)
        detail = _emphasise(frames - _enlarge(colours, 4), 8).tanh()
        contrast = _emphasise(frames - colours.mean((2, 3), keepdim=True), 3)
        bands = functional.pixel_unshuffle(torch.cat([detail, contrast], 1), 2)
        bands = bands.contiguous(memory_format=torch.channels_last)
        half = functional.silu(self.into_half(bands))
        quarter = self.at_quarter(self.into_quarter(half) + self.from_colours(2 * colours - 1))
        eighth = self.at_eighth(quarter)
        return Features(bands, half, quarter, eighth, centred(self.into_sketch(eighth)))


class Eraser(nn.Module):
    """Guesses a picture's latent, and paints what moves an encoder the opposite way.

    It also lowers the picture's contrast and covers it with stripes. The picture decides their
    direction, colour and strength, and the layout decides their sign.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reader = Reader()
        self.from_eighth = nn.Conv2d(_EIGHTH, _PLAN, 1)
        self.from_sketch = nn.Conv2d(SKETCH_CHANNELS, _PLAN, 3, padding=1)
        self.at_eighth = _Block(_PLAN)
        self.into_quarter = nn.Conv2d(_PLAN, _QUARTER, 1)
        self.from_quarter = nn.Conv2d(_QUARTER + 2, _QUARTER, 1)
        self.at_quarter = _Block(_QUARTER)
        self.heads = nn.ModuleDict({"plain": _Head(stripe=1), "robust": _Head(stripe=2)})
        self.motifs = nn.Conv2d(_PLAN, 3 * 8 * 8, 1, bias=False)
        self.strokes = nn.ConvTranspose2d(2 * SKETCH_CHANNELS, 12, 8, 4, 2, bias=False)
        nn.init.zeros_(self.motifs.weight)
        nn.init.zeros_(self.strokes.weight)

    def forward(self, frames: Tensor, layout: Tensor, robust: bool) -> Tensor:
        """Scores (T, 3, H, W) for frames in [0, 1]. The larger one is, the more of ε it adds.

        Args:
            layout: From `turn_layout`.
            robust: Use the last layers that were trained through resizing and H.264.
        """
        return self._scores(frames, layout, ["robust" if robust else "plain"])

    def both(self, frames: Tensor, layout: Tensor) -> Tensor:
        """The sum of the plain and the robust scores, for little more than the cost of one."""
        return self._scores(frames, layout, list(self.heads))

    def _scores(self, frames: Tensor, layout: Tensor, heads: list[str]) -> Tensor:
        height, width = frames.shape[2:]
        read = self.reader(pad_to_multiple(frames, 8))
        smooth, white = layout.expand(len(frames), -1, -1, -1).chunk(2, 1)
        plan = self.at_eighth(self.from_eighth(read.eighth) + self.from_sketch(read.sketch))
        quarter = torch.cat([functional.group_norm(read.quarter, _GROUPS), white], 1)
        quarter = self.at_quarter(self.from_quarter(quarter) + _enlarge(self.into_quarter(plan), 2))
        signs = (8 * _enlarge(smooth, 2)).tanh()
        bands = read.bands.tanh()
        layers = [self.heads[head](bands, read.half, quarter, signs) for head in heads]
        # Painting works only on the encoder's own grid of 8×8 pixels, which resizing moves.
        if "plain" in heads:
            layers.append(self._paint(read.sketch, plan, busyness(frames)))
        return functional.pixel_shuffle(reduce(torch.add, layers), 2)[..., :height, :width]

    def _paint(self, sketch: Tensor, plan: Tensor, busy: Tensor) -> Tensor:
        """A motif for each latent. On a smooth area they would be wallpaper, so it gets none."""
        both_ways = torch.cat([sketch, -sketch], 1).relu()
        motifs = functional.pixel_shuffle(self.motifs(busy * centred(plan)), 4)
        painted: Tensor = motifs + self.strokes(busy * both_ways)
        return painted


class _Block(nn.Module):
    """A residual convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.GroupNorm(_GROUPS, channels),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.layers(features)
        return features.add(change, alpha=0.5)


class _Head(nn.Module):
    """Makes a tint, two sets of stripes `stripe` pixels wide, and a term that cancels the picture.

    Its scores are at half size, with each square of four pixels in the channels.
    """

    def __init__(self, stripe: int) -> None:
        super().__init__()
        self.stripe = stripe
        self.from_quarter = nn.Conv2d(_QUARTER, 4 * 9, 1, bias=False)
        self.paints = nn.Conv2d(_HALF, 9, 1)
        self.cancel = nn.Conv2d(_BANDS, 12, 3, padding=1, bias=False)
        assert self.paints.bias is not None
        with torch.no_grad():
            self.cancel.weight.zero_()[:, :, 1, 1] = -0.7 * torch.eye(12).repeat(1, 2)
            self.from_quarter.weight.mul_(0.2)
            self.paints.weight.mul_(0.2)
            self.paints.bias.zero_()[3:6] = 1
            self.paints.bias[6:] = 0.5

    def forward(self, bands: Tensor, half: Tensor, quarter: Tensor, signs: Tensor) -> Tensor:
        paints = self.paints(half) + functional.pixel_shuffle(self.from_quarter(quarter), 2)
        # The axes are frame, colour, row and column within a square, and the square's place.
        tint, upright, level = paints.contiguous()[:, :, None, None].chunk(3, 1)
        upright_sign, level_sign = signs[:, :, None, None].chunk(2, 1)
        rows, columns = (
            (1 - 2 * (torch.arange(2 * side, device=tint.device) // self.stripe % 2)).view(-1, 2).T
            for side in paints.shape[2:]
        )
        across = tint + upright * upright_sign * columns[:, None]
        stripes = across + level * level_sign * rows[:, None, :, None]
        scores: Tensor = stripes.flatten(1, 3) + self.cancel(bands)
        return scores


@resident
def load_eraser(weights: Path) -> Eraser:
    """The frozen network with the weights in a safetensors file. It is loaded once."""
    network = Eraser()
    try:
        network.load_state_dict(load_file(weights))
    except (SafetensorError, RuntimeError) as error:
        raise InputError(
            f"{weights} holds no weights for this network: name a file that "
            "`python -m uvcg.protectors.instant_training` wrote"
        ) from error
    return network.requires_grad_(False).to(device())


def training_models(weights: Path) -> list[str]:
    """The names of the models that a file of weights was trained against."""
    with safe_open(weights, "pt") as file:
        return list(json.loads((file.metadata() or {}).get("models", "[]")))


def _enlarge(cells: Tensor, factor: int) -> Tensor:
    enlarged: Tensor = functional.interpolate(cells, scale_factor=factor, mode="bilinear")
    return enlarged


def _emphasise(band: Tensor, gain: float) -> Tensor:
    """Amplify a band, its colour more than its brightness."""
    return (gain + 8) * band - 8 * band.mean(1, keepdim=True)
