"""The weights that a suite needs, and those of them that are still to be downloaded."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from uvcg.harness.contracts import Method
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.models.vae import DEFAULT_VAE, vae_checkpoint
from uvcg.harness.suite.captions import caption_checkpoint
from uvcg.harness.suite.declarations import models_encoding, promised_encoders
from uvcg.harness.suite.schema import Suite
from uvcg.harness.util.wording import describe_bytes


@dataclass(frozen=True)
class Download:
    """All that is missing of one model."""

    checkpoints: list[Checkpoint]
    size_bytes: int | None
    """None where it is not declared and the hub cannot be asked."""

    def __str__(self) -> str:
        size = "size unknown" if self.size_bytes is None else describe_bytes(self.size_bytes)
        return f"{self.checkpoints[0].source} ({size})"


def checkpoints_of(suite: Suite) -> list[Checkpoint]:
    """All the weights that a checked suite loads, each once."""
    protectors, countermeasures, editors, metrics = (
        [spec.create() for spec in specs]
        for specs in (suite.protectors, suite.countermeasures, suite.editors, suite.metrics)
    )
    methods: list[Method] = [*protectors, *countermeasures, *editors, *metrics]
    found = [checkpoint for method in methods for checkpoint in method.checkpoints()]
    for method in (*protectors, *editors):
        found += map(vae_checkpoint, promised_encoders(method))
    found += map(vae_checkpoint, suite.transfer)
    if any(clip.caption == "auto" for clip in suite.chosen_clips):
        found.append(caption_checkpoint(suite.caption_model))
    has_victims = editors and all(e.checkpoints() and models_encoding(e) for e in editors)
    surrogates = {model for protector in protectors for model in models_encoding(protector)[:1]}
    judge = suite.victim or (None if len(surrogates) == 1 else DEFAULT_VAE)
    if judge and any(m.scope == "latent" for m in metrics) and not has_victims:
        found.append(vae_checkpoint(judge))
    return list(dict.fromkeys(found))


def downloads(checkpoints: list[Checkpoint]) -> list[Download]:
    """Those that are not on this machine, by where they come from."""
    absent = defaultdict(list)
    for checkpoint in checkpoints:
        if checkpoint.find() is None:
            absent[checkpoint.source].append(checkpoint)
    with ThreadPoolExecutor() as pool:  # Each size may wait for the hub, or for its timeout.
        return list(pool.map(_sized, absent.values()))


def _sized(checkpoints: list[Checkpoint]) -> Download:
    # A pipeline's files include those of its autoencoder.
    sizes = [
        checkpoint.download_bytes()
        for checkpoint in checkpoints
        if not any(set(checkpoint.layouts[0]) < set(other.layouts[0]) for other in checkpoints)
    ]
    return Download(checkpoints, None if None in sizes else sum(filter(None, sizes)))
