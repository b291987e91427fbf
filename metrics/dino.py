"""Frame consistency on DINOv2 (Oquab et al., 2023), whose features need no text."""

from collections.abc import Iterable
from typing import ClassVar

from PIL.Image import Image
from torch import Tensor

from uvcg.harness.contracts import Sample, StreamingMetric
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.dino import DEFAULT_DINO, dino_checkpoint, load_dino
from uvcg.harness.models.embeddings import consecutive_cosine, embed_frames
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Direction, Scope


class DinoConsistency(StreamingMetric):
    """DINOv2 cosine between consecutive frames."""

    version = 1
    libraries = ("pillow", "transformers")
    scope: ClassVar[Scope] = "clip"
    stronger: ClassVar[Direction] = "lower"
    needs = frozenset({"motion"})

    model: ModelName = DEFAULT_DINO
    """A hub id or a folder in transformers' layout."""

    def checkpoints(self) -> list[Checkpoint]:
        return [dino_checkpoint(self.model)]

    def encoders(self) -> list[str]:
        return []

    def score_parts(self, parts: Iterable[Sample]) -> float:
        network, processor = load_dino(self.model)

        def class_tokens(images: list[Image]) -> Tensor:
            inputs = processor(images=images, return_tensors="pt").to(device())
            tokens: Tensor = network(**inputs).pooler_output
            return tokens

        return consecutive_cosine(embed_frames(part.other, class_tokens) for part in parts)
