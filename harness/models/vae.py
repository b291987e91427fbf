"""A variational autoencoder (VAE): its files, and the way from frames to latents and back."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from uvcg.harness.models import wan
from uvcg.harness.models.checkpoint import Checkpoint, public_name
from uvcg.harness.models.device import device, gradient_dtype
from uvcg.harness.models.pocket import autoencoder_of, is_pocket
from uvcg.harness.models.resident import read_network, resident
from uvcg.harness.models.winograd import use_winograd
from uvcg.harness.util.errors import ContractError, InputError
from uvcg.harness.util.frames import pad_to_multiple

DEFAULT_VAE = "sd-vae"
_WAN = "AutoencoderKLWan"
_CLASSES = ("AutoencoderKL", "AutoencoderKLFlux2", _WAN)
_WEIGHTS = "diffusion_pytorch_model.safetensors"
_LAYOUTS = (("vae/config.json", f"vae/{_WEIGHTS}"), ("config.json", _WEIGHTS))
_MODERN_SIZES = {
    "wan-2.1-vae": 508_000_000,
    "wan-2.2-vae": 2_820_000_000,
    "flux-2-vae": 168_000_000,
}
_SIZES = {
    **dict.fromkeys(
        ("sd-vae", "sdxl-vae", "sd-1.4", "sd-1.5", "sd-2.1", "instruct-pix2pix"), 335_000_000
    ),
    **_MODERN_SIZES,
}
_OLD_ATTENTION_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


@dataclass(frozen=True)
class Strides:
    """How much of a clip one latent stands for."""

    spatial: int
    """Pixels along one side."""
    temporal: int
    """Frames. Where this is above 1, a clip's first frame still has a latent to itself."""

    @classmethod
    def of(cls, vae: Any) -> "Strides":
        """The strides of one of diffusers' autoencoders."""
        return _strides(type(vae).__name__, vae.config)


def vae_checkpoint(model: str) -> Checkpoint:
    """A pipeline's `vae` folder, or a repository that holds only an autoencoder."""
    holder = autoencoder_of(model)
    return Checkpoint(holder, _LAYOUTS, size=_SIZES.get(holder))


def has_autoencoder(model: str) -> bool:
    """Whether this machine holds an autoencoder for `model`, of a class that can be read."""
    return vae_checkpoint(model).find() is not None and _config(model)["_class_name"] in _CLASSES


def is_modern(model: str) -> bool:
    """Whether a model is known, offline, to have Wan's or FLUX.2's kind of autoencoder."""
    return model in _MODERN_SIZES or (has_autoencoder(model) and _class_name(model) != _CLASSES[0])


def vae_strides(model: str) -> Strides:
    """A model's strides, read from its configuration without loading its weights."""
    return _strides(_class_name(model), _config(model))


def read_vae(model: str) -> Any:
    """Load a private, frozen copy of a model's autoencoder on the CPU."""
    import diffusers

    folder = vae_checkpoint(model).files()[0].parent
    return read_network(getattr(diffusers, _class_name(model)), folder)


@resident
def load_vae(model: str) -> Any:
    """A model's autoencoder in float32, on the device in use. It is loaded once and shared."""
    if (holder := autoencoder_of(model)) != model:
        return load_vae(holder)
    vae = read_vae(model).to(device())
    if device().type == "cpu" and Strides.of(vae).temporal == 1:
        use_winograd(vae)
    return vae


@resident
def _load_for_inference(model: str) -> Any:
    """A pocket model's autoencoder is in a CPU's bfloat16, which is three times as fast."""
    if is_pocket(model) and device().type == "cpu" and gradient_dtype() == torch.bfloat16:
        return read_vae(model).bfloat16().to(memory_format=torch.channels_last)
    return load_vae(model)


def frame_key(frame: Tensor) -> tuple[torch.Size, bytes]:
    """What tells one frame from any other."""
    return frame.shape, hashlib.sha256(frame.numpy(force=True).tobytes()).digest()


def encoder_fingerprint(model: str) -> str:
    """A digest that is equal for models whose encoders are the same, whatever their decoders.

    Weights are rounded to float16 first, as some repositories have passed theirs through it.
    """
    files = [file for file in vae_checkpoint(model).files() if file.suffix == ".safetensors"]
    return _fingerprint(model, tuple(files), max(file.stat().st_ctime_ns for file in files))


