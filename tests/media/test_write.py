from importlib.resources import files

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.signal import correlate

from uvcg.harness.media.clip import open_clip, read_clip
from uvcg.harness.media.write import open_writer, write_clip

SIDES = st.integers(1, 19)


def rewrite(source, name, frames=None):
    output = source.with_name(name)
    write_clip(output, read_clip(source, frames), like=open_clip(source))
    return output


def times(path):
    """Each frame's time, then the end of the last, from the first frame."""
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0))
    end = frames[-1].time + frames[-1].duration * frames[-1].time_base
    return np.array([*(frame.time for frame in frames), end]) - frames[0].time


def sound_lead(path):
    """Seconds from the first decoded sample to the first frame."""
    with av.open(str(path)) as video, av.open(str(path)) as sound:
        return next(video.decode(video=0)).time - next(sound.decode(audio=0)).time


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(arrays(np.uint8, st.tuples(st.integers(1, 3), SIDES, SIDES, st.just(3))))
def test_lossless_outputs_are_exact(tmp_path_factory, clip):
    folder = tmp_path_factory.mktemp("lossless")
    for name, written in (("a.mkv", clip), ("a/", clip[:, ::-1]), ("a.png", clip[:1])):
        write_clip(f"{folder}/{name}", written)
        assert np.array_equal(read_clip(folder / name), written)


@pytest.mark.parametrize("shape", [(1, 1), (9, 1), (1, 9), (9, 2), (2, 9), (3, 3), (400, 1)])
def test_the_thinnest_frames_are_stored_exactly(shape, tmp_path):
    clip = np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8)
    write_clip(tmp_path / "a.mkv", clip)
    assert np.array_equal(read_clip(tmp_path / "a.mkv"), clip)


def test_ffmpeg_reads_the_same_pixels_from_matroska(studio, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (3, 33, 47, 3), np.uint8)
    write_clip(tmp_path / "a.mkv", noise)
    assert np.array_equal(studio.frames(tmp_path / "a.mkv", 33, 47), noise)


@pytest.mark.parametrize("name", ["a.mp4", "a.MOV"])
def test_h264_is_tagged_and_starts_fast(studio, tmp_path, pixels, error, name):
    write_clip(path := tmp_path / name, pixels)
    with av.open(str(path)) as file:
        track = file.streams.video[0]
        assert (track.name, track.profile, track.pix_fmt) == ("h264", "High", "yuv420p")
        assert track.colorspace == track.color_primaries == track.color_trc == 1
        assert (track.color_range, track.average_rate) == (1, 24)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert error(studio.frames(path, 48, 64), pixels) < 5


def test_colours_come_back_without_bias(studio, tmp_path):
    # Large enough for the encoder's own errors to average out. swscale's defaults lose a level.
    footage = read_clip(str(files("uvcg.suites.footage") / "cockatoo.mp4"), frames=2)
    write_clip(path := tmp_path / "a.mp4", footage)
    for decoded in (read_clip(path), studio.frames(path, 512, 512)):
        assert np.abs((decoded.astype(int) - footage).mean((0, 1, 2))).max() < 0.2


def test_saturated_colours_survive(studio, tmp_path):
    colours = np.array(
        [(200, 40, 40), (40, 200, 40), (40, 40, 200), (0,) * 3, (255,) * 3], np.uint8
    )
    write_clip(tmp_path / "a.mp4", np.tile(colours[:, None, None], (1, 16, 16, 1)))
    decoded = studio.frames(tmp_path / "a.mp4", 16, 16)[:, 8, 8]
    assert np.abs(decoded.astype(int) - colours).max() <= 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mov"])
@pytest.mark.parametrize(("height", "width"), [(47, 63), (48, 63), (47, 64)])
def test_odd_sizes_gain_a_repeated_edge_in_420(studio, pixels, error, name, height, width):
    path, odd = studio.folder / name, pixels[:, :height, :width]
    write_clip(path, odd)
    padded = np.pad(odd, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), "edge")
    assert error(read_clip(path), padded) < 5


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ("select='lt(n,12)+not(mod(n,3))'", "-fps_mode vfr -bf 0"),
        ("settb=1001/30000,setpts=N", "-r 30000/1001"),
        ("settb=1/240,setpts=N", "-r 240"),
        ("null", "-output_ts_offset 5"),
        ("null", "-frames:v 1"),
    ],
)
def test_timing_is_kept(studio, name, filters, options):
    source = studio.encode("source.mp4", filters, options)
    tolerance = 1.5e-3 if name.endswith("mkv") else 1e-6
    assert times(rewrite(source, name)) == pytest.approx(times(source), abs=tolerance)


@pytest.mark.parametrize(
    ("source", "options", "output", "codec"),
    [
        ("a.mp4", "-c:a aac", "b.mp4", "aac"),
        ("a.mp4", "-c:a aac", "b.mkv", "aac"),
        ("a.mp4", "-c:a libmp3lame", "b.mp4", "mp3"),
        ("a.ts", "-c:a aac", "b.mp4", "aac"),
        ("a.mov", "-c:a pcm_s16le", "b.mov", "pcm_s16le"),
        ("a.mov", "-c:a pcm_s16le", "b.mkv", "pcm_s16le"),
        ("a.mov", "-c:a pcm_s16le -ar 8000 -ac 2", "b.mp4", "aac"),
        ("a.mkv", "-c:a libmp3lame -ar 8000", "b.mp4", "aac"),
        ("a.mkv", "-c:a libvorbis", "b.mp4", "aac"),
        ("a.mkv", "-c:a libopus", "b.mp4", "opus"),
        ("a.mkv", "-c:a libopus", "b.mov", "aac"),
        ("a.mkv", "-c:a flac", "b.mp4", "flac"),
    ],
)
def test_sound_is_kept_in_step(studio, source, options, output, codec):
    source = studio.with_tone(source, options)
    output = rewrite(source, output)
    with av.open(str(output)) as file:
        assert file.streams.audio[0].codec_context.codec.canonical_name == codec
    before, after = studio.samples(source), studio.samples(output)
    match = correlate(after, before) / np.linalg.norm(before) / np.linalg.norm(after)
    lag = (match.argmax() - len(before) + 1) / 48_000
    assert match.max() > 0.98
    assert lag == pytest.approx(sound_lead(output) - sound_lead(source), abs=0.002)


