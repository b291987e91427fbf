import pytest
import torch

from support.vae import build_tiny_vae, build_tiny_wan_vae
from uvcg import IncompatibleError, InputError, Sample
from uvcg.harness.models.resident import release_models
from uvcg.harness.models.vae import Autoencoder, load_autoencoder, load_vae
from uvcg.metrics import latent
from uvcg.metrics.latent import ContentErased, LatentPull, LatentShift


@pytest.fixture
def fresh_vae(tiny_vae, tmp_path):
    """The tiny VAE under a name for which no latents are remembered."""
    (tmp_path / "fresh").symlink_to(tiny_vae)
    return str(tmp_path / "fresh")


@pytest.fixture
def encoded(monkeypatch):
    """Each frame that really went through an encoder."""
    seen, encode = [], Autoencoder.encode

    def spy(autoencoder, frames):
        seen.extend(frames)
        return encode(autoencoder, frames)

    monkeypatch.setattr(Autoencoder, "encode", spy)
    return seen


def test_shift_and_pull_follow_their_definitions(noisy_pair, tiny_vae):
    reference, other = noisy_pair()
    sample = Sample(reference, other, reference.flip(-1), victim=tiny_vae)
    before, after, target = (
        build_tiny_vae().encode(2 * clip - 1).latent_dist.mean.flatten(1)
        for clip in (reference, other, sample.target)
    )
    shift = (after - before).norm(dim=1) / before.norm(dim=1)
    pull = 1 - ((after - target).norm(dim=1) / (before - target).norm(dim=1)) ** 2
    assert LatentShift().score(sample) == pytest.approx(shift.mean().item(), abs=1e-5)
    assert LatentPull().score(sample) == pytest.approx(pull.mean().item(), abs=1e-5)


@pytest.fixture(scope="module")
def video_vae(tmp_path_factory):
    build_tiny_wan_vae().save_pretrained(folder := tmp_path_factory.mktemp("wan"))
    return str(folder)


def erased_by_definition(victim, reference, other):
    deviation = torch.tensor(load_vae(victim).config.get("latents_std") or 1).view(-1, 1, 1)
    b, a = (load_autoencoder(victim).encode(clip) / deviation for clip in (reference, other))
    b, a = ((z - z.mean((2, 3), keepdim=True)).flatten(1) for z in (b, a))
    return 1 - (a * b).sum(1).abs() / (b * b).sum(1)


@pytest.mark.parametrize(("victim", "latent_frames"), [("tiny_vae", 7), ("video_vae", 3)])
def test_content_erased_follows_its_definition_in_any_parts(
    noisy_pair, victim, latent_frames, request
):
    victim = request.getfixturevalue(victim)
    reference, other = noisy_pair(frames=7, height=16, width=24, strength=0.5)
    shares = erased_by_definition(victim, reference, other)
    pairs = zip(reference.split(3), other.split(3), strict=True)
    erased = ContentErased().score_parts(Sample(*pair, victim=victim) for pair in pairs)
    assert len(shares) == latent_frames
    assert erased == pytest.approx(shares.mean().item(), abs=1e-5)


@pytest.mark.parametrize(
    ("gain", "offset", "erased"), [(1, 0, 0), (1, 0.3, 0), (0.25, 0, 0.75), (0, 0.5, 1), (-1, 1, 0)]
)
def test_only_lost_content_counts_as_erased(fresh_vae, monkeypatch, gain, offset, erased):
    monkeypatch.setattr(Autoencoder, "encode", lambda _, frames: frames)
    clip = torch.rand(2, 3, 8, 8)
    sample = Sample(clip, gain * clip + offset, victim=fresh_vae)
    assert ContentErased().score(sample) == pytest.approx(erased, abs=1e-5)


@pytest.mark.parametrize(("victim", "first_kept"), [("tiny_vae", 8), ("video_vae", 2)])
def test_flat_frames_are_left_out(noisy_pair, victim, first_kept, request):
    victim = request.getfixturevalue(victim)
    reference, other = noisy_pair(frames=10, height=16, width=24, strength=0.5)
    reference[:8] = torch.tensor([0.1, 0.5, 0.9]).view(3, 1, 1)
    expected = erased_by_definition(victim, reference, other)[first_kept:].mean().item()
    erased = ContentErased().score(Sample(reference, other, victim=victim))
    assert erased == pytest.approx(expected, abs=1e-5)
    with pytest.raises(IncompatibleError, match="no content"):
        ContentErased().score(Sample(reference[:8], other[:8], victim=victim))


def test_frames_of_a_single_latent_have_no_content(noisy_pair, tiny_vae):
    with pytest.raises(IncompatibleError, match="no content"):
        ContentErased().score(Sample(*noisy_pair(height=8, width=8), victim=tiny_vae))


def test_no_effect_is_zero_and_arrival_is_one(noisy_pair, tiny_vae):
    clip, target = noisy_pair()
    assert LatentShift().score(Sample(clip, clip, victim=tiny_vae)) == 0
    assert LatentPull().score(Sample(clip, clip, target, victim=tiny_vae)) == 0
    assert LatentPull().score(Sample(clip, target, target, victim=tiny_vae)) == 1


def test_a_clip_that_is_its_own_target_is_refused(noisy_pair, tiny_vae):
    clip, other = noisy_pair()
    with pytest.raises(InputError, match="another target"):
        LatentPull().score(Sample(clip, other, clip, victim=tiny_vae))


def test_each_frame_is_encoded_once(noisy_pair, fresh_vae, encoded):
    reference, other = noisy_pair(frames=3)
    cycled_target = (1 - reference[:1]).repeat(3, 1, 1, 1)
    for metric in (LatentShift(), LatentPull(), LatentPull()):
        metric.score(Sample(reference.clone(), other.clone(), cycled_target, victim=fresh_vae))
    assert len(encoded) == 3 + 3 + 1


def test_equal_bytes_in_another_shape_are_encoded_afresh(fresh_vae, encoded):
    wide = torch.rand(1, 3, 16, 32)
    for clip in (wide, wide.view(1, 3, 32, 16)):
        LatentShift().score(Sample(clip, clip, victim=fresh_vae))
    assert len(encoded) == 2


def test_other_weights_are_not_answered_from_memory(noisy_pair, tiny_vae, tmp_path):
    pair, scores = noisy_pair(), []
    for seed in (1, 2):
        build_tiny_vae(seed).save_pretrained(tmp_path)
        release_models()
        scores.append(LatentShift().score(Sample(*pair, victim=str(tmp_path))))
    scores.append(LatentShift().score(Sample(*pair, victim=tiny_vae)))
    assert len(set(scores)) == 3


def test_the_memo_is_bounded(noisy_pair, fresh_vae, encoded, monkeypatch):
    monkeypatch.setattr(latent, "_MEMO_BYTES", 1000)
    sample = Sample(*noisy_pair(frames=3), victim=fresh_vae)
    assert LatentShift().score(sample) == LatentShift().score(sample)
    assert len(encoded) == 12
