"""The protectors on autoencoders other than Stable Diffusion's."""

import pytest
import torch

from support.clips import pan
from support.protect import run_protector
from support.vae import save_tiny_vae
from uvcg import IncompatibleError, Window
from uvcg.harness.models.resident import release_models
from uvcg.harness.models.vae import load_autoencoder
from uvcg.harness.util.frames import to_frames
from uvcg.protectors.photoguard_diffusion import PhotoGuardDiffusion
from uvcg.protectors.prime import Prime
from uvcg.protectors.prime_style import PrimeStyle
from uvcg.protectors.uvcg import UVCG


@pytest.fixture(autouse=True)
def float32_on_the_cpu(monkeypatch):
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    monkeypatch.setenv("UVCG_DTYPE", "float32")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surrogates")
    kinds = ("wan-2.1-vae", "wan-2.2-vae", "flux-2-vae")
    return {kind: save_tiny_vae(folder / kind, kind) for kind in kinds}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("uvcg", "wan-2.1-vae"),
        ("uvcg-fast", "wan-2.2-vae"),
        ("uvcg-fast", "flux-2-vae"),
        ("uvcg-robust", "wan-2.1-vae"),
        ("photoguard-encoder", "wan-2.1-vae"),
    ],
)
def test_every_latent_frame_of_the_whole_clip_nears_its_goal(models, name, kind):
    clip, target = pan(frames=11), pan("coffee", frames=11)
    protected, cost = run_protector(name, clip, target, model=models[kind], steps=3)
    encode = load_autoencoder(models[kind]).encode
    aim = to_frames(target) if name.startswith("uvcg") else torch.full((11, 3, 32, 32), 0.5)
    before, after = (
        (encode(to_frames(pixels)) - encode(aim)).flatten(1).norm(dim=1)
        for pixels in (clip, protected)
    )
    assert (after < before).all()
    assert (protected != clip).any(axis=(1, 2, 3)).all()
    assert cost.gradient_evaluations == 11 * 3


def test_windows_follow_the_groups_of_a_video_encoder(models, tiny_vae):
    protector = UVCG(model=models["wan-2.1-vae"])
    assert [protector.window_length(start) for start in (0, 5, 9)] == [5, 4, 4]
    assert UVCG(model=tiny_vae).window_length(0) == 1


@pytest.mark.parametrize("kind", ["wan-2.1-vae", "wan-2.2-vae"])
def test_windows_get_the_whole_clips_latents_from_a_state_that_stops_growing(models, kind):
    protector = UVCG(model=models[kind])
    reach = protector.encoder.reach
    frames = to_frames(pan(frames=reach + 10, height=16, width=16))
    targets = frames.flip(0)
    state, start, latents, goals = {}, 0, [], []
    while start < len(frames):
        part = slice(start, start + protector.window_length(start))
        window = Window(frames[part], targets[part], 15, torch.Generator(), start, "c", len(frames))
        latents.append(protector.encoder_after(state).latents(window.frames))
        goals.append(protector.goal(window, state))
        last_state, state = state, protector.lead_in(window, window.frames, state)
        start = part.stop
    encode = load_autoencoder(protector.model).encode
    torch.testing.assert_close(torch.cat(latents), encode(frames))
    torch.testing.assert_close(torch.cat(goals), encode(targets))
    assert [len(earlier) for earlier in last_state.values()] == [reach, reach]

    release_models()  # As in a process that resumes the protection.
    assert torch.equal(protector.encoder_after(last_state).latents(window.frames), latents[-1])


@pytest.mark.parametrize("kind", [PrimeStyle, Prime, PhotoGuardDiffusion])
def test_a_protector_that_cannot_use_wan_says_why(models, kind):
    protector = kind(model=models["wan-2.1-vae"])
    with pytest.raises(IncompatibleError, match=r"a latent for each frame|differentiates a U-Net"):
        protector.check()


def test_no_pipeline_is_fetched_for_an_autoencoders_alias():
    protector = PhotoGuardDiffusion(model="flux-2-vae")
    assert protector.checkpoints() == []
