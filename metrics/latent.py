"""What a protection does to the latents that the victim's encoder hands to its editor.

Each metric is a mean over latent frames, of which a video autoencoder makes fewer than frames.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from statistics import fmean
from typing import ClassVar, Literal

import torch
from torch import Tensor

from uvcg.harness.contracts import Sample, StreamingMetric
from uvcg.harness.models.resident import resident
from uvcg.harness.models.vae import frame_key, load_autoencoder
from uvcg.harness.util.errors import IncompatibleError, InputError
from uvcg.harness.util.frames import centred
from uvcg.harness.util.shapes import is_flat
from uvcg.harness.util.terms import Direction, Scope

ClipName = Literal["reference", "other", "target"]

# Stable Diffusion's latents of a thousand frames at 512×512.
_MEMO_BYTES = 64 << 20


class _LatentMetric(StreamingMetric):
    libraries: ClassVar[tuple[str, ...]] = ("diffusers",)
    scope: ClassVar[Scope] = "latent"
    stronger: ClassVar[Direction] = "higher"


class ContentErased(_LatentMetric):
    """The share of the clean clip's latent that the protected clip's lacks: 0 is none, 1 is all.

    It mostly measures fine texture, and can be high while the scene stays plain to see.

    It is 1 − |⟨a, b⟩| / ⟨b, b⟩, where b is the clean clip's latent and a the protected clip's, each
    less its spatial mean. An inverted picture is still the picture, hence the absolute value.

    Adding something unrelated to the latents scores 0, and strengthening the picture scores below
    0. A frame of one flat colour has nothing to erase, and is left out.
    """

    version = 1
    role = "erasure"

    def score_parts(self, parts: Iterable[Sample]) -> float:
        victim, parts = _victim(parts)
        autoencoder = load_autoencoder(victim)
        stride = autoencoder.temporal_stride
        # Flatness is judged on pixels: an encoder's padding gives even a flat frame uneven latents.
        has_content: list[bool] = []

        def noting_content(part: Sample) -> Sample:
            has_content.extend((~is_flat(part.reference)).tolist())
            return part

        shares = []
        for index, pair in enumerate(_latents(victim, map(noting_content, parts))):
            # Wan's and FLUX.2's denoisers give each channel a scale of its own.
            clean, protected = (centred(autoencoder.normalisation.apply(each)) for each in pair)
            last = index * stride
            if any(has_content[max(0, last - stride + 1) : last + 1]) and clean.any():
                shares.append(1 - abs(((protected * clean).sum() / clean.square().sum()).item()))
        if not shares:
            raise IncompatibleError(
                "the clip has no content to erase: its frames are flat, or fit in one latent"
            )
        return fmean(shares)


class LatentShift(_LatentMetric):
    """How far the victim's latents moved, relative to their size: ‖E(x′) − E(x)‖ / ‖E(x)‖."""

    version = 1

    def score_parts(self, parts: Iterable[Sample]) -> float:
        pairs = _latents(*_victim(parts))
        return fmean(((after - before).norm() / before.norm()).item() for before, after in pairs)


class LatentPull(_LatentMetric):
    """How far the victim's latents came towards the target's: 0 is no effect, 1 is arrival.

    It is 1 − ‖E(x′) − z‖² / ‖E(x) − z‖², where z is the target's latent.
    """

    version = 1
    role = "aim"
    needs = frozenset({"target"})

    def score_parts(self, parts: Iterable[Sample]) -> float:
        pulls = []
        for *pair, target in _latents(*_victim(parts), ("reference", "other", "target")):
            before, after = ((latent - target).square().sum().item() for latent in pair)
            if not before:
                raise InputError(
                    "latent-pull is undefined where a frame equals its target: "
                    "choose another target"
                )
            pulls.append(1 - after / before)
        return fmean(pulls)


def _victim(parts: Iterable[Sample]) -> tuple[str, Iterator[Sample]]:
    """The model that a clip's parts name, and all of those parts."""
    rest = iter(parts)
    if (first := next(rest)).victim is None:
        raise InputError("latent metrics use the victim's encoder: name a model, such as sd-vae")
    return first.victim, chain([first], rest)


def _latents(
    victim: str, parts: Iterator[Sample], names: tuple[ClipName, ...] = ("reference", "other")
) -> Iterator[tuple[Tensor, ...]]:
    """The named clips' latent frames (1, C, h, w), in step."""
    # `itertools.tee` would do, but it frees what it has handed out only 57 items at a time.
    queues: dict[ClipName, deque[Tensor]] = {name: deque() for name in names}

    def read_part() -> bool:
        if (part := next(parts, None)) is None:
            return False
        for name, queue in queues.items():
            if (frames := getattr(part, name)) is None:
                raise InputError("this metric measures the approach to a target clip: give one")
            queue.extend(frames.detach().split(1))
        return True

    def clip(queue: deque[Tensor]) -> Iterator[Tensor]:
        while queue or read_part():
            yield queue.popleft()

    autoencoder = load_autoencoder(victim)
    if autoencoder.temporal_stride == 1:
        streams = [map(_memo(victim).latent, clip(queue)) for queue in queues.values()]
        return zip(*streams, strict=True)
    # These latents depend on every earlier frame, so they cannot be remembered frame by frame.
    return zip(*(autoencoder.encode_parts(clip(queue)) for queue in queues.values()), strict=True)


class _LatentMemo:
    """One model's latents of recently seen frames: cells share their originals and targets."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._latents: OrderedDict[tuple[torch.Size, bytes], Tensor] = OrderedDict()
        self._bytes = 0

    def latent(self, frame: Tensor) -> Tensor:
        """The posterior mean (1, C, h, w) of one frame (1, 3, H, W), on the CPU."""
        if (key := frame_key(frame)) not in self._latents:
            autoencoder = load_autoencoder(self._model)
            known = autoencoder.last_edited.get(key)
            self._latents[key] = (autoencoder.encode(frame) if known is None else known).cpu()
            self._bytes += self._latents[key].nbytes
        self._latents.move_to_end(key)
        latent = self._latents[key]
        while self._bytes > _MEMO_BYTES:
            self._bytes -= self._latents.popitem(last=False)[1].nbytes
        return latent


# Resident, so that it goes when the encoder goes and never answers for other weights.
@resident
def _memo(model: str) -> _LatentMemo:
    return _LatentMemo(model)
