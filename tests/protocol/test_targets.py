from itertools import permutations

import numpy as np
import pytest

from uvcg.harness.media.clip import read_clip
from uvcg.harness.suite.footage import choose_target
from uvcg.harness.util.errors import InputError


def plain(**levels):
    return {name: np.full((2, 64, 64, 3), level, np.uint8) for name, level in levels.items()}


def paint_subject(pixels):
    pixels[:, 20:44, 20:44] = 255, 0, 0


def test_the_nearest_of_the_same_category_beats_a_nearer_stranger():
    previews = plain(bear=100, bus=101, cow=250, goat=150)
    assert choose_target("bear", previews, "same-category", ["bear", "cow", "goat"]) == "goat"


@pytest.mark.parametrize("peers", [[], ["clip"]])
def test_a_clip_without_peers_takes_the_nearest_of_all(peers):
    previews = plain(clip=100, far=250, near=110)
    assert choose_target("clip", previews, "same-category", peers) == "near"


def test_simple_prefers_a_subject_on_a_plain_ground():
    blocks = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), dtype=np.uint8)
    previews = plain(clip=0, blank=50, subject=60)
    previews["cluttered"] = blocks.repeat(8, axis=1).repeat(8, axis=2)
    paint_subject(previews["cluttered"])
    paint_subject(previews["subject"])
    assert choose_target("clip", previews, "simple") == "subject"


@pytest.mark.parametrize("strategy", ["same-category", "simple"])
def test_never_the_clip_itself_even_under_another_name(strategy):
    twins = plain(clip=100, twin=100)
    for pixels in twins.values():
        paint_subject(pixels)
    assert choose_target("clip", twins | plain(other=0), strategy) == "other"
    with pytest.raises(InputError, match="no other clip"):
        choose_target("clip", twins, strategy)


@pytest.mark.parametrize("strategy", ["same-category", "simple"])
def test_ties_do_not_depend_on_the_order(strategy):
    orders = permutations(plain(clip=100, a=90, b=110, c=90).items())
    assert {choose_target("clip", dict(order), strategy) for order in orders} == {"a"}


def test_on_davis_simple_means_open_water_and_not_graffiti(test_data):
    folders = (test_data / "DAVIS/JPEGImages/480p").iterdir()
    previews = {folder.name: read_clip(folder, 4, 64) for folder in folders}
    assert choose_target("clip", previews | plain(clip=0), "simple") == "kite-surf"
