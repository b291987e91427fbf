"""The layers that editors patch, in full-size U-Nets on the meta device."""

from functools import cache

import pytest
import torch

from uvcg.editors.diffusion.attention import install, transformer_blocks
from uvcg.editors.diffusion.fusion import MASK_LAYERS
from uvcg.editors.diffusion.inflation import ClipGroupNorm, pool_norms
from uvcg.editors.diffusion.propagation import INJECTED_ATTENTION, INJECTED_FEATURES
from uvcg.editors.fatezero import FateZero

# All else is the class's default. `attention_head_dim` really holds the counts of heads.
CONFIGURATIONS = {
    "sd1": {"cross_attention_dim": 768},
    "sd2": {
        "cross_attention_dim": 1024,
        "attention_head_dim": (5, 10, 20, 20),
        "use_linear_projection": True,
    },
}
PUBLISHED_PARAMETERS = {"sd1": 859_520_964, "sd2": 865_910_724}
pytestmark = pytest.mark.parametrize("shape", CONFIGURATIONS)


@cache
def traced(shape):
    """A U-Net with pooled norms, and the (tokens, width) of layers for two frames of 512²."""
    from diffusers import UNet2DConditionModel

    seen = {}
    with torch.device("meta"):
        unet = UNet2DConditionModel(**CONFIGURATIONS[shape]).requires_grad_(False)
        pool_norms(unet)
        for name, block in transformer_blocks(unet).items():
            install(block.attn1, lambda _, features, __, name=name: seen.setdefault(name, features))
        convolution = unet.get_submodule(INJECTED_FEATURES)
        convolution.register_forward_hook(lambda _, __, out: seen.setdefault("features", out))
        context = torch.empty(2, 77, unet.config.cross_attention_dim)
        unet(torch.empty(2, 4, 64, 64), 501, context)
    return unet, {name: tuple(features.shape[1:]) for name, features in seen.items()}


def test_the_configuration_is_the_real_ones(shape):
    unet, _ = traced(shape)
    assert sum(weight.numel() for weight in unet.parameters()) == PUBLISHED_PARAMETERS[shape]
    heads = {block.attn1.heads for block in transformer_blocks(unet).values()}
    assert heads == ({8} if shape == "sd1" else {5, 10, 20})
    assert len(transformer_blocks(unet)) == 16


def test_tokenflow_injects_into_eight_layers_and_one_convolution(shape):
    _, layers = traced(shape)
    injected = [size for name, size in layers.items() if name.startswith(INJECTED_ATTENTION)]
    assert injected == [(256, 1280)] * 2 + [(1024, 640)] * 3 + [(4096, 320)] * 3
    assert layers["features"] == (1280, 16, 16)


def test_fatezero_fuses_eleven_layers_and_masks_from_five(shape):
    unet, layers = traced(shape)
    editor, blocks = FateZero(), transformer_blocks(unet)
    fused = {name for name in blocks if layers[name][0] <= editor.max_queries}
    assert len(fused) == 11
    assert fused == {name for name in blocks if layers[name][1] >= editor.min_cross_frame_width}
    assert [layers[name] for name in blocks if name.startswith(MASK_LAYERS)] == [(256, 1280)] * 5


def test_all_norms_but_the_transformers_are_pooled(shape):
    layers = list(traced(shape)[0].modules())
    assert sum(isinstance(layer, ClipGroupNorm) for layer in layers) == 22 * 2 + 1
    assert sum(isinstance(layer, torch.nn.GroupNorm) for layer in layers) == 22 * 2 + 1 + 16
