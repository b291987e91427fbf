import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import uvcg
from support.clips import pan
from support.processes import command, wait_for
from uvcg.harness.media.clip import open_clip, read_clip
from uvcg.harness.media.write import write_clip
from uvcg.harness.protect.job import METHODS, Request, enlarge_protection, shrink
from uvcg.harness.run.protection import Journal
from uvcg.harness.store.cache import lock
from uvcg.protectors.uvcg_instant import InstantUVCG

PLUGINS = """
import os, signal, subprocess, time, uvcg
from pathlib import Path

subprocess.run(["echo", "imported"])

class Walk(uvcg.Protector):
    window = 1
    model: str
    steps: int = 1
    pause: float = 0

    def checkpoints(self):
        from uvcg.harness.models.vae import vae_checkpoint
        return [vae_checkpoint(self.model)]

    def protect(self, window, state):
        stop(window)
        time.sleep(self.pause * self.steps)
        walk = state.get("walk", 0) + window.noise()
        return window.project(window.frames + walk), {"walk": walk}

class Grain(uvcg.Protector):
    role, window = "noise", 1

    def protect(self, window, state):
        stop(window)
        subprocess.run(["echo", "step 1 of 1"])
        return window.project(window.frames + window.noise()), state

class Fragile(uvcg.Editor):
    def edit(self, prepared, prompt, seed):
        colours = prepared - prepared.mean(1, keepdim=True)
        return prepared.flip(2) if colours.diff().abs().mean() > 0.12 else prepared

class Chatty(uvcg.Metric):
    stronger = "higher"

    def score(self, sample):
        print("scoring")
        return subprocess.run(["echo", "scored"]).returncode

def stop(window):
    # Not during the trial that times the machine.
    has_begun = any(Path(os.environ["UVCG_DATA"]).glob("unfinished/*/notes.json"))
    if has_begun and Path("stop").exists():
        clip, frame, process, number = Path("stop").read_text().split()
        if (clip, int(frame)) == (window.clip_name, window.start):
            Path("stop").unlink()
            os.kill(int(process) or os.getpid(), int(number))
            time.sleep(60)
"""
GRAIN = ["--protector", "mine.py:Grain"]


@pytest.fixture
def stop_at(workspace):
    """Has the plugins press Ctrl-C at a frame, or else die there."""
    Path("mine.py").write_text(PLUGINS)

    def arrange(clip, frame, dies=False):
        how = f"0 {signal.SIGKILL:d}" if dies else f"{os.getpid()} {signal.SIGINT:d}"
        Path("stop").write_text(f"{clip} {frame} {how}")

    return arrange


@pytest.fixture(autouse=True)
def tiny_editor(request, monkeypatch, tiny_vae):
    if not request.node.get_closest_marker("weights"):
        monkeypatch.setenv("UVCG_MODEL_SD_VAE", tiny_vae)


def unfinished():
    return [
        path for path in Path(os.environ["UVCG_DATA"]).glob("unfinished/**/*") if path.is_file()
    ]


def protect(workspace, source, output, *options):
    assert workspace.uvcg("protect", source, "-o", output, "--json", *options) == 0
    return json.loads(workspace.stdout)


@pytest.fixture
def model(tiny_vae):
    return ["--set", f"model={tiny_vae}"]


@pytest.fixture
def tiny(model):
    return [*model, "--set", "steps=1"]


@pytest.mark.parametrize("output", ["safe.mkv", "safe/"])
def test_lossless_outputs_meet_the_budget_at_an_odd_size(workspace, tiny, output):
    write_clip(workspace.path / "odd.mkv", clip := pan(frames=3, height=29, width=43))
    options = ["--protector", "uvcg-fast", "--target", "two.mkv", "--set", "epsilon=6"]
    result = protect(workspace, "odd.mkv", output, *tiny, *options, "--set", "steps=4")
    assert np.abs(read_clip(output).astype(int) - clip).max() == 6
    assert (result["protector"], result["gradient_evaluations"]) == ("uvcg-fast(steps=4)", 12)
    assert min(result["protect_seconds"], result["peak_memory_bytes"]) > 0
    assert not list(Path(os.environ["UVCG_CACHE"]).glob("stages/*/*"))
    assert not unfinished(), "a user's frames do not stay behind"


