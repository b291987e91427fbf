import os
import struct
import subprocess
import sys
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from uvcg.harness.media import source
from uvcg.harness.media.clip import open_clip, read_clip

TO_WIDE_GAMUT = "format=gbrp,setparams=color_primaries=bt709:color_trc=bt709,zscale=r=tv:npl=203"


@pytest.mark.parametrize("layout", ["yuv444p", "yuv444p10le"])
@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize("matrix", ["bt709", "smpte170m"])
def test_matrix_range_and_depth_are_honoured(studio, pixels, error, matrix, levels, layout):
    filters = f"format=gbrp,zscale=m={matrix}:r={levels},format={layout}"
    assert error(read_clip(studio.encode("a.mp4", filters, "-c:v libx264 -qp 0")), pixels) < 0.5


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_keeps_midtones_and_rolls_highlights_off(studio, pixels, error, transfer):
    filters = f"{TO_WIDE_GAMUT}:p=bt2020:t={transfer}:m=bt2020nc:agamma=0,format=yuv444p10le"
    path = studio.encode("a.mp4", filters, "-c:v libx264 -qp 0")
    read, midtones = read_clip(path), pixels.max(-1) < 180
    assert open_clip(path).is_hdr
    assert error(read[midtones], pixels[midtones]) < 2
    assert 220 < read.max() < 245


def test_hdr_highlights_stay_distinct_up_to_the_peak(studio):
    ramp = "format=yuv444p10le,geq=lum=64+10*X:cb=512:cr=512"
    tags = "setparams=color_trc=smpte2084:color_primaries=bt2020:colorspace=bt2020nc:range=tv"
    row = read_clip(studio.encode("a.mp4", f"{ramp},{tags}", "-c:v libx264 -qp 0"))[0, 0, :, 1]
    # Column 51 is 203 nits, which is white, and column 63 is about 740.
    assert (np.diff(row[10:].astype(int)) > 0).all()
    assert row[0] == 0
    assert 250 <= row[-1] < 255


@pytest.mark.parametrize("primaries", ["bt2020", "smpte432"])
def test_wide_gamut_sdr_becomes_bt709(studio, pixels, error, primaries):
    filters = f"{TO_WIDE_GAMUT}:p={primaries}:t=bt709:m=bt709,format=yuv444p10le"
    path = studio.encode("a.mp4", filters, "-c:v libx264 -qp 0")
    assert not open_clip(path).is_hdr
    assert error(read_clip(path), pixels) < 1.5


@pytest.mark.parametrize("mirror", ["", "-display_hflip"])
@pytest.mark.parametrize("angle", [0, 90, 180, 270])
def test_all_eight_orientations_match_ffmpeg(studio, angle, mirror):
    stored = studio.encode("stored.mov", "null", "-c:v png -frames:v 2")
    path = studio.remux(stored, "a.mov", f"-display_rotation {angle} {mirror}")
    clip = open_clip(path)
    assert (clip.width, clip.height) == ((48, 64) if angle % 180 else (64, 48))
    assert np.array_equal(read_clip(path), studio.frames(path, clip.height, clip.width))


def test_non_square_pixels_are_stretched_before_turning(studio, pixels, error):
    stored = studio.encode("stored.mp4", "scale=48:48,setsar=4/3,format=yuv444p")
    assert error(read_clip(stored), pixels) < 3
    turned = studio.remux(stored, "turned.mp4", "-display_rotation 90")
    assert np.array_equal(read_clip(turned), np.rot90(read_clip(stored), axes=(1, 2)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("it's a clip, take 2: café [final] 100%d.MOV", "-c:v png -pix_fmt rgba"),
        ("a.mp4", "-c:v libx264 -qp 4 -flags +ildct+ilme"),
        ("a.mp4", "-c:v libx264 -qp 4 -g 6 -movflags frag_keyframe+empty_moov"),
        ("a.webm", "-c:v libvpx -b:v 1M -live 1"),
        ("a.avi", "-c:v mpeg4 -q:v 1 -bf 2"),
        ("a.ts", "-c:v libx264 -qp 4"),
        ("a.h264", "-c:v libx264 -qp 4"),
    ],
)
def test_containers_give_every_frame_in_order(studio, pixels, error, name, options):
    clip = open_clip(studio.encode(name, "null", options))
    assert (clip.name, clip.count) == (name.rpartition(".")[0], 24)
    assert clip.timing.seconds(24) == pytest.approx(1, abs=0.002)
    assert error(read_clip(clip.path), pixels) < 5


