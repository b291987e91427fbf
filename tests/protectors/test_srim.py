import pytest

from support.clips import pan
from support.protect import run_protector
from uvcg import Sample
from uvcg.editors.countermeasures.geometry import Resize
from uvcg.harness.util.frames import to_frames
from uvcg.metrics.latent import LatentShift
from uvcg.protectors.srim import SRIM

CLIP = pan(frames=1, height=48, width=48)


@pytest.mark.parametrize(
    ("smallest", "anchors"), [(1.0, [1]), (0.75, [1, 0.75]), (0.64, [1, 0.8, 0.64])]
)
def test_anchors_span_the_range_at_most_1_4_apart(smallest, anchors):
    assert SRIM(smallest_scale=smallest).anchors() == pytest.approx(anchors)


def test_it_outlasts_a_resize_better_than_at_one_scale(tiny_vae):
    resize = Resize(scale=2 / 3)

    def shift_after_resize(smallest_scale):
        protected, _ = run_protector(
            "srim", CLIP, model=tiny_vae, steps=16, smallest_scale=smallest_scale
        )
        clips = (resize.apply(to_frames(each), 0) for each in (CLIP, protected))
        return LatentShift().score(Sample(*clips, victim=tiny_vae))

    assert shift_after_resize(0.6) > 1.2 * shift_after_resize(1.0)


def test_most_steps_go_to_the_weakest_scale(tiny_vae, monkeypatch):
    sides = []

    def weak_when_small(self, frames, view, clean):
        sides.append(side := view[0][0])
        return frames.new_tensor(float(side == 48)), frames

    monkeypatch.setattr(SRIM, "_shift", weak_when_small)
    run_protector("srim", CLIP, model=tiny_vae, steps=12, smallest_scale=0.72)
    assert sides == [48] + 11 * [32]
