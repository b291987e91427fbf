import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import uvcg
from support.clips import pan
from uvcg.editors import pocket_training
from uvcg.editors.sdedit import SDEdit
from uvcg.editors.tokenflow import TokenFlow
from uvcg.harness.models import training
from uvcg.harness.models.vae import load_autoencoder
from uvcg.harness.util.frames import to_frames
from uvcg.metrics.scene import SceneKept

SMALL = ["--side", "32", "--updates", "4", "--batch", "4", "--squares", "6"]


def train(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UVCG_DTYPE", "float32")  # Also for fixtures that outlive a test.
        patch.setattr(sys, "argv", ["pocket_training", *map(str, arguments), *SMALL])
        training.train_by_command(pocket_training.RECIPE, pocket_training.train)


def weights(model):
    return (model / "unet/diffusion_pytorch_model.safetensors").read_bytes()


def edit(editor, frames, text=""):
    with torch.no_grad():
        return editor.edit(editor.prepare(frames, "", 0), uvcg.Prompt(text=text), 0)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    (folder / "grey").mkdir()
    Image.fromarray(data.coffee()).save(folder / "coffee.JPG")
    Image.fromarray(data.camera()[:20]).save(folder / "grey" / "narrow.png")
    (folder / "._coffee.JPG").write_bytes(b"what macOS leaves on a memory card")
    (folder / "credits.pdf").write_bytes(b"no picture")
    return folder


@pytest.fixture(scope="module")
def pocket(pictures, tiny_vae, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "mine"
    train(pictures, folder, "--model", tiny_vae)
    return folder


def test_an_interrupted_training_ends_with_the_same_weights(
    pocket, pictures, tiny_vae, tmp_path, monkeypatch
):
    loss, seen = pocket_training._loss, []

    def interrupted(*arguments):
        seen.append(arguments)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(training, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(pocket_training, "_loss", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(pictures, tmp_path / "again", "--model", tiny_vae)
    with pytest.raises(SystemExit):
        train(pictures, tmp_path / "again", "--model", tiny_vae, "--seed", 1)
    train(pictures, tmp_path / "again", "--model", tiny_vae)
    assert len(seen) == 5
    assert weights(tmp_path / "again") == weights(pocket)


def test_training_goes_on_once_a_damaged_picture_is_removed(
    pocket, pictures, tiny_vae, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(training, "_SAVE_SECONDS", 0)
    folder = shutil.copytree(pictures, tmp_path / "pictures")
    (folder / "damaged.png").write_bytes(b"cut short")
    with pytest.raises(SystemExit):
        train(folder, tmp_path / "model", "--model", tiny_vae)
    assert "damaged.png" in capsys.readouterr().err
    (folder / "damaged.png").unlink()
    train(folder, tmp_path / "model", "--model", tiny_vae)
    assert weights(tmp_path / "model") == weights(pocket)


def test_training_overwrites_no_folder(pocket, pictures, tiny_vae):
    before = weights(pocket)
    with pytest.raises(SystemExit):
        train(pictures, pocket, "--model", tiny_vae, "--seed", 1)
    assert weights(pocket) == before


def test_sixteen_bit_grey_trains_as_eight_bit_does(tmp_path):
    levels = data.camera()[:64, :64] // 2 * 2
    Image.fromarray(levels).save(tmp_path / "8.png")
    Image.fromarray(levels.astype("uint16") * 257).save(tmp_path / "16.png")
    eight, sixteen = (np.int16(training._open(tmp_path / f"{bits}.png")) for bits in (8, 16))
    assert abs(eight - sixteen).max() <= 1


@pytest.mark.parametrize("option", [("--seed", "-1"), ("--seed", "many")])
def test_a_recipe_that_cannot_train_is_refused(pictures, tmp_path, capsys, option):
    with pytest.raises(SystemExit):
        train(pictures, tmp_path / "model", *option)
    assert "--seed: Input should be" in capsys.readouterr().err


def test_fewer_steps_do_not_weaken_the_usual_edit(pocket):
    assert {SDEdit(model=str(pocket), steps=steps).timesteps(12)[0] for steps in (2, 50)} == {81}


@pytest.mark.parametrize(
    ("model", "starts"), [("pocket-sd", [81, 121, 181]), ("pocket-sdxl", [41, 61, 101])]
)
def test_each_model_and_size_has_its_own_strength(model, starts):
    assert [SDEdit(model=model).timesteps(side)[0] for side in (12, 32, 64)] == starts


@pytest.mark.parametrize("kind", [SDEdit, TokenFlow])
def test_an_editor_keeps_the_contract_and_ignores_the_prompt(kind, pocket):
    editor, frames = kind(model=str(pocket), steps=3), to_frames(pan(frames=3, height=37, width=56))
    uvcg.check_method(editor)
    assert edit(editor, frames).shape == frames.shape
    assert torch.equal(edit(editor, frames), edit(editor, frames, "in bronze"))


def test_a_suite_needs_no_prompt_and_skips_the_methods_that_do(pocket, tmp_path):
    model = {"model": str(pocket)}
    settings = {
        "size": 32,
        "only": ["plant"],
        "protectors": ["noise", {"name": "photoguard-diffusion", **model}],
        "countermeasures": ["none"],
        "editors": [{"name": name, "steps": 2, **model} for name in ("sdedit", "fatezero")],
        "metrics": ["scene-kept"],
    }
    records = uvcg.run("quick", tmp_path, settings=settings, quiet=True).records
    outcomes = {(r.protector.name, r.editor.name): r for r in records}
    done = outcomes.pop(("noise", "sdedit"))
    assert (done.status, done.prompt, done.victim) == ("ok", None, "mine")
    assert [record.status for record in outcomes.values()] == ["skipped"] * 3
    assert "prompt" in outcomes["noise", "fatezero"].reason


@pytest.mark.weights
@pytest.mark.parametrize("model", ["pocket-sd", "pocket-sdxl"])
def test_a_shipped_model_gives_the_scene_back_from_noise(model):
    frame = to_frames(pan(frames=1, height=64, width=72))
    editor = SDEdit(model=model)
    clean = editor.analyse(frame, "", 0).mean
    schedule, noise = editor.denoiser.schedule, torch.Generator().manual_seed(0)
    noisy = schedule.add_noise(clean, torch.randn(clean.shape, generator=noise), 201)
    guess = schedule.sample(noisy, [201], editor.denoiser.guided("", "", 1))
    assert (guess - clean).norm() < 0.9 * (noisy / schedule.signal[201] ** 0.5 - clean).norm()
    assert SceneKept().score(uvcg.Sample(frame, edit(editor, frame))) > 0.5


@pytest.mark.weights
def test_tokenflow_gives_a_clip_back_and_is_steadier_than_sdedit():
    frames = to_frames(pan(frames=3, height=64, width=64))
    flowed = edit(TokenFlow(model="pocket-sd", steps=10), frames)
    redrawn = edit(SDEdit(model="pocket-sd"), frames)
    round_trip = load_autoencoder("pocket-sd").reconstruct(frames)
    kept, most = (SceneKept().score(uvcg.Sample(frames, clip)) for clip in (flowed, round_trip))
    assert kept > 0.9 * most
    flicker = [(clip - frames).diff(dim=0).norm() for clip in (flowed, redrawn)]
    assert flicker[0] < 0.8 * flicker[1]
