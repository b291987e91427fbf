"""The networks behind LPIPS (Zhang et al., 2018)."""

import pickle
import warnings
from collections.abc import Iterable
from importlib.resources import files
from typing import Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.resident import resident
from uvcg.harness.util.errors import InputError

Backbone = Literal["alex", "vgg"]

VGG = Checkpoint("timm/vgg16.tv_in1k", (("model.safetensors",),), size=553_000_000)
"""torchvision's own VGG-16 weights, which LPIPS was calibrated on."""

ALEXNET = Checkpoint.file(
    "alexnet",
    "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    sha256="7be5be79",
    size=244_000_000,
)
"""torchvision's AlexNet weights. A copy that torchvision has downloaded is reused."""

BACKBONES: dict[Backbone, Checkpoint] = {"alex": ALEXNET, "vgg": VGG}
SMALLEST_SIDES: dict[Backbone, int] = {"alex": 31, "vgg": 16}


def _read_backbone(backbone: Backbone, keys: Iterable[str]) -> dict[str, Tensor]:
    # LPIPS regroups torchvision's `features.N.weight` as `sliceK.N.weight`.
    stored = {key: "features." + key.partition(".")[2] for key in keys}
    if backbone == "alex":
        weights = torch.load(ALEXNET.path(), "cpu", weights_only=True)
        return {key: weights[name] for key, name in stored.items()}
    with safe_open(VGG.fetch() / "model.safetensors", "pt") as file:
        return {key: file.get_tensor(name) for key, name in stored.items()}


@resident
def load_lpips(backbone: Backbone) -> Any:
    """A frozen `lpips.LPIPS`, differentiable in its inputs. Pass `normalize=True` for [0, 1]."""
    import lpips

    # Built without storage: no weight can stay random, and VGG's unused classifier, which is
    # nine tenths of it, is never allocated.
    with torch.device("meta"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, module="torchvision")
        model = lpips.LPIPS(net=backbone, pretrained=False, pnet_rand=True, verbose=False)
    with (files("lpips") / f"weights/v0.1/{backbone}.pth").open("rb") as file:
        model.load_state_dict(torch.load(file, "cpu", weights_only=True), strict=False, assign=True)
    try:
        model.net.load_state_dict(_read_backbone(backbone, model.net.state_dict()), assign=True)
    except (SafetensorError, pickle.UnpicklingError, EOFError, KeyError, RuntimeError) as error:
        raise InputError(
            f"model {BACKBONES[backbone].name} is damaged or another network "
            f"({type(error).__name__}): download it again"
        ) from error
    return model.requires_grad_(False).to(device(), torch.float32)