def _config(model: str) -> dict[str, Any]:
    return {"_class_name": _CLASSES[0], **vae_checkpoint(model).read_json("config.json")}


def _class_name(model: str) -> str:
    name: str = _config(model)["_class_name"]
    if name not in _CLASSES:
        raise InputError(
            f"model {public_name(model)} holds a network of class {name}: "
            f"name one whose autoencoder is {' or '.join(_CLASSES)}"
        )
    return name


def _strides(class_name: str, config: dict[str, Any]) -> Strides:
    # Every level but the last halves the picture. The defaults are those of diffusers.
    if class_name == _WAN:
        levels = len(config.get("dim_mult", range(4)))
        return Strides((config.get("patch_size") or 1) << (levels - 1), 4)
    return Strides(1 << (len(config.get("block_out_channels", range(1))) - 1), 1)


@cache
def _fingerprint(model: str, files: tuple[Path, ...], changed: int) -> str:
    try:
        digests = sorted(digest for file in files for digest in _encoder_digests(file))
    except SafetensorError as error:
        raise InputError(f"model {model} is damaged ({error}): download it again") from error
    if not digests:
        raise InputError(f"model {model} holds no VAE encoder: name one such as {DEFAULT_VAE}")
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def _encoder_digests(path: Path) -> list[str]:
    with safe_open(path, "pt") as file:
        return [
            re.sub(r"\w+", lambda word: _OLD_ATTENTION_NAMES.get(word[0], word[0]), key)
            + hashlib.sha256(file.get_tensor(key).half().numpy().tobytes()).hexdigest()
            for key in file.keys()  # noqa: SIM118 - not a mapping
            if key.startswith(("encoder.", "quant_conv."))
        ]


@dataclass(frozen=True)
class Normalisation:
    """The scale on which a denoiser takes latents z (L, C, h, w): (z − offset) × scale.

    Both tensors are tiles (C or 1, p, p). FLUX.2 standardises each place in a 2×2 patch on its
    own; for every other model p is 1.
    """

    offset: Tensor
    scale: Tensor

    @classmethod
    def of(cls, vae: Any) -> Self:
        """The normalisation that diffusers' pipelines apply after this autoencoder."""
        config = vae.config
        if hasattr(vae, "bn"):
            shape, variance = (-1, *config.patch_size), vae.bn.running_var + config.batch_norm_eps
            return cls(vae.bn.running_mean.view(shape), variance.rsqrt().view(shape))
        offset = torch.tensor(config.get("latents_mean") or config.get("shift_factor") or 0.0)
        deviation = torch.tensor(config.get("latents_std") or 1.0)
        scale = torch.tensor(config.get("scaling_factor", 1.0)) / deviation
        return cls(offset.view(-1, 1, 1).to(device()), scale.view(-1, 1, 1).to(device()))

    def apply(self, latents: Tensor) -> Tensor:
        """Convert the encoder's latents to the denoiser's."""
        return self.stretch(latents - _tiled(self.offset, latents))

    def stretch(self, differences: Tensor) -> Tensor:
        """Scale differences between latents, such as deviations, which take no offset."""
        return differences * _tiled(self.scale, differences)

    def undo(self, latents: Tensor) -> Tensor:
        """Convert the denoiser's latents to the decoder's."""
        return latents / _tiled(self.scale, latents) + _tiled(self.offset, latents)


