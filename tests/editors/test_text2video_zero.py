import pytest
import torch

from support.pipelines import assert_far, assert_near, stock_pipeline
from uvcg import Prompt
from uvcg.editors.diffusion.attention import transformer_blocks
from uvcg.editors.text2video_zero import Text2VideoZero
from uvcg.harness.models.vae import seeded_generator

ORDER = "make it a dog"


@pytest.fixture
def editor(models):
    return Text2VideoZero(model=models["pix2pix"], steps=2, image_guidance=1.5)


@pytest.mark.parametrize("image_guidance", [1.0, 1.5])
def test_the_discarded_slot_is_the_stock_pipelines(editor, frames, image_guidance):
    editor = editor.model_copy(update={"image_guidance": image_guidance})
    expected = stock_pipeline("StableDiffusionInstructPix2PixPipeline", editor.model)(
        [ORDER] * 3,
        frames,
        2,
        image_guidance_scale=image_guidance,
        generator=seeded_generator(4),
        output_type="latent",
    ).images
    chunk = editor.edit_chunk(editor.video_denoiser(), editor.analyse(frames, "", 4), ORDER, 4)
    assert_near(chunk[0], expected[0])
    assert_far(chunk[1], expected[1])


def test_attention_is_diffusers_cross_frame_processor(editor):
    module = pytest.importorskip(
        "diffusers.pipelines.deprecated.text_to_video_synthesis.pipeline_text_to_video_zero"
    )
    layer = next(iter(transformer_blocks(editor.video_denoiser().unet).values())).attn1
    groups = torch.randn(3, 4, 10, layer.query_dim, generator=seeded_generator(0))
    expected = module.CrossFrameAttnProcessor2_0(batch_size=3)(layer, groups.flatten(0, 1))
    assert_near(torch.cat([layer(group) for group in groups]), expected)


def test_a_later_frame_changes_only_its_own_output(editor, frames):
    changed = torch.cat([frames[:1], 1 - frames[1:2], frames[2:]])
    before, after = (
        editor.denoise(editor.analyse(clip, "", 0), prompt, 0)
        for clip, prompt in [
            (frames, Prompt(text=ORDER)),
            (changed, Prompt(text="ignored beside an instruction", instruction=ORDER)),
        ]
    )
    assert_near(after[[0, 2]], before[[0, 2]])
    assert_far(after[1], before[1])


def test_noise_differs_by_slot_and_repeats_by_chunk(editor, frames):
    editor = editor.model_copy(update={"chunk_size": 3})
    edited = editor.denoise(editor.analyse(frames[[0] * 5], "", 0), Prompt(text=ORDER), 0)
    assert len(edited) == 5
    assert torch.equal(edited[:2], edited[2:4])
    assert_far(edited[0], edited[1])
