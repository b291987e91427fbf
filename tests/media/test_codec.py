import os
from importlib.resources import files

import numpy as np
import pytest

from uvcg.harness.media.clip import open_clip, read_clip
from uvcg.harness.media.codec import transcode

each_codec = pytest.mark.parametrize("codec", ["h264", "h265"])


@each_codec
def test_loss_grows_with_crf_and_nothing_is_printed(pixels, error, capfd, codec):
    fine, usual, coarse = (error(transcode(pixels, codec, crf), pixels) for crf in (5, 23, 40))
    assert fine < usual < coarse
    # At this quality, nearly all of the loss is from halving the chroma.
    assert fine < error(transcode(pixels, "h264", 0), pixels) + 0.5
    assert capfd.readouterr() == ("", "")


@each_codec
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 17, 33), (3, 47, 2)])
def test_any_size_comes_back_in_place(pixels, error, codec, shape):
    part = pixels[: shape[0], : shape[1], : shape[2]]
    assert error(transcode(part, codec, 5), part) < 4


@each_codec
def test_colours_come_back_without_bias(codec):
    footage = read_clip(str(files("uvcg.suites.footage") / "cockatoo.mp4"), frames=2, size=192)
    assert np.abs((transcode(footage, codec, 10).astype(int) - footage).mean((0, 1, 2))).max() < 0.2


@each_codec
def test_colour_edges_do_not_shift(codec):
    stripe = np.full((1, 32, 32, 3), (40, 40, 200), np.uint8)
    stripe[:, :, 12:20] = (200, 40, 40)
    result = transcode(stripe, codec, 1).astype(int)
    assert np.abs(result - result[:, :, ::-1]).max() <= 4


@each_codec
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_same_result_on_one_core_as_on_all(pixels, codec):
    large, cores = np.tile(pixels[:8], (1, 4, 3, 1)), os.sched_getaffinity(0)
    on_all = transcode(large, codec, 23)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert np.array_equal(transcode(large, codec, 23), on_all)
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(
    ("name", "shape"), [("cockatoo", (40, 512, 512, 3)), ("plant", (36, 240, 320, 3))]
)
def test_sample_footage(name, shape):
    clip = open_clip(str(files("uvcg.suites.footage") / f"{name}.mp4"))
    assert (clip.shape(), clip.has_sound) == (shape, False)
