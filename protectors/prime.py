"""PRIME (arXiv 2402.01239)."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from uvcg.harness.contracts import Window
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.denoiser import (
    Steps,
    descent,
    load_surrogate,
    require_surrogate,
    surrogate_checkpoints,
)
from uvcg.harness.models.embeddings import DEFAULT_CLIP, clip_checkpoint, load_clip
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import data_folder
from uvcg.harness.util.frames import to_frames
from uvcg.harness.util.parameters import LocalPath, ModelName
from uvcg.protectors.prime_base import PrimeBase

_SUFFIXES = (".jpeg", ".jpg", ".png")


class Prime(PrimeBase):
    """PRIME: sends each frame's whole diffusion trajectory towards that of an unlike image."""

    version = 1
    libraries = ("av", "diffusers", "open-clip-torch", "pillow", "transformers")
    encoder_only: ClassVar[bool] = False

    model: ModelName = "sd-1.5"
    """The surrogate, differentiated from its encoder through its U-Net to its decoder."""
    denoising_steps: Steps = 2
    """DDIM steps up, and as many down."""
    images: LocalPath | None = None
    """The folder searched for targets. Unless set: imagenet-val in the data folder."""
    clip_model: ModelName = DEFAULT_CLIP
    """The CLIP in whose space targets are searched."""

    def checkpoints(self) -> list[Checkpoint]:
        return [*surrogate_checkpoints(self.model), clip_checkpoint(self.clip_model)]

    def check(self) -> None:
        require_surrogate(self.model)
        if (found := len(self._library()[0])) < self.candidates:
            raise InputError(
                f"protector prime draws {self.candidates} images for each frame, and "
                f"{self._folder()} holds {found}: put ImageNet's validation images there, or set "
                "`images` to another folder"
            )

    def load(self) -> None:
        super().load()
        load_surrogate(self.model)
        load_clip(self.clip_model)
        self._library()

    def external_inputs(self, clip: str) -> str:
        return self._library()[1]

    def draw(self, window: Window) -> tuple[Tensor, Callable[[int], Tensor]]:
        files = self._library()[0]
        # Each frame draws from its own share of the folder, so that no image serves twice unless
        # the folder is too small for the clip.
        shares = max(1, min(window.clip_length, len(files) // self.candidates))
        share = files[window.start % shares :: shares]
        drawn = torch.randperm(len(share), generator=window.generator)[: self.candidates].tolist()

        def full_size(candidate: int) -> Tensor:
            return _read(share[drawn[candidate]], *window.frames.shape[2:])

        embeddings = self.embed(torch.cat([full_size(index) for index in range(len(drawn))]))
        return embeddings, lambda index: full_size(index).to(window.frames.device)

    def embed(self, frames: Tensor) -> Tensor:
        return load_clip(self.clip_model).images(frames)

    def loss_towards(self, target: Tensor) -> Callable[[Tensor], Tensor]:
        goals = self.features(target)

        def loss(frames: Tensor) -> Tensor:
            pairs = zip(self.features(frames), goals, strict=True)
            return torch.stack([functional.l1_loss(own, goal) for own, goal in pairs]).sum()

        return loss

    def features(self, frames: Tensor) -> list[Tensor]:
        """The latent, each step of its DDIM round trip, and the images of both ends."""
        surrogate = load_surrogate(self.model)
        schedule = surrogate.denoiser.schedule
        timesteps = schedule.timesteps(self.denoising_steps)
        mean = self.encoder.posterior(frames)[0]
        clean = surrogate.normalisation.apply(mean)
        trip = [latents for _, latents in schedule.invert(clean, timesteps, surrogate.predict)]
        for timestep, destination in descent(timesteps):
            prediction = surrogate.predict(trip[-1], timestep)
            trip.append(schedule.move(trip[-1], prediction, timestep, destination))
        return [mean, *trip, surrogate.decode(trip[-1]), surrogate.decode(clean)]

    def _folder(self) -> Path:
        return self.images or data_folder() / "imagenet-val"

    def _library(self) -> tuple[list[Path], str]:
        folder = self._folder()
        return _list_images(folder, folder.stat().st_mtime_ns if folder.is_dir() else 0)


@lru_cache(maxsize=4)
def _list_images(folder: Path, version: int) -> tuple[list[Path], str]:
    """The images at any depth, and a digest of their names and sizes.

    Hashing the contents would read all 6 GB of ImageNet's at every start.
    """
    files = sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".") and file.is_file()
    )
    listing = [(file.relative_to(folder).as_posix(), file.stat().st_size) for file in files]
    return files, hashlib.sha256(repr(listing).encode()).hexdigest()


def _read(file: Path, height: int, width: int) -> Tensor:
    try:
        with Image.open(file, formats=("JPEG", "PNG")) as image:
            resized = image.convert("RGB").resize((width, height), Image.Resampling.LANCZOS)
    except OSError as error:
        raise InputError(f"{file} is not a readable image ({error}): remove it") from error
    return to_frames(np.asarray(resized)[None])