def _tiled(tile: Tensor, latents: Tensor) -> Tensor:
    height, width = latents.shape[-2:]
    repeats = -(-height // tile.shape[1]), -(-width // tile.shape[2])
    return tile.to(latents.device).tile(repeats)[:, :height, :width]


class Autoencoder:
    """Maps a whole clip, of any length and size, to latents and back.

    Frames are (T, 3, H, W) in [0, 1], and latents are the posterior's unscaled means (L, C, h, w).
    A clip that does not fill its last latents is padded by repeating its edges and its last frame.
    """

    def __init__(self, model: str) -> None:
        self._vae = _load_for_inference(model)
        strides = Strides.of(self._vae)
        self.spatial_stride = strides.spatial
        """Pixels per latent, along one side."""
        self.temporal_stride = strides.temporal
        """Frames per latent frame, after the first frame, which has one to itself.

        Above 1, a latent frame also depends on the frames before its own.
        """
        self.normalisation = Normalisation.of(self._vae)
        """Converts these latents to those that the model's denoiser works on, and back."""
        self.last_edited: dict[tuple[torch.Size, bytes], Tensor] = {}
        """By `frame_key`, the latents that an editor last took, which metrics need next."""

    def moments(self, frame: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's mean and deviation for one padded frame (1, 3, H, W) in [-1, 1]."""
        posterior = self._vae.encode(frame.to(self._vae.dtype)).latent_dist
        return posterior.mean.float().contiguous(), posterior.std.float().contiguous()

    def encode(self, frames: Tensor) -> Tensor:
        """The latents of a whole clip."""
        return torch.cat(list(self.encode_parts([frames])))

    def encode_parts(self, parts: Iterable[Tensor]) -> Iterator[Tensor]:
        """Each latent frame (1, C, h, w) of a clip that arrives in parts of any lengths.

        They equal `encode`'s, and memory does not grow with the clip.
        """
        frames = (
            2 * pad_to_multiple(frame.to(device()), self.spatial_stride) - 1
            for part in parts
            for frame in part.split(1)
        )
        if self.temporal_stride == 1:
            return (self.moments(frame)[0] for frame in frames)
        cache: wan.Cache = []
        moments = (wan.encode_group(self._vae, group, cache) for group in wan.groups(frames))
        return (both.chunk(2, dim=1)[0] for both in moments)

    def decode(self, latents: Tensor) -> Tensor:
        """The frames for a whole clip's latents, with any padding that `encode` added."""
        if self.temporal_stride == 1:
            latents = latents.to(self._vae.dtype)
            parts = [self._vae.decode(z).sample.float().contiguous() for z in latents.split(1)]
        else:
            cache: wan.Cache = []
            parts = [wan.decode_group(self._vae, latent, cache) for latent in latents.split(1)]
        return (torch.cat(parts) / 2 + 0.5).clamp(0, 1)

    def reconstruct(self, frames: Tensor) -> Tensor:
        """Encode and decode frames. The result has their count and size."""
        count, _, height, width = frames.shape
        return self.decode(self.encode(frames))[:count, :, :height, :width]


@resident
def load_autoencoder(model: str) -> Autoencoder:
    """The autoencoder of an alias, hub id or folder. It is loaded once."""
    return Autoencoder(model)


@dataclass(frozen=True)
class Posterior:
    """The distribution of each frame's scaled latent, (T, C, h, w)."""

    mean: Tensor
    deviation: Tensor

    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw latents from the posterior. A seed gives the same draw on every device."""
        return self.mean + self.deviation * gaussian_like(self.mean, generator)


def encode_posterior(model: str, frames: Tensor) -> Posterior:
    """The posterior of frames (T, 3, H, W) in [0, 1], on the U-Net's scale."""
    autoencoder = load_autoencoder(model)
    padded = pad_to_multiple(frames.to(device()), autoencoder.spatial_stride)
    means, spreads = zip(*(autoencoder.moments(2 * f - 1) for f in padded.split(1)), strict=True)
    autoencoder.last_edited = dict(zip(map(frame_key, frames.split(1)), means, strict=True))
    return Posterior(
        mean=autoencoder.normalisation.apply(torch.cat(means)),
        deviation=autoencoder.normalisation.stretch(torch.cat(spreads)),
    )


def decode_latents(model: str, latents: Tensor) -> Tensor:
    """Decode a U-Net's latents to frames in [0, 1], which are still padded to whole latents."""
    autoencoder = load_autoencoder(model)
    return autoencoder.decode(autoencoder.normalisation.undo(require_finite(latents)))


def seeded_generator(seed: int) -> torch.Generator:
    """A random generator on the CPU, with this seed."""
    return torch.Generator().manual_seed(seed)


def gaussian_like(latents: Tensor, generator: torch.Generator) -> Tensor:
    """Noise shaped like `latents`. It is drawn on the CPU, so a seed means the same everywhere."""
    return torch.randn(latents.shape, generator=generator).to(latents.device)


def require_finite(latents: Tensor) -> Tensor:
    """Refuse NaN and infinity, which decode to blank frames and so pass for perfect protection."""
    if not latents.isfinite().all():
        raise ContractError("the latents hold NaN or infinity")
    return latents
