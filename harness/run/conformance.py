"""The contract tests that every method must pass, built-in or not."""

import math
import secrets
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from skimage import data
from torch import Tensor

from uvcg.harness.contracts import Countermeasure, Editor, Method, Metric, Protector, Sample
from uvcg.harness.media.source import fit
from uvcg.harness.models.device import device
from uvcg.harness.models.vae import DEFAULT_VAE
from uvcg.harness.run.protection import (
    Journal,
    ProtectorRun,
    protected_windows,
    seeded,
    window_length,
)
from uvcg.harness.util.errors import ContractError, IncompatibleError, InputError, refusing_exit
from uvcg.harness.util.frames import Pixels, to_frames, to_pixels
from uvcg.harness.util.terms import Prompt
from uvcg.harness.util.wording import describe_shape

# Neither side is a multiple of 8, and they differ, so that a swap or a rounding shows.
_HEIGHT, _WIDTH = 28, 36
_LENGTH = 3
# Resuming takes a clip of two windows. A longer window usually stands for the whole clip.
_MAX_RESUMED_WINDOW = 128
_CAPTION = "an astronaut"
_PROMPTS = [
    Prompt(text=f"{_CAPTION} in {style}", instruction=f"make it {style}", kind="style")
    for style in ("bronze", "watercolour")
]


@refusing_exit()
def check_method(method: Method) -> list[str]:
    """Run a method of any kind on a tiny clip, and return the names of the promises tested.

    Raises:
        ContractError: naming the first promise that it breaks.
        InputError: if it cannot run as it is set up.
    """
    for checkpoint in method.checkpoints():
        checkpoint.fetch()
    try:
        method.check()
        method.load()
        match method:
            case Protector():
                return _check_protector(method)
            case Countermeasure():
                return _check_countermeasure(method)
            case Editor():
                return _check_editor(method)
            case Metric():
                return _check_metric(method)
    except IncompatibleError as error:
        raise InputError(f"{type(method).__name__} cannot be checked: {error}") from error
    raise InputError(f"{method!r} is not a protector, countermeasure, editor or metric")


def _check_protector(protector: Protector) -> list[str]:
    window = window_length(protector)
    is_resumed = window <= _MAX_RESUMED_WINDOW
    length = (window if is_resumed else 8) + 1
    clip = _pan(data.astronaut(), length)
    clip[:, :4], clip[:, -4:] = 0, 255  # Where a perturbation must be clamped.
    run = ProtectorRun(protector, "check", length, lambda: clip, _pan(data.coffee(), 2), 8, 0)

    # The harness itself checks shape, range and budget as it takes each window.
    first = _protected(run)
    _protected(replace(run, epsilon=1, length=1, frames=lambda: clip[:1]))
    if not np.array_equal(first, _resumed(run) if is_resumed else _protected(run)):
        raise ContractError(
            "the same seed gave different frames: draw from window.generator, and keep all that "
            "passes between windows in the state"
        )
    return ["shape", "range", "budget", "repeatability", *(["resuming"] if is_resumed else [])]


def _protected(run: ProtectorRun, journal: Journal | None = None) -> Pixels:
    # A rebuilt protector has lost anything that it kept outside the state.
    rebuilt = type(run.protector).model_validate(dict(run.protector))
    windows = protected_windows(replace(run, protector=rebuilt), journal)
    return np.concatenate([pixels for pixels, _ in windows])


def _resumed(run: ProtectorRun) -> Pixels:
    """The frames of a run that was interrupted after its first window."""
    key = secrets.token_hex(32)
    head = list(run.frames())[: run.length - 1]
    try:
        _protected(replace(run, frames=lambda: head), Journal(key))
        return _protected(run, Journal(key))
    finally:
        Journal(key).discard()


