"""What changes a method's key, and what leaves it alone."""

import hashlib
import shutil
import textwrap
from pathlib import Path

import pytest

import uvcg
from support.vae import build_tiny_vae
from uvcg.harness.store import environment
from uvcg.harness.suite import methods
from uvcg.harness.suite.methods import ResolvedMethod
from uvcg.harness.suite.specs import MethodSpec

PLUGIN = """\
from typing import ClassVar, Literal
import uvcg

class Mine(uvcg.{base}):
{body}
    def protect(self, window, state):
        return window.frames, state
"""


@pytest.fixture
def resolve(tmp_path):
    """Write a plugin with these lines in its class, and resolve it."""

    def resolve(body="", base="Protector", file="mine.py", **parameters):
        text = PLUGIN.format(base=base, body=textwrap.indent(body, "    "))
        (tmp_path / file).write_text(text)
        return ResolvedMethod.resolve(MethodSpec("protector", f"{file}:Mine", parameters, tmp_path))

    return resolve


def built_in(kind, name, **parameters):
    return ResolvedMethod.resolve(MethodSpec(kind, name, parameters))


def test_a_plugin_with_no_version_is_keyed_on_its_code_but_not_its_comments(resolve):
    plain = resolve("window = 2").identity
    assert resolve('"""A summary."""\n\nwindow   = 2  # Short.').identity == plain
    assert resolve("window = 3").identity != plain


@pytest.mark.parametrize(
    ("statement", "edited", "counts"),
    [
        ("import lab.gain", "lab/gain.py", True),
        ("import lab.gain", "lab/__init__.py", True),
        ("import lab.gain", "other.py", True),
        ("import lab.gain", "lab/plots.py", False),
        ("from lab import gain", "lab/gain.py", True),
        ("import importlib; importlib.import_module('lab.gain')", "lab/gain.py", True),
        ("import importlib; importlib.import_module(f'lab.{self}')", "lab/gain.py", True),
        ("import installed", "site-packages/installed/deep.py", True),
    ],
)
def test_a_plugin_is_keyed_on_what_its_functions_import(
    resolve, tmp_path_factory, monkeypatch, statement, edited, counts
):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    library = "site-packages/installed/__init__.py"
    for name in ("lab/__init__.py", "lab/gain.py", "other.py", library, edited):
        (elsewhere / name).parent.mkdir(parents=True, exist_ok=True)
        (elsewhere / name).write_text("import other\n")
    monkeypatch.syspath_prepend(elsewhere)
    monkeypatch.syspath_prepend(elsewhere / "site-packages")
    body = f"def load(self):\n    {statement}"
    before = resolve(body).identity
    (elsewhere / edited).write_text("GAIN = 2")
    assert (resolve(body).identity != before) == counts


def test_a_version_stands_for_the_code(resolve):
    first = resolve("version = 1\nwindow = 2")
    assert first.info.version == 1
    assert resolve("version = 1\nwindow = 3").identity == first.identity
    assert resolve("version = 2\nwindow = 2").identity != first.identity


def test_two_plugins_of_one_name_and_version_share_nothing(resolve):
    assert resolve("version = 1").identity != resolve("version = 1", file="other.py").identity


def test_the_versions_of_bases_and_of_the_seeding_count(resolve, tiny_vae, monkeypatch):
    def key():
        return resolve("version = 1", base="EncoderProtector", model=tiny_vae).identity

    keys = [key()]
    monkeypatch.setattr(uvcg.EncoderProtector, "version", 1000)
    keys.append(key())
    monkeypatch.setattr(methods, "SEEDING_VERSION", 1000)
    assert len({*keys, key()}) == 3


def test_only_the_libraries_that_a_method_uses_count(monkeypatch):
    def keys():
        return [built_in("countermeasure", name).identity for name in ("blur", "jpeg")]

    before, real = keys(), environment._version
    monkeypatch.setattr(environment, "_version", lambda name: real(name) + "x" * (name == "scipy"))
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [False, True]


