import pytest
import torch
from safetensors.torch import load_file, save_file

from support.vae import build_tiny_vae
from uvcg import InputError, load_encoder
from uvcg.harness.models.vae import encoder_fingerprint, load_autoencoder, read_vae, vae_checkpoint
from uvcg.harness.models.winograd import WinogradConv
from uvcg.harness.util.frames import pad_to_multiple
from uvcg.harness.util.progress import counting


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 5, 7), (1, 1, 1), (1, 44, 50), (9, 16, 16)])
def test_winograd_is_the_same_convolution(shape):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(6, 10, 3, padding=1).requires_grad_(False)
    features = torch.randn(shape[0], 6, *shape[1:], requires_grad=True)
    weights = torch.randn(shape[0], 10, *shape[1:])
    outputs = [layer(features) for layer in (conv, WinogradConv(conv))]
    gradients = [torch.autograd.grad(output, features, weights)[0] for output in outputs]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def tuned_and_plain_gradients(model, device):
    frames = torch.rand(2, 3, 28, 36, generator=torch.Generator().manual_seed(0)).to(device)
    with counting() as counts:
        tuned = load_encoder(model).gradient(frames, torch.zeros(2, 4, 4, 5, device=device))
    assert counts == {"gradient_evaluations": 2}
    inputs = 2 * pad_to_multiple(frames.requires_grad_(), 8) - 1
    plain = read_vae(model).to(device).encode(inputs)
    loss = plain.latent_dist.mean.square().sum()
    return tuned, torch.autograd.grad(loss, frames)[0]


@pytest.mark.weights
def test_the_tuned_float32_gradient_is_the_real_encoders(monkeypatch):
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    monkeypatch.setenv("UVCG_DTYPE", "float32")
    tuned, plain = tuned_and_plain_gradients("sd-vae", "cpu")
    assert (tuned - plain).norm() / plain.norm() < 1e-3


@pytest.mark.weights
def test_the_cpus_faster_round_trip_is_that_of_diffusers(monkeypatch):
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    frames = torch.rand(1, 3, 24, 40, generator=torch.Generator().manual_seed(0))
    plain = (read_vae("sd-vae")(2 * frames - 1).sample / 2 + 0.5).clamp(0, 1)
    faster = load_autoencoder("sd-vae").reconstruct(frames)
    torch.testing.assert_close(faster, plain, atol=0.1 / 255, rtol=0)


@pytest.mark.gpu
@pytest.mark.weights
def test_the_cuda_gradient_agrees_in_sign():
    tuned, plain = tuned_and_plain_gradients("sd-vae", "cuda")
    assert (tuned.sign() == plain.sign()).float().mean() > 0.9


def test_fingerprints_see_the_encoder_alone(tmp_path, tiny_vae):
    retrained = build_tiny_vae()
    retrained.decoder.load_state_dict(build_tiny_vae(seed=1).decoder.state_dict())
    retrained.half().save_pretrained(tmp_path / "pipeline" / "vae")
    weights = tmp_path / "pipeline/vae/diffusion_pytorch_model.safetensors"
    old_names = {key.replace("to_q", "query"): value for key, value in load_file(weights).items()}
    save_file({key: value.clone() for key, value in old_names.items()}, weights)
    build_tiny_vae(seed=1).save_pretrained(tmp_path / "other")

    assert encoder_fingerprint(str(tmp_path / "pipeline")) == encoder_fingerprint(tiny_vae)
    assert encoder_fingerprint(str(tmp_path / "other")) != encoder_fingerprint(tiny_vae)


def test_an_alias_can_be_pointed_elsewhere(monkeypatch, tiny_vae):
    monkeypatch.setenv("UVCG_MODEL_SD_2_1", tiny_vae)
    info = vae_checkpoint("sd-2.1").describe()
    assert (info.name, info.source) == ("sd-2.1", "local")


def test_missing_weights_are_never_filled_in(tmp_path):
    build_tiny_vae().save_pretrained(tmp_path)
    file = tmp_path / "diffusion_pytorch_model.safetensors"
    save_file({k: v.clone() for k, v in load_file(file).items() if k != "quant_conv.bias"}, file)
    with pytest.raises(InputError, match=r"lacks weights such as quant_conv\.bias"):
        load_encoder(str(tmp_path))


def test_pickled_weights_are_never_loaded(tmp_path):
    build_tiny_vae().save_config(tmp_path)
    torch.save(build_tiny_vae().state_dict(), tmp_path / "diffusion_pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        load_encoder(str(tmp_path))


def test_latents_pass_a_gradient_on(tiny_vae):
    frames = torch.rand(2, 3, 16, 16, requires_grad=True)
    load_encoder(tiny_vae).latents(frames).square().sum().backward()
    assert frames.grad.abs().sum() > 0