@pytest.mark.parametrize(
    ("output", "options", "chosen"),
    [
        ("safe.mp4", ["--time", 10**6], "uvcg-instant(steps=32,robust=True)"),
        ("safe.mkv", ["--time", 0.01], "uvcg-instant"),
        ("safe.mkv", ["--time", 0.01, "--set", "steps=7"], "uvcg-instant(steps=7)"),
        ("safe.mp4", ["--protector", "uvcg-instant"], "uvcg-instant(robust=True)"),
        ("safe.mp4", ["--protector", "uvcg-instant", "--set", "robust=false"], "uvcg-instant"),
    ],
)
def test_the_time_decides_the_steps_and_the_format_robust_unless_they_are_set(
    workspace, model, output, options, chosen
):
    plan = protect(workspace, "one.mkv", output, *model, *options, "--dry-run")
    strength = r",?(masking=[\d.]+|colour=False)"
    assert re.sub(strength, "", plan["protector"]).removesuffix("()") == chosen
    assert not (workspace.path / output).exists()
    assert not unfinished()


def test_a_strength_sets_epsilon_unless_it_is_given_or_a_protector_is_named(workspace):
    def chosen(**options):
        request = Request(**options)
        return request.budget, request.choose_protector("mp4", 0).method.masking

    low, medium, high = (chosen(strength=name) for name in ("low", "medium", "high"))
    assert low[0] < medium[0] < high[0]
    assert chosen() == chosen(protector="uvcg-instant", strength="medium") == medium
    assert chosen(epsilon=3, parameters={"masking": 0.1}) == (3, 0.1)
    assert chosen(protector="uvcg-instant") == (15, InstantUVCG().masking)
    assert workspace.uvcg("protect", "one.mkv", "-o", "a.mp4", "--strength", "hihg") == 2
    assert "did you mean 'high'?" in workspace.stderr


def test_a_protector_object_keeps_the_robust_that_it_was_given(workspace, tiny_vae):
    def chosen(**parameters):
        protector = InstantUVCG(model=tiny_vae, **parameters)
        return uvcg.protect("one.mkv", "safe.mp4", protector, overwrite=True).protector

    assert (chosen(), chosen(robust=False)) == ("uvcg-instant(robust=True)", "uvcg-instant")


def test_the_steps_fill_the_time_and_do_not_exceed_it(workspace, model):
    write_clip("long.mkv", np.tile(pan(), (200, 1, 1, 1)))
    too_short, too_long, seconds = 1, 10**4, 100
    for _ in range(6):
        plan = protect(workspace, "long.mkv", "safe.mkv", *model, "--time", seconds, "--dry-run")
        steps = int((re.findall(r"steps=(\d+)", plan["protector"]) or [0])[0])
        if 0 < steps < 32:
            break
        too_short, too_long = (too_short, seconds) if steps else (seconds, too_long)
        seconds = (too_short * too_long) ** 0.5
    assert 0.85 * seconds * steps / (steps + 1) < plan["estimated_seconds"] < seconds


def test_the_estimate_is_near_the_time_that_is_taken(workspace, model, stop_at):
    write_clip("long.mkv", pan(frames=10))
    options = ["--protector", "mine.py:Walk", "--set", "steps=10", "--set", "pause=0.05"]
    start = time.monotonic()
    estimate = protect(workspace, "long.mkv", "safe.mkv", *model, *options)["estimated_seconds"]
    assert 0.6 < estimate / (time.monotonic() - start) < 1.5


