"""Frame consistency on DINOv2 (Oquab et al., 2023), whose features need no text."""

from typing import Any, ClassVar

from PIL.Image import Image
from torch import Tensor

from uvcg.harness.contracts import Metric, Sample
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.network import read_network
from uvcg.harness.models.resident import resident
from uvcg.harness.parameters import ModelName
from uvcg.harness.records import Direction, Scope
from uvcg.metrics.embeddings import consecutive_cosine, embed_frames

DEFAULT_DINO = "facebook/dinov2-small"


def _checkpoint(model: str) -> Checkpoint:
    return Checkpoint(model, (("config.json", "preprocessor_config.json", "model.safetensors"),))


@resident
def _load_dino(model: str) -> tuple[Any, Any]:
    from transformers import AutoImageProcessor, AutoModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    folder = _checkpoint(model).fetch()
    return read_network(AutoModel, folder).to(device()), AutoImageProcessor.from_pretrained(folder)


class DinoConsistency(Metric):
    """DINOv2 cosine between consecutive frames."""

    scope: ClassVar[Scope] = "clip"
    stronger: ClassVar[Direction] = "lower"
    needs = frozenset({"motion"})

    model: ModelName = DEFAULT_DINO
    """A hub id or a folder in transformers' layout."""

    def checkpoints(self) -> list[Checkpoint]:
        return [_checkpoint(self.model)]

    def load(self) -> None:
        _load_dino(self.model)

    def score(self, sample: Sample) -> float:
        network, processor = _load_dino(self.model)

        def class_tokens(images: list[Image]) -> Tensor:
            inputs = processor(images=images, return_tensors="pt").to(device())
            tokens: Tensor = network(**inputs).pooler_output
            return tokens

        return consecutive_cosine(embed_frames(sample.other, class_tokens))
