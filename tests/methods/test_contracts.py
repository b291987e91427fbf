"""Every registered method inherits the contract tests of its kind."""

import sys
from typing import ClassVar

import numpy as np
import pytest
import torch

from support.clips import pan
from support.protect import run_protector
from uvcg import ContractError, Countermeasure, Editor, Metric, StreamingMetric, check_method
from uvcg.editors.command import Command
from uvcg.harness.media.write import write_clip
from uvcg.harness.util.frames import to_pixels
from uvcg.protectors.imported import Imported


def test_it_keeps_the_contract_of_its_kind(small_method):
    assert "repeatability" in check_method(small_method)


class TestEveryProtector:
    kinds = ("protector",)

    def test_uses_the_smallest_budget_in_the_planned_evaluations(self, registered, small_method):
        name, clip = registered[1], pan(frames=1, height=16, width=16)
        parameters = small_method.model_dump(exclude_unset=True)
        protected, cost = run_protector(
            name, clip, pan("coffee", 1, 16, 16), epsilon=1, **parameters
        )
        assert np.abs(protected.astype(int) - clip).max() == (0 if name == "none" else 1)
        assert cost.gradient_evaluations == small_method.planned_evaluations(1)


def test_a_program_keeps_the_editors_contract():
    copy = "import shutil, sys; shutil.copytree(*sys.argv[1:], dirs_exist_ok=True)"
    arguments = [sys.executable, "-c", copy, "{input}", "{output}"]
    editor = Command(arguments=arguments)
    assert "repeatability" in check_method(editor)


def test_imported_frames_keep_the_protectors_contract(tmp_path):
    class Exporting(Imported):
        """Stands for the outside program, which leaves each clip before it is imported."""

        def protect(self, window, state):
            pixels = to_pixels(window.project(window.frames + window.noise()))
            write_clip(self.path / f"{window.clip_name}.mkv", pixels, overwrite=True)
            return super().protect(window, state)

    assert "repeatability" in check_method(Exporting(path=tmp_path))


class Shorten(Countermeasure):
    is_declared: bool = True

    def apply(self, frames, seed):
        return frames[1:]

    def reframe(self, frames):
        return frames[1:] if self.is_declared else frames


class Animate(Editor):
    needs_mask = True
    promised: int = 5
    spoils: bool = False

    def prepare(self, frames, caption, seed, mask):
        return frames[:1] * mask[:1]

    def output_shape(self, count, height, width):
        return self.promised, height, width

    def edit(self, prepared, prompt, seed):
        return (prepared.mul_(0.5) if self.spoils else prepared).expand(5, -1, -1, -1)


class Distance(StreamingMetric):
    stronger: ClassVar = "higher"
    weighs_parts: bool = True

    def score_parts(self, parts):
        errors = [(part.other - part.reference).abs().mean((1, 2, 3)) for part in parts]
        if not self.weighs_parts:
            errors = [error.mean(0, keepdim=True) for error in errors]
        return torch.cat(errors).mean().item()


class Flicker(Metric):
    stronger: ClassVar = "higher"

    def score(self, sample):
        return sample.other.diff(dim=0).abs().mean().item()


class Aimless(Metric):
    def score(self, sample):
        return 0.0


@pytest.mark.parametrize("method", [Shorten(), Animate(), Distance()], ids=repr)
def test_a_method_may_do_what_it_declares(method):
    assert "repeatability" in check_method(method)


@pytest.mark.parametrize(
    ("method", "complaint"),
    [
        (Shorten(is_declared=False), r"apply\(\) gave 2 frames .* reframe\(\) 3 frames"),
        (Animate(promised=4), r"output_shape\(\) promises 4 frames"),
        (Animate(spoils=True), r"leave what prepare\(\) returned"),
        (Distance(weighs_parts=False), "divided into parts"),
        (Flicker(), '"motion"'),
        (Aimless(), "stronger"),
    ],
)
def test_the_contracts_catch(method, complaint):
    with pytest.raises(ContractError, match=complaint):
        check_method(method)


def test_the_command_finds_the_kind(workspace):
    assert workspace.uvcg("check", "plugins.py:Invert") == 0
    assert "contract for editors" in workspace.stdout
    assert workspace.uvcg("check", "none") == 0
    assert len(workspace.stdout.splitlines()) == 2
    assert workspace.uvcg("check", "plugins.py:Path") == 2
    assert "not a method" in workspace.stderr
