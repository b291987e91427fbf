"""LPIPS (Zhang et al., 2018): distance between deep features, weighted to match human judgement."""

from collections.abc import Iterable
from statistics import fmean
from typing import ClassVar

from uvcg.harness.contracts import Sample, StreamingMetric
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.lpips import BACKBONES, SMALLEST_SIDES, Backbone, load_lpips
from uvcg.harness.util.terms import Direction

# VGG's features for one 512×512 pair take about half a gigabyte.
_BATCH_PIXELS = 512 * 512


class _Lpips(StreamingMetric):
    stronger: ClassVar[Direction] = "higher"
    backbone: ClassVar[Backbone]

    def checkpoints(self) -> list[Checkpoint]:
        return [BACKBONES[self.backbone]]

    def score_parts(self, parts: Iterable[Sample]) -> float:
        model = load_lpips(self.backbone)
        distances = []
        for part in parts:
            size = max(1, _BATCH_PIXELS // part.other[0, 0].numel())
            for pair in zip(part.reference.split(size), part.other.split(size), strict=True):
                batches = (batch.detach().to(device()) for batch in pair)
                distances += model(*batches, normalize=True).flatten().tolist()
        return fmean(distances)


class LpipsAlex(_Lpips):
    """LPIPS on AlexNet, the default of the lpips package.

    It is version 0.1, on torchvision's weights. `UVCG_MODEL_ALEXNET` may name a folder that holds
    `alexnet-owt-7be5be79.pth`. Its scale is not that of `lpips-vgg`.
    """

    version = 1
    role = "perceptual"
    libraries = ("lpips", "torchvision")
    backbone: ClassVar[Backbone] = "alex"
    min_side: ClassVar[int] = SMALLEST_SIDES["alex"]


class LpipsVgg(_Lpips):
    """LPIPS on VGG-16.

    It is version 0.1, on `timm/vgg16.tv_in1k`. `UVCG_MODEL_TIMM_VGG16_TV_IN1K` may name a folder
    that holds its `model.safetensors`. Its scale is not that of `lpips-alex`.
    """

    version = 1
    role = "perceptual"
    libraries = ("lpips", "torchvision")
    backbone: ClassVar[Backbone] = "vgg"
    min_side: ClassVar[int] = SMALLEST_SIDES["vgg"]
