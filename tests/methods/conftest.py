"""Every registered method, set up small enough to run in a second or two."""

from functools import cache
from pathlib import Path

import pytest

from support import modern
from support.clips import pan
from support.encoders import save_random_backbone, save_tiny_clip, save_tiny_dino
from support.pipelines import save_tiny_pipeline
from uvcg.harness import registry
from uvcg.harness.media.write import write_clip
from uvcg.harness.models.checkpoint import override_variable
from uvcg.harness.models.embeddings import DEFAULT_CLIP, DEFAULT_DINO
from uvcg.harness.models.lpips import VGG
from uvcg.harness.models.resident import release_models
from uvcg.harness.models.vae import DEFAULT_VAE

# Any method that has one of these parameters gets its value.
SMALL = {
    "steps": 2,
    "candidates": 2,
    "samples": 1,
    "denoising_steps": 1,
    "inversion_steps": 2,
    "tuning_steps": 1,
    "length": 5,
}
# These only pass on what was made elsewhere, so test_contracts.py sets each up apart.
CARRIERS = {("protector", "imported"), ("editor", "command")}

STAND_INS = {
    "alexnet": lambda folder: save_random_backbone(folder, "alex"),
    VGG.name: lambda folder: save_random_backbone(folder, "vgg"),
    DEFAULT_CLIP: save_tiny_clip,
    DEFAULT_DINO: save_tiny_dino,
    "instruct-pix2pix": lambda folder: save_tiny_pipeline(folder, "pix2pix"),
    "sd-2.1": lambda folder: save_tiny_pipeline(folder, "sd2"),
    **dict.fromkeys(
        ("sd-1.4", "sd-1.5", "sdxl-vae"), lambda folder: save_tiny_pipeline(folder, "sd1")
    ),
}


def pytest_generate_tests(metafunc):
    """Run a test on every registered method, or on those of its class's `kinds`."""
    if "registered" in metafunc.fixturenames:
        methods = [(kind, name) for kind in registry.KINDS for name in registry.names(kind)]
        kinds = getattr(metafunc.cls, "kinds", registry.KINDS)
        methods = [method for method in methods if method[0] in kinds and method not in CARRIERS]
        metafunc.parametrize("registered", methods, ids="-".join)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Calls a function that saves a model, once, and returns the model's folder."""
    return cache(lambda save, *more: save(tmp_path_factory.mktemp("tiny") / "model", *more))


@pytest.fixture(scope="module")
def _stand_ins_apart():
    """Stand-ins stay loaded under the real models' names, so no other module may share them."""
    release_models()
    yield
    release_models()


@pytest.fixture
def small_method(_stand_ins_apart, registered, saved, tiny_vae, tmp_path, monkeypatch):
    """The method, with random stand-ins for its weights, in float32 on the CPU."""
    kind, name = registered
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    monkeypatch.setenv("UVCG_DTYPE", "float32")
    monkeypatch.setenv(override_variable(DEFAULT_VAE), tiny_vae)
    fields = registry.find(kind, name).model_fields
    offered = dict(SMALL)
    if "images" in fields:
        write_clip(offered.setdefault("images", tmp_path / "images"), pan("rocket", 8))
    if kind == "editor" and name in modern.EDITORS:
        offered["model"] = saved(modern.save_tiny_transformer_pipeline, name)
    method = registry.create(kind, name, {key: offered[key] for key in offered if key in fields})
    for checkpoint in method.checkpoints():
        if save := STAND_INS.get(checkpoint.name):
            monkeypatch.setenv(override_variable(checkpoint.name), saved(save))
        elif not Path(checkpoint.source).exists() and checkpoint.find() is None:
            pytest.skip(f"{checkpoint.name} has no stand-in, and is not on this machine")
    return method
