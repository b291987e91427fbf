import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from uvcg import InputError, Sample
from uvcg.harness.models.checkpoint import override_variable
from uvcg.harness.models.lpips import ALEXNET, VGG, load_lpips
from uvcg.harness.models.resident import release_models
from uvcg.harness.util.frames import to_frames
from uvcg.metrics.perceptual import LpipsAlex, LpipsVgg


@pytest.mark.weights
@pytest.mark.parametrize(("name", "published"), [("ex_p0", 0.569), ("ex_p1", 0.422)])
def test_vgg_reproduces_the_published_values(test_data, name, published):
    reference, other = (
        to_frames(np.array([Image.open(test_data / f"metrics/lpips/{stem}.png").convert("RGB")]))
        for stem in ("ex_ref", name)
    )
    assert LpipsVgg().score(Sample(reference, other)) == pytest.approx(published, abs=5e-4)


def stock_alex_score(reference, other):
    import lpips

    stock = lpips.LPIPS(net="alex", verbose=False)
    return stock(2 * reference - 1, 2 * other - 1).mean().item()


@pytest.mark.checkpoints
def test_alex_equals_the_lpips_package_on_the_real_weights(noisy_pair):
    pair = noisy_pair()
    assert LpipsAlex().score(Sample(*pair)) == pytest.approx(stock_alex_score(*pair), abs=1e-6)


@pytest.mark.usefixtures("random_weights")
class TestOnSavedWeights:
    def test_alex_equals_the_lpips_package(self, noisy_pair, monkeypatch):
        from torchvision import models

        with torch.device("meta"):
            backbone = models.alexnet()
        weights = torch.load(ALEXNET.path())
        backbone.load_state_dict(weights, strict=False, assign=True)
        monkeypatch.setattr(models, "alexnet", lambda pretrained: backbone)
        pair = noisy_pair()
        assert LpipsAlex().score(Sample(*pair)) == pytest.approx(stock_alex_score(*pair), abs=1e-6)

    def test_the_network_is_frozen_and_differentiable(self, noisy_pair):
        reference, other = noisy_pair(frames=1)
        model = load_lpips("vgg")
        model(reference, other.requires_grad_(), normalize=True).sum().backward()
        assert other.grad.abs().sum() > 0
        assert not model.training
        assert not any(weight.requires_grad for weight in model.parameters())

    def test_a_local_file_is_described_by_its_content(self, stand_ins):
        content = (Path(stand_ins["alexnet"]) / ALEXNET.filename).read_bytes()
        described = ALEXNET.describe()
        assert described.source == "local"
        assert described.revision == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize(("backbone", "checkpoint"), [("alex", ALEXNET), ("vgg", VGG)])
def test_missing_or_damaged_weights_are_refused(backbone, checkpoint, tmp_path, monkeypatch):
    release_models()
    monkeypatch.setenv(override_variable(checkpoint.name), str(tmp_path))
    filename = checkpoint.layouts[0][0]
    with pytest.raises(InputError, match=filename):
        load_lpips(backbone)
    (tmp_path / filename).write_bytes(b"not weights")
    with pytest.raises(InputError, match="damaged"):
        load_lpips(backbone)


def test_the_alexnet_address_is_torchvisions():
    from torchvision.models import AlexNet_Weights

    assert ALEXNET.location == AlexNet_Weights.IMAGENET1K_V1.url
