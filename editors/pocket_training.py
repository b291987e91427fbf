"""Trains a pocket denoiser. Its defaults are the recipe of `pocket-sd`.

    python -m uvcg.editors.pocket_training PICTURES OUTPUT [--model sdxl-vae]

OUTPUT is a folder, which `sdedit` and `tokenflow` then take as their `model`. Progress is kept
beside it, so the same command resumes an interrupted run.
"""

import argparse
import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import DDIMScheduler, UNet2DConditionModel
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.device import device
from uvcg.harness.models.encoder import load_encoder
from uvcg.harness.models.optimiser import Optimiser
from uvcg.harness.models.pocket import DESCRIPTION
from uvcg.harness.models.vae import load_autoencoder, vae_strides
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import file_digest
from uvcg.harness.util.frames import to_frames

_ADAM_RATE = 0.003
_WARM_UP, _SAVE_EVERY = 20, 100
_CONTEXT_WIDTH = 8
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_MOST_ZOOM = 4
"""A crop of 128 pixels then shows detail as large as it is in a frame of 512×512."""


@dataclass(frozen=True)
class PocketRecipe:
    """Everything that decides the weights, besides the pictures."""

    model: str = "sd-vae"
    side: int = 128
    updates: int = 3000
    batch: int = 32
    seed: int = 0

    def check(self) -> None:
        """Refuse now what would otherwise fail after minutes, or train nothing."""
        if min(self.updates, self.batch, self.side) < 1 or self.seed < 0:
            raise InputError("--updates, --batch and --side must be above 0, and --seed at least 0")
        if self.batch % 4:
            raise InputError("pictures are joined in fours: make --batch a multiple of 4")
        if vae_strides(self.model).temporal > 1:
            raise InputError(f"{public_name(self.model)} encodes video: name an image autoencoder")


def train(recipe: PocketRecipe, pictures: list[Path], output: Path) -> None:
    """Write a pocket model to `output`, carrying on from the progress beside it, if any."""
    recipe.check()
    file = output.with_name(f"{output.name}.progress")
    if output.exists() and not file.exists():
        raise InputError(f"{output} exists already: name a new folder")
    torch.manual_seed(recipe.seed)
    autoencoder, encoder = load_autoencoder(recipe.model), load_encoder(recipe.model)
    channels = autoencoder.encode(torch.zeros(1, 3, recipe.side, recipe.side)).shape[1]
    unet, scheduler = _network(channels), _stable_diffusion_schedule()
    optimiser = Optimiser(unet, _ADAM_RATE)
    digests = list(map(file_digest, pictures))
    progress: dict[str, Any] = {"pictures": [], "latents": [], "done": 0, "seconds": 0.0}
    if file.exists():
        progress = torch.load(file, device(), weights_only=True)
        # Only the pictures that were used must be the same, so that a damaged one can be removed.
        used = digests if progress["done"] else digests[: len(progress["pictures"])]
        if (progress["recipe"], progress["pictures"]) != (asdict(recipe), used):
            raise InputError(f"{file} was made from other pictures or options: name another output")
        optimiser.load_state_dict(progress)
    started = time.process_time() - progress["seconds"]

    def save(news: str) -> None:
        progress.update(optimiser.state_dict(), recipe=asdict(recipe))
        progress["seconds"] = time.process_time() - started
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(progress, partial := file.with_suffix(".partial"))
        partial.replace(file)
        print(f"{news}, {progress['seconds']:.0f} core-seconds", flush=True)

    for number in range(len(progress["latents"]), len(pictures)):
        crop = _crop(pictures[number], recipe.side, np.random.default_rng([recipe.seed, 1, number]))
        progress["latents"].append(
            autoencoder.normalisation.apply(encoder.latents(crop.to(device())))
        )
        progress["pictures"].append(digests[number])
        if (number + 1) % _SAVE_EVERY == 0:
            save(f"Encoded {number + 1}/{len(pictures)} pictures")

    latents, losses = torch.cat(progress["latents"]), []
    for update in range(progress["done"], recipe.updates):
        loss = _loss(unet, scheduler, latents, recipe, update)
        optimiser.descend(
            loss, min(1, (update + 1) / _WARM_UP, 1.5 * (1 - update / recipe.updates))
        )
        losses.append(loss.item())
        progress["done"] = update + 1
        if progress["done"] % _SAVE_EVERY == 0:
            save(f"Update {update + 1}/{recipe.updates}: loss {np.mean(losses[-_SAVE_EVERY:]):.4f}")

    unet.load_state_dict(optimiser.average)
    unet.to(memory_format=torch.contiguous_format).half().save_pretrained(output / "unet")
    scheduler.save_pretrained(output / "scheduler")
    description = asdict(recipe) | {"pictures": len(pictures)}
    (output / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
    file.unlink(missing_ok=True)


def _network(channels: int) -> Any:
    """Stable Diffusion's class of U-Net, so that the editors find the attention that they patch."""
    unet = UNet2DConditionModel(
        in_channels=channels,
        out_channels=channels,
        block_out_channels=(48, 64, 96),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=8,
        attention_head_dim=2,
        cross_attention_dim=_CONTEXT_WIDTH,
        use_linear_projection=True,
    )
    torch.nn.init.zeros_(unet.conv_out.weight)
    return unet.to(device()).to(memory_format=torch.channels_last)


def _stable_diffusion_schedule() -> Any:
    return DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        clip_sample=False,
    )


