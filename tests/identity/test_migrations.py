"""Records of every released format open whole."""

import json
from pathlib import Path

import pytest

from uvcg.harness.store.records import FORMAT, Record

TESTS = Path(__file__).parents[1]
(FORMAT_1,) = (TESTS / "formats/1/records").iterdir()


def assert_holds(new, old):
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    else:
        assert new == old


@pytest.mark.parametrize(
    "folder",
    sorted([*TESTS.glob("formats/*/records"), *TESTS.parent.glob("results/*/records")]),
    ids=lambda folder: folder.parent.name,
)
def test_no_field_is_lost(folder):
    for path in folder.iterdir():
        upgraded = json.loads(Record.model_validate_json(path.read_bytes()).model_dump_json())
        assert_holds(upgraded, json.loads(path.read_bytes()) | {"format": FORMAT})


def test_the_current_format_has_a_sample():
    (sample,) = (TESTS / f"formats/{FORMAT}/records").iterdir()
    assert json.loads(sample.read_bytes())["format"] == FORMAT


@pytest.mark.parametrize("number", [1, 2])
def test_a_gpu_time_that_copied_the_wall_time_is_read_as_unknown(number):
    (sample,) = (TESTS / f"formats/{number}/records").iterdir()
    old = json.loads(sample.read_bytes())
    old["cost"] |= {"protect_seconds": 7.5, "gpu_seconds": 7.5}
    new = Record.model_validate_json(json.dumps(old))
    assert (new.cost.protect_seconds, new.cost.gpu_seconds, new.edit_cost) == (7.5, None, None)


def upgraded(protector, editor=None, **changes):
    """Each method is its name and its model, and has weights unless its name ends in "-bare"."""
    old = json.loads(FORMAT_1.read_bytes())

    def method(name, _):
        weights = [{"name": "any", "source": "local", "revision": "0"}]
        return {"name": name, "models": [] if name.endswith("-bare") else weights}

    old |= {"protector": method(*protector), "surrogate": protector[1], "shares_encoder": None}
    old |= {"editor": editor and method(*editor), "victim": editor and editor[1]}
    old["metrics"]["latent-shift"] = {"name": "shift", "scope": "latent", "stronger": "higher"}
    return Record.model_validate_json(json.dumps(old | changes))


@pytest.mark.parametrize(("name", "count"), [("none", 0), ("noise", 0), ("Mine", None)])
def test_only_a_controls_zero_evaluations_were_counted(name, count):
    assert upgraded((name, None)).cost.gradient_evaluations == count


@pytest.mark.parametrize(
    ("protector", "editor", "shares_encoder", "judge"),
    [
        (("uvcg", "sdxl-vae"), ("Mine", "sd-2.1"), False, "sd-2.1"),
        (("Mine", "openai/clip"), ("tokenflow", "sd-2.1"), None, "sd-2.1"),
        (("uvcg", "sdxl-vae"), ("Mine", "my/gan"), None, "sdxl-vae"),
        (("uvcg", "sdxl-vae"), None, None, "sdxl-vae"),
        (("Mine-bare", "resnet"), ("Mine-bare", "gan"), None, "sd-vae"),
    ],
)
def test_the_judge_is_the_encoder_that_format_1_used(protector, editor, shares_encoder, judge):
    assert upgraded(protector, editor, shares_encoder=shares_encoder).judge.name == judge