def test_one_pass_is_made_and_measured_even_where_it_does_not_fit(workspace, model):
    write_clip("odd.mkv", pan(frames=9, height=45, width=61))
    assert workspace.uvcg("protect", "odd.mkv", "-o", "safe.mp4", *model, "--time", 0.01) == 0
    assert "which is more than" in workspace.stderr
    assert "See for yourself" in workspace.stdout
    assert "longer --time" in workspace.stdout
    assert open_clip("safe.mp4").shape() == (9, 46, 62, 3)
    assert uvcg.score("odd.mkv", "safe.mp4", ["psnr"])["psnr"] > 20


@pytest.fixture
def fragile_editor(stop_at, unisolated, monkeypatch):
    """An editor that keeps the scene, unless it has the coloured grain that an upload removes."""
    monkeypatch.setitem(METHODS, "editor", {"name": "mine.py:Fragile"})


def test_a_protection_that_changes_nothing_is_reported_as_none(workspace, model, fragile_editor):
    Path("idle.py").write_text(PLUGINS.replace("window.frames + walk", "window.frames"))
    result = protect(workspace, "one.mkv", "safe.mkv", *model, "--protector", "idle.py:Walk")
    left = result["remaining"]
    assert (left["metric"], left["area_measured"], result["visibility"]) == ("scene-lost", 1, 0)
    for figure in ("in_file", "after_upload", "pattern_in_file", "pattern_after_upload"):
        assert left[figure] == pytest.approx(0, abs=1e-5)
    assert "loses little of the scene from this file, and little of it" in workspace.stderr
    assert "hard to see" in workspace.stderr


def test_a_loud_protection_is_called_visible_and_its_picture_is_private(
    workspace, model, fragile_editor
):
    options = ["--protector", "mine.py:Walk", "--set", "epsilon=100"]
    result = protect(workspace, "one.mkv", "post/safe.mkv", *model, *options)
    assert result["remaining"]["in_file"] > 0.5 > result["remaining"]["after_upload"]
    assert "loses most of the scene from this file, and little of it" in workspace.stderr
    assert result["growth"] == Path("post/safe.mkv").stat().st_size / Path("one.mkv").stat().st_size
    assert all(words in workspace.stderr for words in ("easy to see", "can be removed"))
    assert files_in("post") == ["safe.mkv"]
    picture = Path(result["preview"])
    assert picture.parent.stat().st_mode & 0o077 == 0
    shown = np.hstack([read_clip("one.mkv")[-1], read_clip("post/safe.mkv")[-1]])
    assert np.array_equal(read_clip(picture)[0, 16:32], shown[16:])
    assert workspace.uvcg("cache", "--prune", 1) == 0
    assert not picture.exists()


def test_a_preview_writes_only_its_picture(workspace):
    before = set(workspace.path.iterdir())
    assert workspace.uvcg("protect", "one.mkv", "--preview") == 0
    (picture,) = (path for path in Path(os.environ["UVCG_DATA"]).rglob("*") if path.is_file())
    assert str(picture) in workspace.stdout
    assert open_clip(picture).shape() == (1, 64, 64, 3)
    assert set(workspace.path.iterdir()) - before <= {workspace.path / "__pycache__"}


@pytest.mark.parametrize("seconds", [0, -1, "nan", "inf"])
def test_a_senseless_time_is_refused(workspace, seconds):
    assert workspace.uvcg("protect", "one.mkv", "-o", "safe.mp4", "--time", seconds) == 2
    assert "out of range" in workspace.stderr


@pytest.mark.parametrize(("dies", "status"), [(False, 130), (True, 1)])
def test_a_stopped_protection_resumes_to_the_same_bytes(workspace, model, stop_at, dies, status):
    arguments = ["protect", "one.mkv", *model, "--protector", "mine.py:Walk", "-o"]
    assert workspace.uvcg(*arguments, "whole.mkv") == 0
    stop_at("one", 2, dies)
    assert workspace.uvcg(*arguments, "resumed.mkv") == status
    assert not list(workspace.path.glob("*resumed*"))
    assert workspace.uvcg(*arguments, "resumed.mkv") == 0
    assert "Resuming after frame 2" in workspace.stderr
    assert np.array_equal(read_clip("resumed.mkv"), read_clip("whole.mkv"))
    assert not unfinished()


