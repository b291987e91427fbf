import pytest
import torch

from support.pipelines import assert_far, assert_near, stock_pipeline
from uvcg import InputError, Prompt
from uvcg.editors.diffusion.alignment import Tokens, refine, replace
from uvcg.editors.diffusion.fusion import Fusion
from uvcg.editors.fatezero import FateZero
from uvcg.harness.models.denoiser import Denoiser
from uvcg.harness.registry import create

DOG = Prompt(text="a dog")


@pytest.fixture
def tokens(models):
    return lambda text: Tokens(text, FateZero(model=models["sd1"]).denoiser.tokenizer)


def editing(model, frames, **settings):
    """Invert once, and give a function that edits with further settings."""
    settings = {"model": model, "steps": 2, "min_cross_frame_width": 16, **settings}
    trajectory = FateZero(**settings).analyse(frames, "a cat", 0)
    return trajectory, lambda **more: FateZero(**settings | more).denoise(trajectory, DOG, 0)


def test_one_frame_without_fusion_is_the_stock_pipeline(model, frames):
    trajectory, edit = editing(model, frames[:1], temporal_bias=False)
    expected = stock_pipeline("StableDiffusionPipeline", model)(
        DOG.text, num_inference_steps=2, latents=trajectory.latents[501], output_type="latent"
    )
    assert_near(edit(cross_fusion=0, self_fusion=0), expected.images)


def test_the_mask_runs_from_all_source_to_all_edit(models, frames):
    _, edit = editing(models["sd2"], frames[:2])
    fused, free = edit(), edit(self_fusion=0)
    assert_far(fused, free)
    assert_near(edit(blend_source=["cat"], blend_threshold=2), fused)
    assert_near(edit(blend_source=["cat"], blend_threshold=-1), free)


def test_fusion_leaves_the_unconditional_prediction_alone(models, frames, monkeypatch):
    trajectory, edit = editing(models["sd1"], frames, steps=1)
    arguments = trajectory.latents[1], 1, trajectory.video.embed("")
    unfused = trajectory.video.predict(*arguments)
    guided = []
    monkeypatch.setattr(
        "uvcg.editors.fatezero.guide", lambda *branches: guided.append(branches) or branches[0]
    )
    edit(cross_fusion=1, self_fusion=1, emphasis={"dog": 10})
    edit(cross_fusion=1, self_fusion=1)
    assert all(torch.equal(away, unfused) for away, _, _ in guided)
    assert_far(guided[0][1], guided[1][1])


def test_each_step_repeats_the_inversion_step_that_it_mirrors(models, frames, monkeypatch):
    calls, predict = [], Denoiser.predict

    def record(self, latents, timestep, context):
        calls.append((timestep, predict(self, latents, timestep, context)))
        return calls[-1][1]

    monkeypatch.setattr(Denoiser, "predict", record)
    _, edit = editing(models["sd1"], frames)
    edit(self_fusion=1)
    for (timestep, inverted), (repeated_at, repeated) in zip(
        calls[1::-1], calls[2::3], strict=True
    ):
        assert repeated_at == timestep
        assert_near(repeated, inverted)


def test_latent_blending_acts_outside_the_mask_in_the_middle_steps(models, frames, monkeypatch):
    regions, edited_region = [], Fusion.edited_region
    monkeypatch.setattr(
        Fusion, "edited_region", lambda self: regions.append(edited_region(self)) or regions[-1]
    )
    _, edit = editing(
        models["sd1"], frames[:1], steps=3, blend_source=["cat"], blend_attention=False
    )
    blend = {"blend_target": ["dog"], "blend_latents": True}
    plain = edit()
    assert_near(edit(**blend, blend_threshold=-1), plain)
    assert_far(edit(**blend, blend_threshold=2), plain)
    assert [region.float().mean() for region in regions] == [1, 0]


@pytest.mark.parametrize("align", [refine, replace])
@pytest.mark.parametrize("text", ["", "a black cat", "longer than the context " * 9])
def test_identical_prompts_align_as_the_identity(align, text, tokens):
    alignment = align(tokens(text), tokens(text))
    assert torch.equal(alignment.borrowed, torch.eye(77))
    assert not alignment.kept.any()


def test_refining_keeps_new_tokens_own_attention(tokens):
    alignment = refine(tokens("a c"), tokens("a b c"))
    assert alignment.kept.nonzero().flatten().tolist() == [2]
    assert alignment.borrowed.argmax(dim=0)[[0, 1, 3, 4, 5]].tolist() == [0, 1, 2, 3, 5]


def test_replacing_spreads_a_word_over_its_successors_tokens(tokens):
    borrowed = replace(tokens("a cat"), tokens("a ox")).borrowed
    assert torch.equal(borrowed[2:5, 2:4], torch.full((3, 2), 0.5))
    assert torch.equal(replace(tokens("a cat"), tokens("a dog")).borrowed, torch.eye(77))
    assert replace(tokens("a cat"), tokens("a big cat")).kept.sum() == 3


def test_words_are_found_whatever_their_case_and_punctuation(tokens):
    assert tokens("a Cat, big").select(["cat"]).nonzero().flatten().tolist() == [2, 3, 4, 5]
    with pytest.raises(ValueError, match="'dog' is not one of the words"):
        tokens("a cat").select(["dog"])


@pytest.mark.parametrize("settings", [{"blend_latents": True}, {"blend_target": ["dog"]}])
def test_blending_without_its_words_is_refused(settings):
    with pytest.raises(InputError, match="blend_source"):
        create("editor", "fatezero", settings)
