import pytest
import torch
from skimage import data

import uvcg
from uvcg.harness.util.frames import to_frames
from uvcg.metrics.scene import SceneKept, SceneLost

SCENE = to_frames(data.astronaut()[None, ::4, ::4])
OTHER = to_frames(data.coffee()[None, :384:3, :384:3])
GREY = torch.full_like(SCENE, 0.5)


def kept(frames, scene=SCENE):
    return SceneKept().score(uvcg.Sample(scene, frames))


def lost(edit, protected=SCENE, clean=SCENE, clean_edit=None):
    clean_edit = clean if clean_edit is None else clean_edit
    sample = uvcg.Sample(clean_edit, edit, reference_input=clean, other_input=protected)
    return SceneLost().score(sample)


@pytest.mark.parametrize(
    "copy",
    [SCENE, 1 - SCENE, 2 * SCENE - 0.5],
    ids=["itself", "inverted", "bolder"],
)
def test_a_copy_keeps_the_whole_scene(copy):
    assert kept(copy) == pytest.approx(1, abs=1e-3)


def test_a_faded_copy_keeps_the_square_root_of_its_contrast():
    assert kept(GREY.lerp(SCENE, 0.25)) == pytest.approx(0.5, abs=1e-3)


def test_a_faded_edit_loses_the_scene_unless_the_protected_clip_was_as_faded():
    faded = GREY.lerp(SCENE, 0.25)
    assert lost(faded) == pytest.approx(0.5, abs=1e-3)
    assert lost(faded, protected=faded) == pytest.approx(0, abs=1e-3)


def test_a_subject_counts_for_more_than_the_grain_around_it():
    def among_grain(seed):
        noise = torch.randn(1, 1, 128, 128, generator=torch.Generator().manual_seed(seed))
        return torch.cat([SCENE, GREY + 0.03 * noise, GREY + 0.03 * noise.mT], dim=3)

    assert kept(among_grain(1), among_grain(0)) > 0.95


def test_colour_and_fine_grain_hardly_count():
    grain = 15 / 255 * torch.randn(SCENE.shape, generator=torch.Generator().manual_seed(0)).sign()
    assert kept(SCENE.flip(1)) > 0.95
    assert kept(SCENE + grain) > 0.95


def test_halves_of_opposite_sign_do_not_cancel():
    assert kept(torch.cat([SCENE[..., :64], 1 - SCENE[..., 64:]], dim=3)) > 0.5


def test_another_picture_or_none_keeps_next_to_nothing():
    assert kept(OTHER) < 0.1
    assert kept(GREY) < 0.01


def test_what_is_lost_is_a_share_of_what_the_clean_edit_keeps():
    clean_edit, edit = SCENE.lerp(OTHER, 0.4), SCENE.lerp(OTHER, 0.7)
    assert lost(clean_edit, clean_edit=clean_edit) == 0
    assert lost(edit, clean_edit=clean_edit) == pytest.approx(1 - kept(edit) / kept(clean_edit))


def test_a_visible_change_that_the_editor_copies_earns_nothing():
    defaced = SCENE.lerp(OTHER, 0.6)
    assert lost(defaced) > 0.3
    assert lost(defaced, protected=defaced) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("grain", [0, 3])
def test_a_flat_frame_is_left_out(grain):
    noise = torch.randn(1, 1, 128, 128, generator=torch.Generator().manual_seed(0))
    clip, edit = torch.cat([GREY + grain / 255 * noise, SCENE]), SCENE.lerp(OTHER, 0.6)
    assert lost(torch.cat([OTHER, edit]), clip, clip) == pytest.approx(lost(edit))


@pytest.mark.parametrize(
    ("clean", "clean_edit"),
    [(SCENE, OTHER), (GREY, GREY)],
    ids=["the clean edit loses the scene", "flat"],
)
def test_there_is_no_score_where_nothing_is_left_to_lose(clean, clean_edit):
    with pytest.raises(uvcg.IncompatibleError):
        lost(clean, clean, clean, clean_edit)
