from typing import get_args

import numpy as np
import pytest

from support.clips import pan
from support.protect import run_protector
from uvcg.protectors.pattern import Shape

GREY = np.full((1, 32, 32, 3), 128, np.uint8)


def change(shape, clip=GREY):
    return run_protector("pattern", clip, shape=shape)[0].astype(int) - clip


def test_the_shapes_differ_and_each_but_the_soft_one_uses_the_whole_budget():
    clip = 64 + pan(frames=1, height=40, width=37) // 2
    changes = [change(shape, clip) for shape in get_args(Shape) if shape != "edges-soft"]
    assert len({each.tobytes() for each in changes}) == len(changes)
    assert all(np.abs(each).max() == 15 and np.abs(each).mean() > 14 for each in changes)


@pytest.mark.parametrize("shape", get_args(Shape))
def test_a_single_pixel_can_be_patterned(shape):
    assert np.abs(change(shape, GREY[:, :1, :1])).max() <= 15


@pytest.mark.parametrize(("shape", "width"), [("woven", 1), ("woven-wide", 2)])
def test_woven_stripes_turn_in_alternate_blocks(shape, width):
    woven, bands = change(shape)[0, ..., 0], np.resize(np.repeat([15, -15], width), 16)
    assert (woven[:16, :16] == bands[:, None]).all()
    assert (woven[:16, 16:] == bands[None]).all()


def test_cancel_lowers_contrast_and_chroma():
    clip = pan(frames=1)
    before, after = clip.astype(int), clip + change("cancel", clip)
    assert after.mean(3).std() < before.mean(3).std()
    assert (after[..., 0] - after[..., 2]).std() < (before[..., 0] - before[..., 2]).std()


def test_soft_edges_are_opposed_in_proportion_to_their_contrast():
    clip = np.full((1, 16, 256, 3), 60, np.uint8)
    clip[:, :, 112:] += 20
    clip[:, :, 192:] += 10
    bold, faint = (change("edges-soft", clip)[0, 8, edge - 4, 0] for edge in (112, 192))
    assert faint > 0
    assert bold == pytest.approx(2 * faint, abs=1)


def test_edges_lessens_an_edge_and_leaves_a_flat_frame_alone():
    clip = GREY.copy()
    clip[:, :, 16:] = 200
    row = change("edges", clip)[0, 0, :, 0]
    assert (row[12], row[20]) == (15, -15)
    assert not change("edges").any()