def test_relative_name_with_a_colon_is_no_protocol(studio, monkeypatch):
    monkeypatch.chdir(studio.encode("a:b.mp4").parent)
    assert open_clip("a:b.mp4").count == 24


def test_edit_list_hides_frames(studio):
    whole = studio.encode("whole.mp4")
    trimmed = studio.remux(whole, "trimmed.mp4", "-ss 0.25")
    assert open_clip(trimmed).count == 18
    assert np.array_equal(read_clip(trimmed), read_clip(whole)[6:])


def test_frames_before_the_first_keyframe_are_not_counted(studio):
    whole = studio.encode("whole.mkv", options="-c:v libx264 -g 12 -bf 0 -sc_threshold 0")
    cut = studio.remux(whole, "cut.mkv", after="-ss 0.25 -copyinkf")
    assert np.array_equal(read_clip(cut), read_clip(whole)[12:])


def test_variable_rate_frames_are_not_repeated(studio):
    path = studio.encode("a.mp4", "select='lt(n,12)+not(mod(n,3))'", "-fps_mode vfr")
    clip = open_clip(path)
    assert len(read_clip(path)) == clip.count == 16
    assert [24 * clip.timing.seconds(i) for i in range(16)] == [*range(12), 12, 15, 18, 21]


def test_matroska_milliseconds_give_back_the_exact_rate(studio):
    path = studio.encode("a.mkv", "settb=1001/30000,setpts=N", "-c:v ffv1 -r 30000/1001")
    timing = open_clip(path).timing
    assert (timing.edges, timing.rate) == ((), Fraction(30000, 1001))


def test_the_default_track_is_read_and_the_rest_is_named(studio, pixels):
    (subtitles := studio.folder / "a.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nHello\n")
    inputs = f"-f lavfi -i color=red:s=32x32:d=1 -i {subtitles}"
    tracks = "-map 1 -map 0 -map 2 -c:v ffv1 -disposition:v:0 0 -disposition:v:1 default"
    clip = open_clip(studio.encode("a.mkv", "format=bgr0", tracks, inputs))
    assert np.array_equal(read_clip(clip.path), pixels)
    assert clip.left_out == ("subtitles", "other video tracks")


@pytest.mark.parametrize(
    ("later", "box"), [("48:64,setsar=1", (36, 48)), ("32:48,setsar=2", (64, 48))]
)
def test_a_change_of_size_is_fitted_without_distortion(studio, later, box):
    white = "drawbox=c=white:t=fill"
    parts = [
        studio.encode(f"{number}.h264", f"{white},scale={size}", "-pix_fmt yuv420p")
        for number, size in enumerate(("64:48", later))
    ]
    lit = read_clip(studio.join("a.h264", *parts))[-1, ..., 1] > 128
    assert (lit.any(0).sum(), lit.any(1).sum()) == box


def test_the_clean_aperture_is_applied(studio, pixels):
    path = studio.encode("a.mov", "null", "-c:v png -frames:v 1 -movflags write_colr")
    data, aperture = (
        path.read_bytes(),
        struct.pack(">I4s8i", 40, b"clap", 61, 1, 40, 1, -3, 2, 4, 1),
    )
    # The index comes last, so a box can be added to the sample entry without moving a frame.
    edited = bytearray(data)
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"png "):
        start = data.index(kind, data.rindex(b"moov")) - 4
        struct.pack_into(">I", edited, start, int.from_bytes(data[start : start + 4]) + 40)
    edited[start + 86 : start + 86] = aperture
    path.write_bytes(edited)
    assert np.array_equal(read_clip(path)[0], pixels[0, 8:, :61])


def test_reading_can_start_at_any_frame(studio, pixels):
    for path in (studio.encode("a.mkv", "format=bgr0", "-c:v ffv1"), studio.originals):
        assert np.array_equal(list(open_clip(path).frames(2, start=20)), pixels[20:22])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mov", "-c:v prores_ks -profile:v 4444 -pix_fmt yuva444p10le"),
        ("a.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p -deadline realtime"),
        ("a.mkv", "-c:v ffv1 -pix_fmt bgra"),
    ],
)
def test_what_a_video_hides_stays_hidden(studio, name, options):
    half = "format=rgba,geq=r=200:g=0:b=0:a='255*gte(X,32)'"
    clip = open_clip(studio.encode(name, half, f"{options} -frames:v 2"))
    assert clip.has_alpha
    assert read_clip(clip.path)[1, 9, [9, 50]] == pytest.approx(
        np.array([[255, 255, 255], [200, 0, 0]]), abs=4
    )


