"""What protectors that descend through a VAE's encoder have in common."""

from typing import ClassVar, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from uvcg.harness.contracts import Protector, State, Window
from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.encoder import Encoder, load_encoder
from uvcg.harness.models.vae import DEFAULT_VAE, vae_checkpoint, vae_strides
from uvcg.harness.util.errors import IncompatibleError
from uvcg.harness.util.parameters import ModelName


class EncoderProtector(Protector):
    """A protector that takes its gradients through the shared `Encoder`."""

    version = 1
    libraries: ClassVar[tuple[str, ...]] = ("diffusers",)
    encoder_only: ClassVar[bool] = True
    video_encoders: ClassVar[bool] = False
    """It also works where frames share latents, as in Wan's. Otherwise such a model is skipped.

    Such a protector takes its encoder from `encoder_after`, and keeps `lead_in` in its state.
    """

    model: ModelName = DEFAULT_VAE
    """The surrogate, of which only the encoder is used."""
    steps: PositiveInt = 200
    """Gradient steps for each frame."""

    @property
    def encoder(self) -> Encoder:
        """The surrogate's encoder."""
        return load_encoder(self.model)

    def checkpoints(self) -> list[Checkpoint]:
        return [vae_checkpoint(model) for model in self.encoders()]

    def check(self) -> None:
        for model in self.encoders():
            if vae_strides(model).temporal > 1 and not self.video_encoders:
                raise IncompatibleError(
                    f"it needs a latent for each frame, and {public_name(model)} shares one among "
                    f"several: use an image autoencoder such as {DEFAULT_VAE}"
                )

    def load(self) -> None:
        for model in self.encoders():
            load_encoder(model)

    def window_length(self, start: int = 0) -> int:
        """`window`, or for a video encoder one group of frames, with the clip's first: 5, 4, 4…"""
        if (stride := self._temporal_stride()) == 1:
            return self.window
        return stride + 1 if start == 0 else stride

    def planned_evaluations(self, frames: int) -> int:
        return frames * self.steps

    def encoder_after(self, state: State, model: str | None = None) -> Encoder:
        """The encoder of the surrogate, or of `model`, for the window that follows `state`."""
        return load_encoder(model or self.model).after(_recall(state, "earlier_frames"))

    def lead_in(self, window: Window, protected: Tensor, state: State) -> State:
        """The state that tells a video encoder what precedes the next window. Else it is empty.

        It holds every frame that can still affect a latent, rounded to 8 bits as the clip will be.
        """
        if (stride := self._temporal_stride()) == 1:
            return {}
        unfinished = (window.start + len(protected) - 1) % stride
        count = unfinished + max(load_encoder(model).reach for model in self.encoders())
        lead_in = {}
        for name, frames in (("earlier_frames", protected), ("earlier_targets", window.targets)):
            if frames is not None:
                levels = (frames.detach() * 255).round().byte()
                lead_in[name] = torch.cat([state.get(name, levels[:0]), levels])[-count:]
        return lead_in

    def sign_descent(
        self,
        window: Window,
        start: Tensor,
        goal: Tensor,
        levels: float,
        state: State | None = None,
    ) -> Tensor:
        """Projected sign-gradient descent from the frames `start` towards the latents `goal`."""
        encoder, frames = self.encoder_after(state or {}), window.project(start)
        for _ in range(self.steps):
            direction = encoder.gradient(frames, goal).sign()
            frames = window.project(frames - levels / 255 * direction)
        return frames

    def _temporal_stride(self) -> int:
        return max(vae_strides(model).temporal for model in self.encoders())


class TargetedProtector(EncoderProtector):
    """Pulls each frame's latent towards that of a frame of the target video: UVCG's objective."""

    version = 1
    optimises: ClassVar[frozenset[str]] = frozenset({"latent-pull"})
    needs_target: ClassVar[bool] = True

    target_order: Literal["video", "fixed", "shuffled"] = "video"
    """Follow the target (cycling it if it is short), hold its first frame, or shuffle it."""

    def target_index(self, frame: int, target_length: int, seed: int) -> int:
        if self.target_order == "fixed":
            return 0
        if self.target_order == "shuffled":
            order = torch.randperm(target_length, generator=torch.Generator().manual_seed(seed))
            return int(order[frame % target_length])
        return frame % target_length

    def goal(self, window: Window, state: State | None = None) -> Tensor:
        """The latents to reach. A video encoder needs the state that `lead_in` gave."""
        assert window.targets is not None, "the harness supplies these where needs_target is set"
        return self.encoder.after(_recall(state or {}, "earlier_targets")).latents(window.targets)


def _recall(state: State, name: str) -> Tensor | None:
    return state[name] / 255 if name in state else None