def test_a_killed_command_resumes_with_its_steps_and_clears_its_hidden_file(workspace, model):
    write_clip("long.mkv", pan(frames=3))
    arguments = ["protect", "long.mkv", *model, "-o", "safe/"]
    with command(*arguments, "--time", 10**6) as process:
        wait_for(lambda: any(workspace.path.glob(".safe*/*.png")))
        process.kill()
    assert workspace.uvcg(*arguments, "--time", 0.01) == 0
    assert re.search(r"steps=32.*\n  Resuming after frame", workspace.stderr)
    assert not list(workspace.path.glob(".safe*"))
    protect(workspace, "long.mkv", "whole/", *model, "--set", "steps=32")
    assert np.array_equal(read_clip("safe"), read_clip("whole"))


def test_a_photo_that_was_protected_but_not_written_resumes(
    workspace, model, unisolated, monkeypatch
):
    def add_and_stop(*arguments, add=Journal.add):
        add(*arguments)
        raise uvcg.InputError("the disk is full")

    save_photos("in", ["a.png"])
    arguments = ["protect", "in/a.png", *model, "-o", "safe.png", "--time", 10**6]
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", add_and_stop)
        assert workspace.uvcg(*arguments) == 2
    assert workspace.uvcg(*arguments) == 0
    assert "Resuming after frame 1" in workspace.stderr
    assert "longer --time" not in workspace.stdout, "it has taken the most steps already"


def test_a_stop_while_the_machine_is_timed_leaves_no_frame(workspace, stop_at, monkeypatch):
    (temporary := workspace.path / "temporary").mkdir()
    # TMPDIR would come too late for the worker, so the plugin moves the folder.
    monkeypatch.setattr(tempfile, "tempdir", tempfile.tempdir)
    moved = f"import tempfile\ntempfile.tempdir = {str(temporary)!r}"
    Path("mine.py").write_text(moved + PLUGINS.replace("if has_begun and", "if"))
    stop_at("one", 3, dies=True)
    assert workspace.uvcg("protect", "one.mkv", "-o", "safe/", *GRAIN) == 1
    assert not unfinished(), "it stopped before the real work"
    assert not list(temporary.rglob("*.png"))


@pytest.mark.parametrize("protector", ["Grain", "Walk"])
def test_a_single_pass_leaves_no_frame_behind(workspace, model, stop_at, protector):
    settings = [*model, "--set", "steps=0"] if protector == "Walk" else []
    stop_at("one", 3, dies=True)
    options = ["--protector", f"mine.py:{protector}", *settings]
    assert workspace.uvcg("protect", "one.mkv", "-o", "safe/", *options) == 1
    assert [path.name for path in unfinished()] == ["notes.json"]
    assert not list(workspace.path.glob("*safe*"))


@pytest.mark.parametrize("then", ["prune", "edit"])
def test_frames_do_not_outlive_their_use(workspace, model, stop_at, then):
    arguments = ["protect", "one.mkv", *model, "--protector", "mine.py:Walk", "-o", "safe/"]
    stop_at("one", 3, dies=True)
    assert workspace.uvcg(*arguments) == 1
    (notes,) = (path for path in unfinished() if path.name == "notes.json")
    (hidden := Path(json.loads(notes.read_text())["partial"])).mkdir()  # As a power cut leaves it.
    with lock(notes.parent.name):
        assert workspace.uvcg("cache", "--prune", 1) == 0
    assert len(unfinished()) > 3, "a running command keeps its frames"
    shutil.copy("two.mkv", "one.mkv")
    assert workspace.uvcg(*(arguments if then == "edit" else ["cache", "--prune", 1])) == 0
    assert not unfinished()
    assert not hidden.exists()