def test_size_is_pillows_fit_and_frames_is_an_upper_limit(studio, pixels):
    clip = open_clip(studio.encode("a.mkv", "format=bgr0", "-c:v ffv1"))
    fitted = [ImageOps.fit(Image.fromarray(f), (21, 21), Image.Resampling.BICUBIC) for f in pixels]
    assert np.array_equal(read_clip(clip.path, 99, 21), np.stack(fitted))
    for _ in range(2):
        assert np.array_equal(np.stack(list(clip.frames(3))), pixels[:3])


def test_streaming_holds_no_earlier_frames(studio):
    clip = open_clip(studio.encode("a.mp4", "loop=9:24"))
    tracemalloc.start()
    count = sum(1 for _ in clip.frames(size=128))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 240
    assert peak < 20 * 128 * 128 * 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", "-qp 4"),
        ("a.mp4", "-qp 4 -g 1 -movflags +faststart"),
        ("a.mkv", "-c:v ffv1"),
        ("a.avi", "-c:v mjpeg -q:v 1"),
        ("a.flv", "-q:v 1"),
        ("a.webm", "-c:v libvpx -live 1"),
        ("a.ogv", "-q:v 8"),
        ("a.gif", "-pix_fmt rgb8"),
        ("a.y4m", "-s 63x47 -pix_fmt yuv420p10le -strict -1"),
    ],
)
def test_truncated_files_are_refused_on_opening(studio, refused, name, options):
    path = studio.encode(name, "null", options)
    assert open_clip(path).count == 24
    size = path.stat().st_size
    for kept in (0.97, 0.6):
        os.truncate(path, int(kept * size))
        assert "cut short" in refused(open_clip, path)


def test_what_is_no_video_is_refused(studio, tmp_path, refused):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    os.mkfifo(tmp_path / "pipe.mp4")
    cover = ["-i", studio.originals / "0.png", "-c:v", "png", "-disposition:v", "attached_pic"]
    studio.run("-f", "lavfi", "-i", "sine=d=0.2", *cover, tmp_path / "song.mp4")
    causes = {
        "empty": "is empty",
        "text": "is no video",
        "pipe": "not a regular file",
        "song": "no video track",
        "absent": "does not exist",
    }
    for name, cause in causes.items():
        assert cause in refused(open_clip, tmp_path / f"{name}.mp4")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile part.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\npart.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_playlists_are_not_followed(studio, tmp_path, refused, name, text):
    studio.encode("part.ts")
    (tmp_path / name).write_text(text)
    with av.open(str(tmp_path / name)) as unguarded:
        assert unguarded.streams.video
    assert "is no video" in refused(open_clip, tmp_path / name)


def test_limits_are_checked_before_reading(studio, refused, monkeypatch):
    assert "over the limit" in refused(
        open_clip, studio.encode("a.mkv", "scale=16400:2", "-c:v ffv1")
    )
    path = studio.encode("a.mp4")
    assert "over the limit" in refused(read_clip, path, size=20_000)
    assert "1 or more" in refused(read_clip, path, frames=0)
    monkeypatch.setattr("uvcg.harness.media.clip.MAX_BYTES", 10 * 64 * 48 * 3)
    assert "fewer frames" in refused(read_clip, path)
    assert len(read_clip(path, frames=10)) == 10
    monkeypatch.setattr(source, "MAX_FRAMES", 23)
    assert "23 frames" in refused(open_clip, studio.remux(path, "b.mkv"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("portrait_4k60", (2160, 3840, 18, False)),
        ("sample_android_slow_motion", (1280, 720, 7, False)),
        ("hdr10-av1", (720, 1280, 127, True)),
    ],
)
def test_phone_videos(studio, test_data, error, name, expected):
    clip = open_clip(test_data / "phone" / f"{name}.mp4")
    assert (clip.width, clip.height, clip.count, clip.is_hdr) == expected
    first = read_clip(clip.path, 1)
    theirs = studio.frames(clip.path, clip.height, clip.width, "-frames:v", "1")
    if clip.is_hdr:
        assert np.corrcoef(first[..., 1].ravel(), theirs[..., 1].ravel())[0, 1] > 0.95
    else:
        assert error(first, theirs) < 1


def test_media_does_not_import_torch():
    modules = ", ".join(f"uvcg.harness.media.{name}" for name in ("clip", "codec", "write"))
    program = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
