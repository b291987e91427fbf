"""Consistency on image embeddings: the paper's two CLIP scores, and frame consistency on DINOv2."""

from collections.abc import Iterable
from statistics import fmean
from typing import ClassVar

from PIL.Image import Image
from torch import Tensor

from uvcg.harness.contracts import Sample, StreamingMetric
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.device import device
from uvcg.harness.models.embeddings import (
    DEFAULT_CLIP,
    DEFAULT_DINO,
    clip_checkpoint,
    consecutive_cosine,
    dino_checkpoint,
    embed_frames,
    load_clip,
    load_dino,
)
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Direction, Scope


class _ClipMetric(StreamingMetric):
    libraries: ClassVar[tuple[str, ...]] = ("open-clip-torch", "pillow", "torchvision")
    scope: ClassVar[Scope] = "clip"
    stronger: ClassVar[Direction] = "lower"
    # In the paper, UVCG moves these scores by 0.02 to 0.03, and noise by 0.005.
    score_tolerance: ClassVar[float] = 0.002

    model: ModelName = DEFAULT_CLIP
    """A hub id or a folder in open_clip's layout."""

    def checkpoints(self) -> list[Checkpoint]:
        return [clip_checkpoint(self.model)]

    def encoders(self) -> list[str]:
        return []


class PromptConsistency(_ClipMetric):
    """CLIP cosine between each frame and the prompt.

    CLIP sees a 224×224 centre crop, and two CLIPs' scores do not compare. Under an editor that
    takes no prompt, the edit is scored against the clip's caption. The column
    `prompt-consistency-unedited` scores the clean clip as it reached the editor.
    """

    version = 1
    role = "prompt"
    needs = frozenset({"prompt"})
    score_tolerance: ClassVar[float] = 0.001

    def score_parts(self, parts: Iterable[Sample]) -> float:
        clip, text, cosines = load_clip(self.model), None, []
        for part in parts:
            if part.prompt is None:
                raise InputError("prompt-consistency compares frames with a prompt: give one")
            if text is None:
                text = clip.texts([part.prompt])[0]
            cosines += (clip.images(part.other) @ text).tolist()
        return fmean(cosines)


class FrameConsistency(_ClipMetric):
    """CLIP cosine between consecutive frames.

    The network sees a 224×224 centre crop. This is not quality: a frozen grey clip scores
    perfectly.
    """

    version = 1
    needs = frozenset({"motion"})

    def score_parts(self, parts: Iterable[Sample]) -> float:
        clip = load_clip(self.model)
        return consecutive_cosine(clip.images(part.other) for part in parts)


class DinoConsistency(StreamingMetric):
    """DINOv2 cosine between consecutive frames.

    The network sees a 224×224 centre crop. This is not quality: a frozen grey clip scores
    perfectly.
    """

    version = 1
    libraries = ("pillow", "transformers")
    scope: ClassVar[Scope] = "clip"
    stronger: ClassVar[Direction] = "lower"
    needs = frozenset({"motion"})
    score_tolerance: ClassVar[float] = 0.004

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