def test_frames_that_cannot_be_kept_do_not_stop_the_work(workspace, tiny, monkeypatch):
    monkeypatch.setenv("UVCG_DATA", "one.mkv")
    assert protect(workspace, "one.mkv", "safe.mkv", *tiny)["frames"] == 4
    assert "cannot resume" in workspace.stderr


def test_damage_is_found_before_slow_work(workspace, tiny):
    save_photos("frames", [f"{number}.jpg" for number in range(10)])
    os.truncate("frames/9.jpg", 700)
    assert workspace.uvcg("protect", "frames", "-o", "safe.mkv", *tiny) == 2
    assert "9.jpg" in workspace.stderr
    assert not unfinished()


def test_what_a_plugin_or_its_programs_print_stays_out_of_the_json(workspace, stop_at):
    script = """
from uvcg.harness.cli.main import app
app("protect one.mkv -o safe.mkv --protector mine.py:Grain --json".split(), standalone_mode=False)
print(",")
app("score one.mkv safe.mkv --metric mine.py:Chatty --json".split(), standalone_mode=False)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    protected, scores = json.loads(f"[{done.stdout}]")
    assert (protected["frames"], scores) == (4, {"Chatty": 0})
    assert {"imported", "step 1 of 1", "scoring", "scored"} <= set(done.stderr.splitlines())


@pytest.mark.parametrize("size", [(32, 32), (3, 1)])
def test_a_flat_or_tiny_picture_is_written_but_not_measured(workspace, tiny, size):
    Image.new("RGB", size, "grey").save("flat.png")
    assert protect(workspace, "flat.png", "safe.png", *tiny)["remaining"] is None


def save_photos(folder, names, sizes=((32, 40),), **options):
    Path(folder).mkdir(exist_ok=True)
    for number, name in enumerate(names):
        height, width = sizes[number % len(sizes)]
        Image.fromarray(pan("coffee", 1, height, width)[0]).save(Path(folder, name), **options)


def test_a_folder_of_photos_is_protected_under_their_own_names(workspace, tiny):
    save_photos("in", ["a.heic", "a.jpg", "b 2.PNG", "c.webp"], [(32, 40), (45, 33)])
    Path("in/notes.txt").write_text("kept")
    result = protect(workspace, "in", "out", *tiny)
    shapes = {file.name: open_clip(file).shape()[1:3] for file in Path("out").iterdir()}
    assert shapes == {
        "a.heic.jpg": (32, 40),
        "a.jpg": (45, 33),
        "b 2.PNG": (32, 40),
        "c.jpg": (45, 33),
    }
    robust = ["robust" in each["protector"] for each in result["outputs"]]
    assert robust == [True, True, False, True]
    assert [Path(path).name for path in result["passed_over"]] == ["notes.txt"]
    assert "notes.txt" in workspace.stderr


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*.*"))


def test_all_that_a_folder_holds_keeps_its_name_and_place(workspace):
    pages = ["cover.jpg", "page-1.jpg", "page-2.jpg"]
    save_photos("in", pages)
    save_photos("in/2024", ["1.jpg", "2.jpg"])
    save_photos("in/2024/clip", ["00000.jpg", "00001.jpg"])
    shutil.copy("one.mkv", "in/2024")
    Path("in/loop").symlink_to(".")
    for _ in range(2):  # The second time, the folder also holds the first time's outputs.
        result = protect(workspace, "in", "in/safe/", "--protector", "noise", "--overwrite")
    below = ["1.jpg", "2.jpg", "clip/00000.png", "clip/00001.png", "one.mp4"]
    assert files_in("in/safe") == [f"2024/{name}" for name in below] + pages
    assert [Path(path).name for path in result["passed_over"]] == ["loop", "safe"]


def test_bad_files_are_named_and_the_rest_go_on(workspace):
    save_photos("in", ["a.jpg", "b.jpg", "c.jpg"])
    os.truncate("in/b.jpg", 700)
    Path("in/d.mp4").write_text("no video")
    arguments = ["protect", "in", "-o", "out/", "--protector", "noise"]
    assert workspace.uvcg(*arguments, "--json") == 1
    assert {Path(path).name for path in json.loads(workspace.stdout)["failed"]} == {
        "b.jpg",
        "d.mp4",
    }
    assert workspace.stderr.count("Not protected") == 2
    assert files_in("out") == ["a.jpg", "c.jpg"]
    with pytest.raises(uvcg.InputError, match=r"d\.mp4.*b\.jpg"):
        uvcg.protect_many("in", "out", "noise", quiet=True)
    Path("in/d.mp4").unlink()
    shutil.copy("in/a.jpg", "in/b.jpg")
    assert workspace.uvcg(*arguments) == 0
    assert files_in("out") == ["a.jpg", "b.jpg", "c.jpg"]
    assert not unfinished()


@pytest.mark.parametrize(
    ("sources", "photos"),
    [(["in"], ["a.jpg"]), (["in"], []), (["in/locked", "in/a.jpg"], ["a.jpg"])],
)
def test_a_folder_that_cannot_be_read_is_a_failure(workspace, monkeypatch, sources, photos):
    save_photos("in", photos)
    save_photos("in/locked", ["b.jpg"])
    iterdir = Path.iterdir

    def guarded(folder):  # Permissions would not stop root, who runs the tests in containers.
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", guarded)
    assert workspace.uvcg("protect", *sources, "-o", "out/", "--protector", "noise") == 1
    assert "locked cannot be read (Permission denied)" in workspace.stderr
    assert files_in("out") == photos


def test_damage_early_in_the_longest_clip_does_not_stop_a_batch(workspace):
    save_photos("in", ["a.jpg"])
    save_photos("in/clip", ["00000.jpg", "00001.jpg"])
    os.truncate("in/clip/00001.jpg", 700)
    assert workspace.uvcg("protect", "in", "-o", "out/", "--protector", "noise") == 1
    assert files_in("out") == ["a.jpg"]


def test_linked_frames_give_the_same_file_as_the_frames_themselves(workspace):
    write_clip("frames/", pan(frames=4, height=96, width=96))
    shutil.copytree(workspace.path / "frames", "links", copy_function=os.symlink)
    real, linked = (
        uvcg.protect(name, f"{name}.mp4", "none", strength="medium", quiet=True)
        for name in ("frames", "links")
    )
    assert linked.growth == real.growth
    assert linked.output.read_bytes() == real.output.read_bytes()


@pytest.mark.parametrize("output", ["b.png", "b.mkv", "b.jpg"])
def test_transparency_is_kept_where_it_can_be_and_hides_nothing(workspace, output):
    alpha = np.repeat(np.uint8([0, 128, 255]), 16)[None].repeat(16, 0)
    Image.fromarray(np.dstack([np.full((16, 48, 3), (200, 30, 30), np.uint8), alpha])).save("a.png")
    uvcg.protect("a.png", output, "sign-noise", epsilon=2, quiet=True)
    stored = next(open_clip(output).frames(alpha=True)).astype(int)
    assert stored[:, :16, :3].min() > 245
    assert np.abs(read_clip(output).astype(int) - read_clip("a.png")).mean() < 3
    if output != "b.jpg":
        assert np.array_equal(stored[..., 3], alpha)
        assert np.abs(stored[:, 16:, :3] - (200, 30, 30)).max() == 2


def test_several_inputs_need_a_folder_and_names_of_their_own(workspace):
    for folder in ("first", "second"):
        save_photos(folder, ["a.jpg"])
    arguments = ["protect", "--protector", "noise", "first/a.jpg"]
    for more, cause in [
        (["one.mkv", "-o", "safe.mp4"], "name a folder"),
        (["second/a.jpg", "-o", "out/"], "both be written as a.jpg"),
        (["one.mkv", "-o", "first", "--overwrite"], "the input"),
        (["absent.jpg", "-o", "out/"], "absent.jpg does not exist"),
    ]:
        assert workspace.uvcg(*arguments, *more) == 2
        assert cause in workspace.stderr
    assert workspace.uvcg(*arguments, "one.mkv", "-o", "out/") == 0
    assert sorted(file.name for file in Path("out").iterdir()) == ["a.jpg", "one.mp4"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_name_need_not_be_unicode(workspace):
    save_photos("in", [name := os.fsdecode(b"caf\xe9.png")])
    (delivery,) = uvcg.protect_many("in", "out", "noise", quiet=True)
    assert delivery.output == Path("out", name)
    assert delivery.output.exists()


@pytest.fixture
def interrupted(workspace, stop_at):
    """The command of a batch that was interrupted after two photos of three."""
    save_photos("in", ["a.png", "b.png", "c.png"])
    stop_at("c", 0)
    arguments = ["protect", "in", "-o", "out", *GRAIN]
    assert workspace.uvcg(*arguments) == 130
    return arguments


def largest_changes():
    pairs = ((read_clip(f"in/{name}.png"), read_clip(f"out/{name}.png")) for name in "abc")
    return [np.abs(protected.astype(int) - original).max() for original, protected in pairs]


def test_an_interrupted_batch_goes_on_from_the_next_photo(workspace, interrupted):
    written = Path("out/a.png").stat().st_mtime_ns
    assert workspace.uvcg(*interrupted, "--json") == 0
    outputs = json.loads(workspace.stdout)["outputs"]
    assert [Path(each["output"]).name for each in outputs] == ["a.png", "b.png", "c.png"]
    assert Path("out/a.png").stat().st_mtime_ns == written
    assert largest_changes() == [15, 15, 15]
    assert workspace.uvcg(*interrupted) == 2


@pytest.mark.parametrize("change", ["output", "settings", "input", "code"])
def test_a_resumed_batch_trusts_only_what_these_settings_wrote(workspace, interrupted, change):
    if change == "output":
        shutil.copy("in/a.png", "out/a.png")
    elif change == "settings":
        assert workspace.uvcg(*interrupted, "--set", "epsilon=1", "--overwrite") == 0
    elif change == "input":
        Image.fromarray(pan("astronaut", 1, 32, 40)[0]).save("in/a.png")
    else:
        workspace.edit_file("mine.py", "frames + window.noise()", "frames - window.noise()")
    held = Path("out/a.png").read_bytes()
    assert workspace.uvcg(*interrupted) == 2
    assert Path("out/a.png").read_bytes() == held
    assert workspace.uvcg(*interrupted, "--overwrite") == 0
    assert Path("out/a.png").read_bytes() != held
    assert largest_changes() == [15, 15, 15]


def test_a_control_loads_no_model_and_is_not_called_protection(workspace, monkeypatch):
    monkeypatch.setenv("UVCG_MODEL_SD_VAE", "absent")
    result = protect(workspace, "one.mkv", "safe.mp4", "--protector", "noise", "--frames", 2)
    assert (result["remaining"], result["frames"]) == (None, 2)
    assert "not a defence" in workspace.stderr


def test_nothing_is_overwritten_unasked_and_inputs_never(workspace):
    before = (workspace.path / "two.mkv").read_bytes()
    arguments = ["protect", "--protector", "noise", "-o", "two.mkv"]
    assert workspace.uvcg(*arguments, "one.mkv") == 2
    assert workspace.uvcg(*arguments, "two.mkv", "--overwrite") == 2
    assert workspace.uvcg(*arguments, "one.mkv", "--overwrite", "--target", "two.mkv") == 2
    assert (workspace.path / "two.mkv").read_bytes() == before
    assert workspace.uvcg(*arguments, "one.mkv", "--overwrite") == 0
    assert (workspace.path / "two.mkv").read_bytes() != before


@pytest.mark.parametrize("side", [96, 67])
@pytest.mark.parametrize("epsilon", [14, 15])
def test_an_enlarged_perturbation_shrinks_back_to_itself(side, epsilon):
    frame = pan(frames=1, height=side, width=2 * side)[0]
    view = shrink(frame, 32).astype(int)
    wanted = (view + np.random.default_rng(0).integers(-8, 9, view.shape)).clip(16, 240)
    wanted = wanted.clip(view - 8, view + 8)
    enlarged = enlarge_protection(frame, shrink(frame, 32), wanted.astype(np.uint8), epsilon)
    assert np.abs(enlarged.astype(int) - frame).max() <= epsilon
    assert np.abs(shrink(enlarged, 32) - wanted).mean() < 0.5


def test_a_large_clip_gets_the_protection_of_its_view_enlarged(workspace, tiny):
    write_clip("large.mkv", large := pan(frames=1, height=96, width=96))
    write_clip("small.mkv", (view := shrink(large[0], 32))[None])
    for name in ("large", "small"):
        result = protect(workspace, f"{name}.mkv", f"safe-{name}.mkv", *tiny, "--edit-size", 32)
    epsilon = result["epsilon"]
    enlarged = enlarge_protection(large[0], view, read_clip("safe-small.mkv")[0], epsilon)
    assert np.array_equal(read_clip("safe-large.mkv")[0], enlarged)


def assert_protection_survives_shrinking(height, width, edit_size):
    """Scores what the protector aims at, on four frames: one tiny frame's score is luck."""
    large = pan(height=height, width=width)
    write_clip("small.mkv", views := np.stack([shrink(frame, edit_size) for frame in large]))
    uvcg.protect(
        "small.mkv",
        "safe.mkv",
        "uvcg-fast",
        with_patterns=False,
        target="two.mkv",
        parameters={"steps": 10},
    )
    protected = read_clip("safe.mkv")
    enlarged = (enlarge_protection(*each, 15) for each in zip(large, views, protected, strict=True))
    kept, whole = (
        uvcg.score(views, clip, ["latent-pull"], target="two.mkv")["latent-pull"]
        for clip in ([shrink(frame, edit_size) for frame in enlarged], protected)
    )
    assert kept > 0.85 * whole > 0.3