@pytest.mark.parametrize(
    ("declaration", "given"),
    [
        ('weights: uvcg.LocalPath = "level.txt"', None),
        ('weights: uvcg.LocalPath = __file__.replace("mine.py", "level.txt")', None),
        ('weights: list[uvcg.LocalPath] | None = ["level.txt"]', None),
        ("weights: uvcg.LocalPath", "level.txt"),
        ("weights: list[uvcg.LocalPath]", ["level.txt"]),
        ("weights: dict[str, tuple[uvcg.LocalPath, int]]", {"a": ["level.txt", 1]}),
        ("weights: str", "level.txt"),
    ],
)
def test_a_file_is_keyed_by_content_however_it_is_named(resolve, tmp_path, declaration, given):
    keys = []
    for content in (b"2", b"9", b"2"):
        (tmp_path / "level.txt").write_bytes(content)
        resolved = resolve(declaration, **({"weights": given} if given else {}))
        assert resolved.info.files == {"level.txt": hashlib.sha256(content).hexdigest()}
        assert bool(resolved.info.overrides) == bool(given)
        assert tmp_path.name not in resolved.info.model_dump_json()
        keys.append(resolved.identity)
    assert keys[0] == keys[2] != keys[1]


def test_a_default_path_lies_beside_its_plugin(resolve, tmp_path):
    (tmp_path / "plugin").mkdir()
    (beside := tmp_path / "plugin" / "level.txt").touch()
    resolved = resolve('weights: uvcg.LocalPath = "level.txt"', file="plugin/mine.py")
    assert resolved.method.weights == beside


def test_text_that_is_no_path_stays_text(resolve):
    body = 'mode: uvcg.LocalPath | Literal["auto"] = "auto"\nwords: list[str]'
    resolved = resolve(body, words=["~nobody", "long " * 100, "\0", ""])
    assert (resolved.method.mode, resolved.info.files) == ("auto", {})


def test_a_folder_is_keyed_by_content_unless_the_run_is_inside_it(resolve, tmp_path):
    def keys():
        return [resolve("where: uvcg.LocalPath", where=where).identity for where in ("data", ".")]

    (tmp_path / "data").mkdir()
    before = keys()
    (tmp_path / "data" / "level.txt").write_text("2")
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [False, True]


@pytest.fixture
def other_decoder(tiny_vae, tmp_path):
    vae = build_tiny_vae()
    vae.decoder.conv_out.bias.data += 1
    vae.save_pretrained(tmp_path / "other-decoder")
    return str(tmp_path / "other-decoder")


def test_only_a_method_that_says_so_is_keyed_on_the_encoder_alone(resolve, tiny_vae, other_decoder):
    def count(make):
        return len({make(model).identity for model in (tiny_vae, other_decoder)})

    assert count(lambda model: built_in("protector", "uvcg", model=model)) == 1
    assert count(lambda model: resolve(base="EncoderProtector", model=model)) == 2
    assert count(lambda model: resolve("encoder_only = True", "EncoderProtector", model=model)) == 1


def test_a_subclass_is_keyed_on_all_of_its_models_folder(resolve, other_decoder):
    before = resolve(base="EncoderProtector", model=other_decoder).identity
    Path(other_decoder, "unet.safetensors").write_text("tuned")
    assert resolve(base="EncoderProtector", model=other_decoder).identity != before


def test_each_of_several_encoders_counts(resolve, tiny_vae, other_decoder, tmp_path):
    body = (
        "encoder_only = True\nsecond: uvcg.ModelName\n"
        "def encoders(self):\n    return [self.model, self.second]"
    )
    build_tiny_vae(seed=1).save_pretrained(tmp_path / "unlike")
    shutil.copytree(tiny_vae, tmp_path / "copy")
    alike, copied, unlike = (
        resolve(body, "EncoderProtector", model=tiny_vae, second=second)
        for second in (other_decoder, "copy", "unlike")
    )
    assert [encoder.name for encoder in unlike.encoders] == [Path(tiny_vae).name, "unlike"]
    assert alike.identity == copied.identity != unlike.identity


def test_a_prompts_own_settings_share_a_preparation(workspace):
    plain, louder, other = (
        ResolvedMethod.resolve(MethodSpec("editor", "plugins.py:Invert", parameters))
        for parameters in ({}, {"gain": 2}, {"works": False})
    )
    assert plain.identity != louder.identity
    assert plain.preparation == louder.preparation != other.preparation
