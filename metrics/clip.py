"""The paper's two consistency scores, on CLIP (Radford et al., 2021) through open_clip."""

from collections.abc import Iterable
from statistics import fmean
from typing import ClassVar

from uvcg.harness.contracts import Sample, StreamingMetric
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.clip import DEFAULT_CLIP, clip_checkpoint, load_clip
from uvcg.harness.models.embeddings import consecutive_cosine
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.parameters import ModelName
from uvcg.harness.util.terms import Direction, Scope


class _ClipMetric(StreamingMetric):
    libraries: ClassVar[tuple[str, ...]] = ("open-clip-torch", "pillow", "torchvision")
    scope: ClassVar[Scope] = "clip"
    stronger: ClassVar[Direction] = "lower"

    model: ModelName = DEFAULT_CLIP
    """A hub id or a folder in open_clip's layout."""

    def checkpoints(self) -> list[Checkpoint]:
        return [clip_checkpoint(self.model)]

    def encoders(self) -> list[str]:
        return []


class PromptConsistency(_ClipMetric):
    """CLIP cosine between each frame and the prompt."""

    version = 1
    role = "prompt"
    needs = frozenset({"prompt"})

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
    """CLIP cosine between consecutive frames."""

    version = 1
    needs = frozenset({"motion"})

    def score_parts(self, parts: Iterable[Sample]) -> float:
        clip = load_clip(self.model)
        return consecutive_cosine(clip.images(part.other) for part in parts)
