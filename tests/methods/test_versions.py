"""A method's output may move only together with its version, or the cache would serve stale ones.

outputs.json holds a sample of each method's output. After raising a version or adding a method:

    UVCG_UPDATE_OUTPUTS=1 pytest tests/methods/test_versions.py
"""

import json
import os
import platform
import random
from pathlib import Path

import numpy as np
import pytest
import torch

from support.clips import pan
from uvcg import Countermeasure, Editor, Prompt, Protector, Sample
from uvcg.harness import registry
from uvcg.harness.models.vae import DEFAULT_VAE
from uvcg.harness.run.protection import ProtectorRun, protected_windows, seeded
from uvcg.harness.store.environment import versions_of
from uvcg.harness.suite.methods import names_declared
from uvcg.harness.util.frames import to_frames, to_pixels
from uvcg.harness.util.sources import SEEDING_VERSION, declared_version

OUTPUTS = Path(__file__).with_name("outputs.json")
SAMPLED = 128
# CPUs round differently, which now and then moves a pixel by a level or turns a gradient's sign.
MOST_MOVED = 0.1
SCORE_TOLERANCE = 1e-3


def output_of(method):
    clip, target = pan("astronaut", 3, 32, 40), pan("coffee", 3, 32, 40)
    if isinstance(method, Protector):
        run = ProtectorRun(method, "clip", len(clip), lambda: clip, target, 8, 0)
        return sampled(np.concatenate([pixels for pixels, _ in protected_windows(run, None)]))
    frames = to_frames(clip)
    with seeded(0):
        if isinstance(method, Countermeasure):
            tiles = np.random.RandomState(0).randint(0, 17, (4, 4, 3), np.uint8)
            marked = np.minimum(clip, 239) + np.tile(tiles, (8, 10, 1))
            return sampled(to_pixels(method.apply(to_frames(marked), 0)))
        if isinstance(method, Editor):
            mask = {"mask": (frames[:, :1] > 0.5).float()} if method.needs_mask else {}
            prompt = Prompt(text="a statue", instruction="make it a statue")
            prepared = method.prepare(frames, "a person", 0, **mask)
            return sampled(to_pixels(method.edit(prepared, prompt, 0)))
        other = to_frames(clip - clip // 8 + target // 8)
        with torch.no_grad():
            sample = Sample(
                frames, other, to_frames(target), "a statue", DEFAULT_VAE, frames, frames
            )
            return [float(f"{method.score_parts([sample]):.6g}")]


def sampled(pixels):
    """The shape, and some of the values in hexadecimal."""
    places = np.random.RandomState(0).randint(pixels.size, size=SAMPLED)
    return {"shape": list(pixels.shape), "values": pixels.ravel()[places].tobytes().hex()}


def is_same(old, new):
    if isinstance(new, list):
        return new == pytest.approx(old, rel=SCORE_TOLERANCE)
    before, after = (np.array(list(bytes.fromhex(output["values"]))) for output in (old, new))
    return old["shape"] == new["shape"] and np.mean(before != after) <= MOST_MOVED


def hold(name, versions, libraries, output):
    held = json.loads(OUTPUTS.read_text()) if OUTPUTS.exists() else {}
    installed = versions_of(["numpy", "torch", *libraries])
    setting = {library: version.partition("+")[0] for library, version in installed.items()}
    setting["machine"] = platform.machine()
    old, is_updating = held.get(name), "UVCG_UPDATE_OUTPUTS" in os.environ
    if old and old["versions"] == versions:
        if is_same(old["output"], output):
            return
        assert old["setting"] != setting, f"the output of {name} has moved: raise its version"
        if not is_updating:
            pytest.skip(f"{name} differs, as it may on other libraries than {old['setting']}")
    assert is_updating, f"{name} is new or has a new version: see the top of this file"
    held[name] = {"versions": versions, "setting": setting, "output": output}
    lines = [f"{json.dumps(key)}: {json.dumps(held[key])}" for key in sorted(held)]
    OUTPUTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def test_a_methods_output_moves_only_with_its_version(registered, small_method):
    if not registry.is_built_in(*registered):
        pytest.skip("a plugin keeps its own samples")
    assert declared_version(type(small_method)) is not None, "declare `version = 1`"
    versions = [*filter(None, map(declared_version, type(small_method).__mro__)), SEEDING_VERSION]
    libraries = names_declared(small_method, "libraries")
    hold(" ".join(registered), versions, libraries, output_of(small_method))


def test_the_seeding_moves_only_with_its_version():
    with seeded(7, 8) as generator:
        draws = [
            random.random(),
            np.random.rand(),
            torch.rand(1).item(),
            torch.rand(1, generator=generator).item(),
        ]
    hold("seeding", [SEEDING_VERSION], [], draws)


def test_a_change_of_one_level_in_the_step_is_noticed(tiny_vae):
    outputs = [
        output_of(
            registry.create("protector", "uvcg", {"model": tiny_vae, "steps": 2, "step_size": size})
        )
        for size in (2, 3)
    ]
    assert not is_same(*outputs)
