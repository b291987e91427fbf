import json

import pytest
import torch

from support.vae import BUILDERS, build_tiny_vae
from uvcg import Encoder, InputError, load_encoder
from uvcg.harness.models.encoder import Arrangement, VideoEncoder
from uvcg.harness.models.vae import (
    Strides,
    has_autoencoder,
    load_autoencoder,
    read_vae,
    vae_strides,
)
from uvcg.harness.util.progress import counting

VIDEO = ["wan-2.1-vae", "wan-2.2-vae"]


@pytest.fixture(autouse=True)
def float32_on_the_cpu(monkeypatch):
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    monkeypatch.setenv("UVCG_DTYPE", "float32")


def clip(count, height=16, width=32):
    return torch.rand(count, 3, height, width, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("kind", BUILDERS)
def test_latents_and_frames_are_those_of_diffusers(tiny_vaes, kind):
    frames, vae = clip(9), read_vae(tiny_vaes[kind])
    if kind in VIDEO:
        latents = vae.encode(2 * frames.transpose(0, 1)[None] - 1).latent_dist.mode()
        decoded = vae.decode(latents).sample[0].transpose(0, 1)
        latents = latents[0].transpose(0, 1)
    else:
        latents = vae.encode(2 * frames - 1).latent_dist.mode()
        decoded = vae.decode(latents).sample
    autoencoder = load_autoencoder(tiny_vaes[kind])
    torch.testing.assert_close(autoencoder.encode(frames), latents)
    torch.testing.assert_close(load_encoder(tiny_vaes[kind]).latents(frames), latents)
    expected = (decoded / 2 + 0.5).clamp(0, 1)
    torch.testing.assert_close(autoencoder.reconstruct(frames), expected, atol=1e-4, rtol=0)
    seen = Strides(32 // latents.shape[3], 8 // (len(latents) - 1))
    assert vae_strides(tiny_vaes[kind]) == seen


@pytest.mark.parametrize("kind", ["flux-2-vae", *VIDEO])
@pytest.mark.parametrize("count", [1, 2, 8])
def test_no_frame_is_dropped_or_left_without_a_gradient(tiny_vaes, kind, count):
    frames, encoder = clip(count, 19, 21), load_encoder(tiny_vaes[kind])
    assert load_autoencoder(tiny_vaes[kind]).reconstruct(frames).shape == frames.shape
    with counting() as counts:
        gradient = encoder.gradient(frames, encoder.latents(frames) + 1)
    assert gradient.abs().sum(1).all()
    assert counts == {"gradient_evaluations": count}


@pytest.mark.parametrize("kind", ["sd-vae", *VIDEO])
def test_parts_are_encoded_as_they_arrive(tiny_vaes, kind):
    frames, autoencoder = clip(11), load_autoencoder(tiny_vaes[kind])
    parts = iter(frames.split([3, 1, 7]))
    latents = autoencoder.encode_parts(parts)
    assert torch.equal(torch.cat(list(latents)), autoencoder.encode(frames))
    parts = iter(frames.split(1))
    next(autoencoder.encode_parts(parts))
    assert len(list(parts)) == 10


@pytest.mark.parametrize("kind", VIDEO)
@pytest.mark.parametrize("start", [1, 5, 7])
def test_an_encoder_continues_a_clip_exactly(tiny_vaes, kind, start):
    frames = clip(13).requires_grad_()
    whole = load_autoencoder(tiny_vaes[kind]).encode(frames)[(start + 3) // 4 :]
    (expected,) = torch.autograd.grad(whole.square().sum(), frames)
    encoder = load_encoder(tiny_vaes[kind]).after(frames[:start])
    torch.testing.assert_close(encoder.latents(frames[start:]), whole)
    gradient = encoder.gradient(frames[start:], torch.zeros_like(whole))
    torch.testing.assert_close(gradient, expected[start:])


@pytest.mark.parametrize(
    "arranged",
    [
        Arrangement(2 * 16 * 32),
        Arrangement(1, channels_last=True, recompute_norms=True),
    ],
)
def test_any_loss_has_its_true_gradient_however_it_is_batched(tiny_vae, arranged):
    frames, weights = clip(5).requires_grad_(), torch.arange(1.0, 6).view(5, 1, 1, 1)
    loss = (weights * load_autoencoder(tiny_vae).encode(frames).sin()).sum()
    gradient = Encoder(build_tiny_vae(), arranged).gradient_of(
        frames, lambda latents, part: (weights[part] * latents.sin()).sum()
    )
    torch.testing.assert_close(gradient, torch.autograd.grad(loss, frames)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", BUILDERS)
def test_normalisation_is_that_of_the_pipelines(tiny_vaes, kind):
    from diffusers import Flux2KleinPipeline as Klein

    autoencoder, vae = load_autoencoder(tiny_vaes[kind]), read_vae(tiny_vaes[kind])
    latents, config = autoencoder.encode(clip(1)), vae.config
    if kind in VIDEO:
        mean, deviation = torch.tensor([config.latents_mean, config.latents_std])[..., None, None]
        expected = (latents - mean) / deviation
    elif kind == "flux-2-vae":
        expected = Klein._unpatchify_latents(vae.bn(Klein._patchify_latents(latents)))
    else:
        expected = (latents - (config.shift_factor or 0)) * config.scaling_factor
    torch.testing.assert_close(autoencoder.normalisation.apply(latents), expected)
    torch.testing.assert_close(autoencoder.normalisation.undo(expected), latents)


def test_another_class_is_refused_by_name(tmp_path):
    build_tiny_vae().save_pretrained(tmp_path)
    assert has_autoencoder(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"_class_name": "AutoencoderKLLTXVideo"}))
    assert not has_autoencoder(str(tmp_path))
    with pytest.raises(InputError, match="class AutoencoderKLLTXVideo"):
        load_autoencoder(str(tmp_path))


WAN_2_2 = {
    "base_dim": 160,
    "decoder_base_dim": 256,
    "z_dim": 48,
    "is_residual": True,
    "in_channels": 12,
    "out_channels": 12,
    "patch_size": 2,
}


@pytest.mark.parametrize(
    ("name", "config", "shape", "reach"),
    [
        ("AutoencoderKLWan", {}, (2, 16, 64, 64), 113),
        ("AutoencoderKLWan", WAN_2_2, (2, 48, 32, 32), 113),
        ("AutoencoderKLFlux2", {}, (3, 32, 64, 64), 0),
    ],
)
def test_the_published_configurations_give_their_shapes(monkeypatch, name, config, shape, reach):
    import diffusers

    with torch.device("meta"):
        vae = getattr(diffusers, name)(**config).requires_grad_(False)
    monkeypatch.setattr("uvcg.harness.models.encoder.device", lambda: torch.device("meta"))
    encoder = VideoEncoder(vae) if reach else Encoder(vae, Arrangement())
    assert encoder.latents(torch.empty(3, 3, 512, 512, device="meta")).shape == shape
    assert (encoder.spatial_stride, encoder.reach) == (512 // shape[2], reach)