@pytest.mark.weights
def test_a_large_clip_keeps_its_effect_at_the_size_that_editors_see(workspace):
    assert_protection_survives_shrinking(144, 144, 48)


@pytest.mark.gpu
@pytest.mark.weights
def test_1080p_keeps_its_effect_at_512(workspace):
    assert_protection_survives_shrinking(1080, 1920, 512)


@pytest.mark.parametrize("name", ["portrait_4k60", "sample_android_slow_motion", "hdr10-av1"])
def test_phone_videos_keep_their_shape(workspace, test_data, name):
    source = test_data / "phone" / f"{name}.mp4"
    protect(workspace, source, "safe.mp4", "--protector", "none", "--frames", 1)
    assert open_clip("safe.mp4").shape(None, None) == open_clip(source).shape(1, None)
    assert not open_clip("safe.mp4").is_hdr
    assert ("tone-mapped" in workspace.stderr) == name.startswith("hdr")


@pytest.mark.weights
def test_a_few_steps_beat_an_equally_loud_pattern_after_an_upload(workspace):
    Image.fromarray(data.chelsea()).save("cat.jpg", quality=95)
    options = {"size": 288, "edit_size": 192, "parameters": {"steps": 3}, "quiet": True}
    left = uvcg.protect("cat.jpg", "safe.jpg", **options).remaining
    assert left.after_upload > 1.5 * left.pattern_after_upload
