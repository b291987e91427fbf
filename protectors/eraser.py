"""The small network behind `uvcg-instant`, which proposes a perturbation in one pass."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from uvcg.harness.models.device import device, gradient_dtype
from uvcg.harness.models.resident import resident
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import pad_to_multiple
from uvcg.harness.util.shapes import brightness, gaussian_blur

USUAL_BUDGET = 15 / 255

_PATCH = 8
"""The side, in pixels, of the squares that the network reads and paints: one latent's."""
_VALUES = 3 * _PATCH**2
_NEAR, _FAR = 128, 160
"""Channels for each patch, and for each square of four patches."""


def shipped_weights(robust: bool) -> Path:
    """The file of the network that was trained through uploads, or of the one that was not."""
    return Path(__file__).parent / "weights" / f"{'robust' if robust else 'lossless'}.safetensors"


class Eraser(nn.Module):
    """Paints, over each patch of a frame, what hides its shapes from an encoder."""

    def __init__(self) -> None:
        super().__init__()
        self.from_detail = nn.Conv2d(_VALUES, _NEAR, 1)
        self.from_outline = _convolution(4 * 7, _NEAR)
        self.before = _Block(_NEAR)
        self.far = nn.Sequential(
            nn.Conv2d(_NEAR, _FAR, 2, 2),
            *(_Block(_FAR) for _ in range(3)),
            nn.Conv2d(_FAR, _NEAR, 1),
            nn.Upsample(scale_factor=2, mode="bilinear"),
        )
        self.after = nn.Sequential(_Block(_NEAR), _Block(_NEAR))
        self.paint = nn.Conv2d(_NEAR, _VALUES, 1, bias=False)
        self.cancel = nn.Conv2d(_NEAR, 1, 1)

    def forward(self, frames: Tensor, reach: Tensor) -> Tensor:
        """Scores (T, 3, H, W) for frames in [0, 1]. The larger one is, the more of `reach` it adds.

        Args:
            reach: The most that each pixel may change, shaped (T, 1, H, W).
        """
        height, width = frames.shape[2:]
        frames, reach = (pad_to_multiple(each, 2 * _PATCH) for each in (frames, reach))
        patches = functional.pixel_unshuffle(frames, _PATCH).unflatten(1, (3, -1))
        detail = _channels_last(6 * (patches - patches.mean(2, keepdim=True)).flatten(1, 2))
        outline = _outline(frames, reach)
        cells = _channels_last(functional.pixel_unshuffle(outline, 2))
        with torch.autocast(frames.device.type, torch.bfloat16, gradient_dtype() == torch.bfloat16):
            hidden = self.before(self.from_detail(detail.tanh()) + self.from_outline(cells))
            hidden = self.after(hidden + self.far(hidden))
            paint, cancel = self.paint(hidden), self.cancel(hidden)
        painted = paint.float().addcmul(cancel.float() - 0.3, detail)
        # The opposite of the frame's edges is a good first guess, which it need not learn.
        edges = functional.interpolate(0.5 * outline[:, :1], scale_factor=4, mode="bilinear")
        scores = functional.pixel_shuffle(painted.contiguous(), _PATCH) - edges
        return scores[..., :height, :width]


class _Block(nn.Module):
    """A residual convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _convolution(channels, channels), nn.SiLU(), nn.Conv2d(channels, channels, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.layers(features))


def _convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _outline(frames: Tensor, reach: Tensor) -> Tensor:
    """For cells of half a patch: the edges at two scales, the colour, and the reach."""
    colours, reach = (functional.avg_pool2d(each, _PATCH // 2) for each in (frames, reach))
    grey = brightness(colours, 1)
    edges = torch.cat([grey - gaussian_blur(grey, sigma) for sigma in (2, 5)], 1)
    # Faint edges matter as much as strong ones, so the network also sees them at equal contrast.
    evened = edges / (gaussian_blur(edges.square(), 3) + 2e-4).sqrt()
    share = (reach / USUAL_BUDGET).clamp(max=1)
    return torch.cat([evened, 8 * edges[:, 1:], 2 * colours - 1, 2 * share - 1], 1)


def _channels_last(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last)


def read_eraser(weights: Path) -> Eraser:
    """The frozen network with the weights in a safetensors file, on the CPU."""
    network = Eraser()
    try:
        network.load_state_dict(load_file(weights))
    except (SafetensorError, RuntimeError) as error:
        raise InputError(
            f"{weights} holds no weights for this network: name a file that "
            "`python -m uvcg.protectors.instant_training` wrote"
        ) from error
    return network.requires_grad_(False)


@resident
def load_eraser(weights: Path) -> nn.Module:
    """That network on the device in use. It is loaded once."""
    return read_eraser(weights).to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def training_models(weights: Path) -> list[str]:
    """The names of the models that a file of weights was trained against."""
    with safe_open(weights, "pt") as file:
        return list(json.loads((file.metadata() or {}).get("models", "[]")))