@pytest.mark.parametrize("offset", [-0.3, 0.3])
def test_sound_that_starts_apart_stays_apart(studio, offset):
    source = studio.with_tone("a.mkv", "-c:a flac", before=f"-itsoffset {offset}")
    output = rewrite(source, "b.mp4")
    assert sound_lead(output) == pytest.approx(-offset, abs=0.025)
    assert np.array_equal(studio.samples(output), studio.samples(source))


def test_transcoded_sound_keeps_its_end(studio):
    source = studio.with_tone("a.mkv", "-c:a wmav2")
    assert len(studio.samples(rewrite(source, "b.mp4"))) >= len(studio.samples(source))


def test_sound_is_cut_with_the_frames(studio):
    output = rewrite(studio.with_tone("a.mp4"), "b.mp4", frames=6)
    assert len(studio.samples(output)) == pytest.approx(12_000, abs=1024)


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv"])
def test_sound_trimmed_by_an_edit_list_stays_trimmed(studio, name):
    trimmed = studio.remux(studio.with_tone("whole.mp4"), "a.mp4", "-ss 0.5")
    assert len(studio.samples(rewrite(trimmed, name))) == pytest.approx(24_000, abs=4800)


def test_every_sound_track_is_kept(studio):
    source = studio.with_tone("a.mp4", "-map 0:v -map 1:a -map 1:a -c:a:0 aac -c:a:1 ac3")
    with av.open(str(rewrite(source, "b.mp4"))) as file:
        assert [track.name for track in file.streams.audio] == ["aac", "ac3"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("b.mp4", ["deu", "eng"]), ("b.mkv", ["deu", "eng"]), ("b.mov", ["ger", "eng"])],
)
def test_languages_are_kept(studio, name, expected):
    tracks = "-map 0:v -map 1:a -map 1:a -c:a:0 aac -c:a:1 libvorbis"
    tags = "-metadata:s:a:0 language=deu -metadata:s:a:1 language=eng"
    with av.open(str(rewrite(studio.with_tone("a.mkv", f"{tracks} {tags}"), name))) as file:
        assert [track.language for track in file.streams.audio] == expected


@pytest.mark.parametrize(("size", "matrix"), [("1280x720", "bt709"), ("320x240", "bt601")])
def test_untagged_video_is_read_as_players_guess_and_stays_untagged(studio, error, size, matrix):
    tags = "setparams=colorspace=unknown:range=unknown:color_primaries=unknown:color_trc=unknown"
    green = "format=rgb24,lutrgb=r=30:g=190:b=30"
    filters = f"{green},scale={size}:out_color_matrix={matrix},format=yuv420p,{tags}"
    source = studio.encode("a.mp4", filters, "-c:v libx264 -preset ultrafast -qp 4 -frames:v 1")
    width, height = map(int, size.split("x"))

    def shown(path, guess):
        return studio.frames(path, height, width, "-vf", f"scale=in_color_matrix={guess}")

    assert error(read_clip(source), shown(source, matrix)) < 0.5
    output = rewrite(source, "b.mp4")
    with av.open(str(output)) as file:
        assert file.streams.video[0].colorspace == 2
    for guess in ("bt709", "bt601"):
        assert error(shown(output, guess), shown(source, guess)) < 1.5
    # A small cut of HD would be guessed differently, so it needs its tags.
    write_clip(cut := studio.folder / "c.mp4", read_clip(source, size=32), like=open_clip(source))
    assert error(read_clip(cut), read_clip(source, size=32)) < 1.5
    assert (open_clip(cut).assumed_matrix is None) == (matrix == "bt709")


@pytest.mark.parametrize("name", ["b.mp4", "b.mov", "b.mkv"])
def test_output_is_upright_and_carries_only_its_credits(studio, name):
    tags = (
        "-metadata location=+48.85+002.35/ -metadata title=secret -metadata:s handler_name=secret"
        " -metadata artist=Zoë -metadata copyright=©"
    )
    source = studio.remux(studio.with_tone("stored.mp4"), "a.mov", "-display_rotation 90", tags)
    output = rewrite(source, name)
    assert open_clip(output).credits == {"artist": "Zoë", "copyright": "©"}
    for private in (b"secret", b"+48.85"):
        assert private in source.read_bytes()
        assert private not in output.read_bytes()
    with av.open(str(output)) as file:
        frame = next(file.decode(video=0))
        assert (frame.width, frame.height, frame.rotation) == (48, 64, 0)


@pytest.mark.parametrize(("name", "count"), [("b.mp4", 24), ("b.jpg", 1)])
def test_a_lossy_output_gives_up_quality_to_fit_a_size(studio, pixels, name, count):
    like, large = open_clip(studio.encode("a.mp4")), np.tile(pixels[:count], (1, 4, 4, 1))
    grainy = large // 2 + np.random.default_rng(0).integers(0, 30, large.shape, np.uint8)
    write_clip(path := studio.folder / name, grainy, like)
    half = path.stat().st_size // 2
    with open_writer(path, like, overwrite=True, most_bytes=half) as writer:
        for frame in grainy:
            writer.write(frame)
    assert 0.4 * half < path.stat().st_size <= half