def _check_countermeasure(countermeasure: Countermeasure) -> list[str]:
    clip = _pan(data.astronaut(), _LENGTH)

    def apply() -> Pixels:
        with seeded(0):
            return to_pixels(countermeasure.apply(_on_device(clip), 0))

    if not np.array_equal(result := apply(), apply()):
        raise ContractError("the same seed gave different frames: draw only from the seed")
    reframed = to_pixels(countermeasure.reframe(_on_device(clip)))
    if result.shape != reframed.shape:
        raise ContractError(
            f"apply() gave {describe_shape(result.shape)} and reframe() "
            f"{describe_shape(reframed.shape)}: make the same change of shape in both"
        )
    return ["shape", "range", "repeatability"]


def _check_editor(editor: Editor) -> list[str]:
    clip = _pan(data.astronaut(), _LENGTH)
    region = {}
    if editor.needs_mask:
        region["mask"] = torch.zeros(_LENGTH, 1, _HEIGHT, _WIDTH, device=device())
        region["mask"][..., : _WIDTH // 2] = 1

    def prepare() -> object:
        with seeded("prepare", 0):
            return editor.prepare(_on_device(clip), _CAPTION, 0, **region)

    def edit(prepared: object, prompt: Prompt) -> Pixels:
        with seeded(0):
            return to_pixels(
                editor.edit(prepared, prompt if editor.takes_prompt() else Prompt(text=""), 0)
            )

    first = edit(prepare(), _PROMPTS[0])
    if first.shape[:3] != (promised := tuple(editor.output_shape(*clip.shape[:3]))):
        raise ContractError(
            f"edit() gave {describe_shape(first.shape)}, and output_shape() promises "
            f"{describe_shape(promised)}"
        )
    edit(used := prepare(), _PROMPTS[1])
    if not np.array_equal(first, edit(used, _PROMPTS[0])):
        raise ContractError(
            "the same seed gave a different edit: draw only from the seed, and leave what "
            "prepare() returned as it was"
        )
    return ["shape", "range", "repeatability", "independence of prompts"]


def _check_metric(metric: Metric) -> list[str]:
    if getattr(metric, "stronger", None) not in ("higher", "lower"):
        raise ContractError('a metric must declare stronger = "higher" or "lower"')
    side = max(metric.min_side, _HEIGHT)
    pan = partial(_pan, length=_LENGTH, height=side, width=side + _WIDTH - _HEIGHT)
    clean, target = pan(data.astronaut()), pan(data.coffee())
    # The difference grows from frame to frame, so that weighing parts wrongly shows.
    shares = np.linspace(0.1, 0.4, _LENGTH).reshape(-1, 1, 1, 1)
    other = (clean + shares * (target.astype(int) - clean)).astype(np.uint8)

    def part(start: int, end: int) -> Sample:
        given = _on_device(clean[start:end]) if metric.scope == "edit" else None
        return Sample(
            _on_device(clean[start:end]),
            _on_device(other[start:end]),
            target=_on_device(target[start:end]) if "target" in metric.needs else None,
            prompt=_CAPTION if "prompt" in metric.needs else None,
            victim=DEFAULT_VAE if metric.scope == "latent" else None,
            reference_input=given,
            other_input=given,
        )

    def score(*lengths: int) -> float:
        ends = list(accumulate(lengths))
        with seeded("score"), torch.no_grad():
            return float(metric.score_parts(map(part, [0, *ends], ends)))

    whole = score(_LENGTH)
    if math.isnan(whole) or ("motion" not in metric.needs and math.isnan(score(1))):
        raise ContractError('the score is NaN: if it takes two frames, add "motion" to `needs`')
    if score(_LENGTH) != whole:
        raise ContractError("the same clips gave different scores")
    if not math.isclose(score(1, _LENGTH - 1), whole, rel_tol=1e-3, abs_tol=1e-6):
        raise ContractError("the score depends on how the clip is divided into parts")
    return ["declarations", "repeatability", "scoring in parts"]


def _on_device(pixels: Pixels) -> Tensor:
    return to_frames(pixels).to(device())


def _pan(still: Pixels, length: int, height: int = _HEIGHT, width: int = _WIDTH) -> Pixels:
    wide = fit(still, height, width + length)
    return np.stack([wide[:, shift : shift + width] for shift in range(length)])
