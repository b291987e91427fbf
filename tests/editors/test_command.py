import json
import sys
import time

import numpy as np
import psutil
import pytest
import torch

import uvcg
from uvcg import ContractError, InputError, Prompt
from uvcg.harness.media.clip import read_clip
from uvcg.harness.media.write import write_clip
from uvcg.harness.registry import create
from uvcg.harness.suite.specs import MethodSpec

HEADER = """import json, pathlib, shutil, subprocess, sys, time
source, output = map(pathlib.Path, sys.argv[1:3])
def copy(count=None):
    for file in sorted(source.iterdir())[:count]:
        shutil.copy(file, output)
"""
SPAWN = """child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
pathlib.Path("child").write_text(str(child.pid))
"""


def in_suite(folder, **parameters):
    """The editor as a suite file in this folder would name it."""
    return MethodSpec("editor", "command", parameters, folder).create()


@pytest.fixture
def command(tmp_path):
    def build(body, *arguments, source="{input}", **settings):
        (tmp_path / "edit.py").write_text(HEADER + body)
        arguments = [sys.executable, "edit.py", source, "{output}", *arguments]
        return in_suite(tmp_path, arguments=arguments, **settings)

    return build


def run(editor, frames, text="a dog"):
    editor.check()
    return editor.edit(editor.prepare(frames, "a cat", 7), Prompt(text=text), 7)


def has_ended(pid):
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


def test_frames_survive_the_trip_and_nothing_reaches_standard_output(command, frames, capfd):
    assert torch.equal(run(command("copy(); print('progress')"), frames), frames)
    assert capfd.readouterr().out == ""


def test_a_video_may_go_in_and_come_out(command, frames):
    editor = command("shutil.copy(source, output / 'edited.mkv')", source="{input_video}")
    assert torch.equal(run(editor, frames), frames)


def test_a_program_may_want_whole_groups_of_frames_and_give_another_size(command, frames):
    body = """from PIL import Image
files = sorted(source.iterdir())
for file in files[: 1 + (len(files) - 1) // 4 * 4]:
    Image.open(file).resize((128, 96)).save(output / file.name)
"""
    edited = run(command(body, frame_group=4), frames)
    assert edited.shape == frames.shape
    assert (edited - frames).abs().mean() < 0.02


def test_a_labelled_program_gets_the_clips_mask(workspace, no_reports):
    (workspace.path / "edit.py").write_text(HEADER + "copy()")
    mask = np.zeros_like(clip := read_clip("one.mkv"))
    mask[:, :8] = 255
    write_clip("mask.mkv", mask)
    workspace.edit_file("suite.toml", 'path = "one.mkv"', 'path = "one.mkv"\nmask = "mask.mkv"')
    arguments = [sys.executable, "edit.py", "{mask}", "{output}"]
    editors = [{"name": "command", "label": "theirs", "arguments": arguments}]
    settings = {"protectors": ["none"], "editors": editors, "metrics": ["plugins.py:Brightness"]}
    results = uvcg.run("suite.toml", settings=settings | {"theirs.timeout": 99})
    masked, unmasked = sorted(results.records, key=lambda record: record.clip.name)
    assert (masked.editor.label, unmasked.status) == ("theirs", "skipped")
    assert masked.scores["Brightness"] % 1000 == pytest.approx(255 * 8 / clip.shape[1])


def test_a_prompt_stays_one_argument_and_is_never_expanded(command, frames, tmp_path):
    text = 'a {seed} "dog"; $(echo $HOME) * \\1'
    body = "copy(); json.dump(sys.argv[3:], open('seen', 'w'))"
    arguments = "{prompt}", "{instruction}", "--from={caption}", "{seed}", "{{seed}}", '{"a": {}}'
    run(command(body, *arguments), frames, text)
    seen = json.loads((tmp_path / "seen").read_text())
    assert seen == [text, text, "--from=a cat", "7", "{seed}", '{"a": {}}']


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("sys.exit('noise ' * 9999 + 'out of memory')", r"status 1: .{,1000}out of memory$"),
        ("pass", "left no readable clip: {output} holds no numbered images"),
        ("copy(2)", "wrote 2 frames, and was given 3"),
        ("(output / '1.png').write_text('no picture')", "left no readable clip"),
    ],
)
def test_a_failure_gives_its_reason(body, reason, command, frames):
    with pytest.raises(ContractError, match=reason):
        run(command(body), frames)


def test_the_timeout_ends_the_program_and_its_children(command, frames, tmp_path):
    with pytest.raises(ContractError, match="timeout of 2 s"):
        run(command(SPAWN + "time.sleep(60)", timeout=2), frames)
    assert has_ended(int((tmp_path / "child").read_text()))


def test_no_child_outlives_a_success(command, frames, tmp_path):
    run(command(SPAWN + "copy()"), frames)
    assert has_ended(int((tmp_path / "child").read_text()))


def test_files_named_in_the_arguments_are_inputs(command, tmp_path):
    (tmp_path / "settings").write_text("one")
    editor = command("copy()", "--config=settings", "long" * 999)
    digests = [editor.external_inputs("clip"), editor.external_inputs("clip")]
    for file in ("edit.py", "settings"):
        (tmp_path / file).write_text("changed")
        digests.append(editor.external_inputs("clip"))
    assert len(set(digests)) == 3


def test_a_program_is_found_beside_the_suite_or_refused(frames, tmp_path):
    editor = in_suite(tmp_path, arguments=["./go", "{input}", "{output}"])
    with pytest.raises(InputError, match="not a program"):
        editor.check()
    (tmp_path / "go").write_text(f"#!{sys.executable}\n{HEADER}copy()")
    (tmp_path / "go").chmod(0o755)
    assert torch.equal(run(editor, frames), frames)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [(["go", "{output}", "{promt}"], "did you mean 'prompt'"), (["go"], "add {output}")],
)
def test_bad_arguments_are_refused(arguments, reason):
    with pytest.raises(InputError, match=reason):
        create("editor", "command", {"arguments": arguments})
