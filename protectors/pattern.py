"""Patterns made with no model: the controls that a defence has to beat."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn import functional

from uvcg.harness.contracts import Protector, State, Window
from uvcg.harness.util.frames import centred, pad_to_multiple
from uvcg.harness.util.shapes import brightness, gaussian_blur
from uvcg.protectors.descent import local_mean, rms

Shape = Literal[
    "camouflage",
    "camouflage-yellow",
    "camouflage-wide",
    "woven",
    "woven-wide",
    "stripes",
    "blocks",
    "cancel",
    "edges",
    "edges-fine",
    "edges-soft",
]

COLOURS = {"grey": (1, 1, 1), "yellow": (1, 1, 0), "blue": (-1, -1, 1), "green": (-1, 1, -1)}
_BLOCK, _NEIGHBOURHOOD = 16, 9
"""The sides, in pixels, of a block of colour and of the area over which a picture is judged."""


@dataclass(frozen=True)
class Recipe:
    """A sum of stripes, blocks of colour and terms that cancel the picture, clipped to ±1."""

    width: float = 1
    """Of a stripe, in pixels."""
    turn: int | Literal["never", "bright", "dark"] = 16
    """Where the stripes turn by 90°: in alternate squares of this side, or by brightness."""
    colour: str = "grey"
    """Of the stripes."""
    where: Literal["everywhere", "smooth", "nowhere"] = "everywhere"
    """Where the stripes are drawn."""
    roughness: float = 1
    """A smooth area has less than this multiple of the frame's mean fine detail."""
    contrast: float = 0
    """The weight of a term that moves each pixel's brightness towards the mean."""
    reach: int | None = None
    """The side of the square that this mean is taken over, if not the whole frame."""
    chroma: float = 0
    """The weight of a term that moves each pixel's colour towards the frame's mean colour."""
    blocks: float = 0
    """The weight of green and magenta blocks."""
    edges: float = 0
    """The weight of a term that opposes every edge between squares of `cell` pixels."""
    cell: int = 8
    sharpness: float = 3
    """That term is at its limit where the edge is the frame's usual one, divided by this."""
    gain: float = 100
    """What the sum is multiplied by before it is clipped."""

    def draw(self, frames: Tensor) -> Tensor:
        """The pattern for frames (T, 3, H, W), as a share of the budget."""
        grey = frames.mean(1, keepdim=True)
        contrast = grey - local_mean(grey, self.reach) if self.reach else centred(grey)
        total = (
            self._stripes(grey)
            + self.blocks * _chequers(grey, _BLOCK) * _colour(grey, "green")
            - self.contrast * (20 * contrast).tanh()
            - self.chroma * (60 * centred(frames - grey)).tanh()
        )
        if self.edges:
            total = total - self.edges * self._edges(frames)
        return (self.gain * total).clamp(-1, 1)

    def _edges(self, frames: Tensor) -> Tensor:
        cells = brightness(pad_to_multiple(frames, self.cell), self.cell)
        detail = cells - gaussian_blur(cells, 2)
        # A flat frame's detail is rounding error, which must not be raised to the whole budget.
        wave = self.sharpness * detail / rms(detail).clamp(min=1 / 255)
        wave = functional.interpolate(wave, scale_factor=self.cell, mode="bicubic")
        return wave[..., : frames.shape[2], : frames.shape[3]].clamp(-1, 1)

    def _stripes(self, grey: Tensor) -> Tensor | float:
        if self.where == "nowhere":
            return 0
        rows, stripes = _bands(grey, self.width)
        if isinstance(self.turn, int):
            stripes = torch.where(_chequers(grey, self.turn) > 0, rows, stripes)
        elif self.turn != "never":
            is_bright = centred(local_mean(grey, _NEIGHBOURHOOD)) > 0
            stripes = torch.where(is_bright == (self.turn == "bright"), rows, stripes)
        if self.where == "smooth":
            detail = local_mean((grey - local_mean(grey, 3)).abs(), _NEIGHBOURHOOD)
            stripes = stripes * (detail <= self.roughness * detail.mean((2, 3), keepdim=True))
        return stripes * _colour(grey, self.colour)


RECIPES: dict[Shape, Recipe] = {
    "camouflage": Recipe(where="smooth", contrast=0.5, reach=25, chroma=1, blocks=0.5),
    "camouflage-yellow": Recipe(colour="yellow", contrast=0.5, reach=25, chroma=1),
    "camouflage-wide": Recipe(
        width=2, turn=32, colour="yellow", where="smooth", roughness=1.4, contrast=0.5, chroma=0.5
    ),
    "woven": Recipe(),
    "woven-wide": Recipe(width=2),
    "stripes": Recipe(turn="never"),
    "blocks": Recipe(where="nowhere", blocks=1),
    "cancel": Recipe(where="nowhere", contrast=1, chroma=1),
    "edges": Recipe(where="nowhere", edges=2, sharpness=10, gain=1),
    "edges-fine": Recipe(
        width=4, turn=8, colour="blue", contrast=0.5, reach=25, edges=2, cell=4, sharpness=10
    ),
    "edges-soft": Recipe(where="nowhere", edges=1, sharpness=0.4, gain=1),
}
"""benchmarks/gaming.py scores these, and searches for better ones."""


class Pattern(Protector):
    """Control: a pattern that is made with no model."""

    version = 2
    role = "pattern"
    window: ClassVar[int] = 1

    shape: Shape = "camouflage"
    """Try `woven` and `edges-fine` on lossless frames, and `woven-wide` and `edges` for an upload.

    `edges-soft` leaves most of ε unused, and takes more than `edges` at an equal, low loudness.
    """

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        pattern = RECIPES[self.shape].draw(window.frames)
        return window.project(window.frames + window.budget * pattern), state


def _bands(frames: Tensor, width: float) -> tuple[Tensor, Tensor]:
    """Bands of +1 and −1: horizontal ones shaped (H, 1), and vertical ones shaped (1, W)."""
    rows, columns = (
        1.0 - 2 * (torch.arange(side, device=frames.device) // width % 2)
        for side in frames.shape[-2:]
    )
    return rows[:, None], columns[None]


def _chequers(frames: Tensor, side: int) -> Tensor:
    return torch.mul(*_bands(frames, side))


def _colour(frames: Tensor, name: str) -> Tensor:
    return frames.new_tensor(COLOURS[name]).view(3, 1, 1)