def _crop(path: Path, side: int, random: np.random.Generator) -> Tensor:
    """A square (1, 3, side, side) from the picture, at a random place and scale."""
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            # Pillow would clip 16-bit grey to white.
            levels = upright.point(lambda level: level / 257) if image.mode == "I;16" else upright
            picture = levels.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read ({error}): remove it") from error
    shorter = min(picture.size)
    cut = max(shorter / _MOST_ZOOM ** random.uniform(), min(side, shorter))
    left, top = (random.uniform(0, length - cut) for length in picture.size)
    box = left, top, left + cut, top + cut
    return to_frames(np.asarray(picture.resize((side, side), Image.Resampling.BICUBIC, box))[None])


def _loss(unet: Any, scheduler: Any, latents: Tensor, recipe: PocketRecipe, update: int) -> Tensor:
    random = np.random.default_rng([recipe.seed, 0, update])
    clean = latents[random.integers(len(latents), size=recipe.batch).tolist()]
    if update % 2:
        # In squares of four, the deepest layers also see places that are far from any border.
        clean = torch.cat(torch.cat(clean.chunk(2), dim=2).chunk(2), dim=3)
    noise = torch.from_numpy(random.standard_normal(clean.shape, np.float32)).to(device())
    # Edits start from little noise, so the lower of two draws is taken. Inversion needs the rest.
    drawn = random.integers(len(scheduler), size=(2, len(clean))).min(axis=0)
    timesteps = torch.from_numpy(drawn).to(device())
    noisy = scheduler.add_noise(clean, noise, timesteps).to(memory_format=torch.channels_last)
    context = clean.new_zeros(len(clean), 1, _CONTEXT_WIDTH)
    velocity = scheduler.get_velocity(clean, noise, timesteps)
    return functional.mse_loss(unet(noisy, timesteps, context).sample, velocity)


def main() -> None:
    """Train as the command line says."""
    parser = argparse.ArgumentParser(description="Train a small denoiser that takes no prompt.")
    parser.add_argument(
        "pictures", type=Path, help="a folder of JPEG, PNG or WebP, with subfolders"
    )
    parser.add_argument("output", type=Path, help="the model's folder, to be written")
    meanings = {
        "model": "the image autoencoder: an alias, a hub id or a folder",
        "side": "of the square that is cut from each picture, in pixels",
        "updates": "of the weights",
        "batch": "pictures for each update",
        "seed": "of the crops, the noise and the first weights",
    }
    for name, meaning in meanings.items():
        default = getattr(PocketRecipe, name)
        parser.add_argument(f"--{name}", type=type(default), default=default, help=meaning)
    given = parser.parse_args()
    if Path(given.model).is_dir():
        given.model = str(Path(given.model).absolute())
    files = [
        path
        for path in sorted(given.pictures.rglob("*"))
        if not any(part.startswith(".") for part in path.relative_to(given.pictures).parts)
    ]
    if not (pictures := [path for path in files if path.suffix.lower() in _SUFFIXES]):
        parser.error(f"{given.pictures} holds no pictures: give a folder of JPEG, PNG or WebP")
    try:
        train(
            PocketRecipe(**{name: getattr(given, name) for name in meanings}),
            pictures,
            given.output.absolute(),
        )
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
