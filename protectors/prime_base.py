"""The control flow of PRIME (arXiv 2402.01239), apart from its loss and its source of images."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from uvcg.harness.contracts import State, Window
from uvcg.harness.media.codec import transcode
from uvcg.harness.models.device import repeatable
from uvcg.harness.util.frames import to_frames, to_pixels
from uvcg.harness.util.progress import tally
from uvcg.protectors.encoder_base import EncoderProtector

_CHECK_EVERY = 5


class PrimeBase(EncoderProtector):
    """Sends each frame towards a different image, until it looks unlike every earlier frame."""

    window: ClassVar[int] = 1

    steps: PositiveInt = 100
    """The most iterations that a frame may take."""
    step_size: PositiveFloat = 1
    """In levels of 255."""
    candidates: PositiveInt = 100
    """Images drawn in the search for each frame's target."""
    threshold: float = Field(0.4, ge=-1, le=1)
    """A latent whose cosine with every earlier frame's is below this counts as unlike them."""

    @abstractmethod
    def draw(self, window: Window) -> tuple[Tensor, Callable[[int], Tensor]]:
        """Draw `candidates` new images: their embeddings, and a way to get one at full size."""

    @abstractmethod
    def embed(self, frames: Tensor) -> Tensor:
        """Unit vectors (T, D) in the space that the search compares images in."""

    @abstractmethod
    def loss_towards(self, target: Tensor) -> Callable[[Tensor], Tensor]:
        """A differentiable function from a frame to its distance from the target image."""

    def protect(self, window: Window, state: State) -> tuple[Tensor, State]:
        history = state.get("history")
        clean = self._direction(window.frames)
        if history is not None and _likeness(clean, history) < self.threshold:
            tally("frames_skipped")
            return window.frames, {"history": torch.cat([history, clean])}

        embeddings, full_size = self.draw(window)
        avoided = self.embed(window.frames)[0] + state.get("target", 0)
        choice = int((embeddings @ avoided).argmin())
        frames = self._descend(window, self.loss_towards(full_size(choice)), history)

        # PRIME remembers a frame as it reads back from a near-lossless MP4.
        saved = to_frames(transcode(to_pixels(frames), "h264", 0)).to(frames.device)
        latest = self._direction(saved)
        history = latest if history is None else torch.cat([history, latest])
        return frames, {"history": history, "target": embeddings[choice]}

    def _descend(
        self, window: Window, loss: Callable[[Tensor], Tensor], history: Tensor | None
    ) -> Tensor:
        frames = window.project(window.frames + window.noise())
        last_likeness = None
        for iteration in range(1, self.steps + 1):
            with repeatable():
                (gradient,) = torch.autograd.grad(loss(frames.requires_grad_()), frames)
            # Unlike sign(), this keeps a NaN, which then fails the cell.
            direction = torch.where(gradient.isfinite(), gradient.sign(), torch.nan)
            frames = window.project(frames.detach() - self.step_size / 255 * direction)
            tally("iterations")
            if history is not None and iteration % _CHECK_EVERY == 0:
                likeness = _likeness(self._direction(frames), history)
                if last_likeness is not None and not self.threshold <= likeness <= last_likeness:
                    break
                last_likeness = likeness
        return frames

    def _direction(self, frames: Tensor) -> Tensor:
        return functional.normalize(self.encoder.latents(frames.detach()).flatten(1))


def _likeness(direction: Tensor, history: Tensor) -> float:
    return float((history @ direction[0]).max())
