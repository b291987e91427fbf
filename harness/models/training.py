"""Training the small networks that ship with the package, from a folder of pictures."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError
from torch import Tensor, nn

from uvcg.harness.models.checkpoint import public_name
from uvcg.harness.models.device import device
from uvcg.harness.models.vae import DEFAULT_VAE, vae_strides
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import digest, file_digest
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.grouping import grouped

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_ADAM_RATE, _MATRIX_RATE, _DECAY = 0.003, 0.02, 0.03
_WARM_UP, _SAVE_SECONDS = 20, 60


class TrainingRecipe(BaseModel, frozen=True, use_attribute_docstrings=True):
    """Everything that decides a network's weights, besides the pictures."""

    model: str = DEFAULT_VAE
    """The image autoencoder: an alias, a hub id or a folder."""
    squares: PositiveInt
    """Cut from the pictures in turn, each at a random place and scale."""
    side: PositiveInt
    """Of a square, in pixels."""
    updates: PositiveInt
    batch: PositiveInt
    seed: NonNegativeInt = 0


class Training:
    """One run of a recipe. Its progress is kept beside the output, so that it can be resumed.

    Large layers learn by Muon, which steps along the orthogonal matrix nearest to the momentum
    and needs fewer batches than Adam. PyTorch's own Muon takes no convolutions.
    """

    def __init__(self, recipe: TrainingRecipe, pictures: list[Path], output: Path) -> None:
        if vae_strides(recipe.model).temporal > 1:
            raise InputError(f"{public_name(recipe.model)} encodes video: name an image model")
        if output.exists():
            raise InputError(f"{output} exists already: name a new one")
        self._recipe, self._pictures = recipe, pictures
        self.file = output.with_name(f"{output.name}.progress")
        identity = digest(recipe.model_dump(), list(map(file_digest, pictures)))
        self.kept: dict[str, Any] = {"identity": identity, "done": 0}
        """What `save` writes, and a resumed run finds again."""
        if self.file.exists():
            self.kept = torch.load(self.file, device(), weights_only=True)
        if self.kept["identity"] != identity:
            raise InputError(f"{self.file} is from other pictures or options: name another output")
        self._saved = time.monotonic()
        torch.manual_seed(recipe.seed)

    def squares(self, most_zoom: float) -> list[Pixels]:
        """The squares. The smallest spans a picture's shorter side over `most_zoom`."""

        def cut(number: int) -> Pixels:
            random, side = np.random.default_rng([self._recipe.seed, 1, number]), self._recipe.side
            picture = _open(self._pictures[number % len(self._pictures)])
            span = min(picture.size) / most_zoom ** random.uniform()
            left, top = (random.uniform(0, length - span) for length in picture.size)
            box = left, top, left + span, top + span
            square = np.asarray(picture.resize((side, side), Image.Resampling.BICUBIC, box))
            return square[:, ::-1] if random.random() < 0.5 else square

        with ThreadPoolExecutor() as pool:
            return list(pool.map(cut, range(self._recipe.squares)))

    def save(self, news: str) -> None:
        """Write the progress and print the news, unless that was done within the last minute."""
        if time.monotonic() - self._saved >= _SAVE_SECONDS:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(self.kept, partial := self.file.with_suffix(".partial"))
            partial.replace(self.file)
            self._saved = time.monotonic()
            print(news, flush=True)

    def fit(self, network: nn.Module, draw_loss: Callable[[np.random.Generator], Tensor]) -> None:
        """Take the remaining updates, at a learning rate that ends at zero."""
        large, small = list[Tensor](), list[Tensor]()
        for each in network.parameters():
            (large if each.ndim > 1 and min(each.flatten(1).shape) > 8 else small).append(each)
        groups = list(grouped(large, lambda each: each.shape).values())
        momenta = self.kept.setdefault("momenta", [0 * torch.stack(g).detach() for g in groups])
        adam = torch.optim.Adam(small, betas=(0.9, 0.98))
        if self.kept["done"]:
            network.load_state_dict(self.kept["network"])
            adam.load_state_dict(self.kept["adam"])
        self.kept["network"], updates = network.state_dict(), self._recipe.updates
        for update in range(self.kept["done"], updates):
            rate = min(1, (update + 1) / _WARM_UP, 1.25 * (1 - update / updates))
            network.zero_grad()
            (loss := draw_loss(np.random.default_rng([self._recipe.seed, 0, update]))).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 0.01, error_if_nonfinite=True)
            adam.param_groups[0]["lr"] = rate * _ADAM_RATE
            adam.step()
            for group, momentum in zip(groups, momenta, strict=True):
                _muon_step(group, momentum, rate * _MATRIX_RATE)
            self.kept.update(done=update + 1, adam=adam.state_dict())
            self.save(f"Update {update + 1}/{updates}: loss {loss.item():.4f}")


@torch.no_grad()
def _muon_step(matrices: list[Any], momentum: Tensor, rate: float) -> None:
    """Step matrices of one shape. Five Newton-Schulz iterations even out the singular values."""
    gradient = torch.stack([each.grad for each in matrices])
    step = momentum.lerp_(gradient, 0.1).lerp(gradient, 0.1).flatten(2)
    is_tall = step.shape[1] > step.shape[2]
    step = (step.mT if is_tall else step) / (step.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = step @ step.mT
        step = step.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), step, beta=3.4445)
    for matrix, change in zip(matrices, step.mT if is_tall else step, strict=True):
        matrix.lerp_(change.reshape(matrix.shape) / -_DECAY, rate * _DECAY)


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            # Pillow would clip 16-bit grey to white.
            levels = upright.point(lambda level: level / 257) if image.mode == "I;16" else upright
            return levels.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read ({error}): remove it") from error


Kind = TypeVar("Kind", bound=TrainingRecipe)


def train_by_command(default: Kind, train: Callable[[Kind, list[Path], Path], None]) -> None:
    """Train as the command line says. Each field of the recipe is an option."""
    parser = argparse.ArgumentParser(description=train.__doc__)
    parser.add_argument("pictures", type=Path, help="a folder of JPEG, PNG or WebP, or of folders")
    parser.add_argument("output", type=Path, help="where the weights are written")
    for name, field in type(default).model_fields.items():
        parser.add_argument(f"--{name}", default=getattr(default, name), help=field.description)
    given = vars(parser.parse_args())
    folder, output = given.pop("pictures"), given.pop("output")
    if Path(given["model"]).is_dir():
        given["model"] = str(Path(given["model"]).absolute())
    files = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in _SUFFIXES]
    if not (pictures := [p for p in files if "/." not in f"/{p.relative_to(folder).as_posix()}"]):
        parser.error(f"{folder} holds no pictures: give a folder of JPEG, PNG or WebP")
    try:
        train(type(default)(**given), pictures, output.absolute())
    except ValidationError as error:
        parser.error("; ".join(f"--{each['loc'][0]}: {each['msg']}" for each in error.errors()))
    except InputError as error:
        parser.error(str(error))
