import pytest
import torch

from support.clips import pan
from support.encoders import save_random_backbone, save_tiny_clip, save_tiny_dino
from uvcg.harness.models.checkpoint import override_variable
from uvcg.harness.models.embeddings import DEFAULT_CLIP, DEFAULT_DINO
from uvcg.harness.models.lpips import ALEXNET, VGG
from uvcg.harness.models.resident import release_models
from uvcg.harness.util.frames import to_frames


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """A folder of random weights for each model that a metric loads by default."""
    folder = tmp_path_factory.mktemp("stand-ins")
    return {
        ALEXNET.name: save_random_backbone(folder / "alex", "alex"),
        VGG.name: save_random_backbone(folder / "vgg", "vgg"),
        DEFAULT_CLIP: save_tiny_clip(folder / "clip"),
        DEFAULT_DINO: save_tiny_dino(folder / "dino"),
    }


@pytest.fixture(scope="class")
def random_weights(stand_ins):
    """Point the default models at the stand-ins, and let no other test inherit them."""
    release_models()
    with pytest.MonkeyPatch.context() as patch:
        for name, folder in stand_ins.items():
            patch.setenv(override_variable(name), folder)
        yield
    release_models()


@pytest.fixture
def noisy_pair():
    """A clip, and an 8-bit copy with noise that grows from frame to frame."""

    def make(frames=3, height=40, width=48, strength=0.1):
        clean = to_frames(pan(frames=frames, height=height, width=width))
        noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
        growth = torch.arange(1, frames + 1).view(-1, 1, 1, 1) / frames
        return clean, ((clean + strength * growth * noise).clamp(0, 1) * 255).round() / 255

    return make
