import json
import platform
import subprocess
import tempfile
from statistics import fmean

import imageio_ffmpeg
import pytest

from uvcg import InputError, Sample
from uvcg.harness.util.frames import to_pixels
from uvcg.metrics import vmaf
from uvcg.metrics.vmaf import Vmaf, vmaf_of_files


def test_reproduces_the_score_published_by_ffmpeg_quality_metrics(test_data, tmp_path):
    files = (test_data / "metrics/ffqm" / name for name in ("ref-1280x720.mkv", "dist-854x480.mkv"))
    assert fmean(vmaf_of_files(*files, tmp_path)) == pytest.approx(14.258, abs=0.1)


@pytest.mark.parametrize("batch", [2, 3, 6])
def test_batches_leave_no_seam(noisy_pair, batch, monkeypatch):
    # Uneven motion, so that a frame's score depends on both of its neighbours.
    sample = Sample(*(clip[[0, 5, 6, 1, 1, 7, 7]] for clip in noisy_pair(frames=8, strength=0.4)))
    whole = Vmaf().score(sample)
    monkeypatch.setattr(vmaf, "_BATCH_FRAMES", batch)
    assert Vmaf().score(sample) == whole < 100


def test_agrees_with_the_ffmpeg_program_on_rgb(noisy_pair, tmp_path):
    ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    reference, other = noisy_pair(frames=5, height=64, width=96, strength=0.3)
    command = [ffmpeg]
    for name, clip in (("other", other), ("reference", reference)):
        (tmp_path / name).write_bytes(to_pixels(clip).tobytes())
        command += ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "96x64", "-i", name]
    command += ["-lavfi", "libvmaf=log_path=log.json:log_fmt=json", "-f", "null", "-"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    expected = json.loads((tmp_path / "log.json").read_text())["pooled_metrics"]["vmaf"]["mean"]
    assert Vmaf().score(Sample(reference, other)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("height", "width"), [(16, 16), (16, 64), (64, 16), (1, 1)])
def test_frames_that_would_crash_libvmaf_are_refused(noisy_pair, height, width):
    with pytest.raises(InputError, match="17 pixels"):
        Vmaf().score(Sample(*noisy_pair(height=height, width=width)))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc fills new memory")
@pytest.mark.parametrize(("height", "width"), [(17, 17), (32, 32), (48, 36), (48, 65)])
def test_small_frames_score_the_same_whatever_memory_held(noisy_pair, height, width, monkeypatch):
    sample = Sample(*noisy_pair(height=height, width=width, strength=0.4))
    scores = set()
    for byte in ("77", "190"):
        monkeypatch.setenv("MALLOC_PERTURB_", byte)
        scores.add(Vmaf().score(sample))
    assert len(scores) == 1


def test_the_temporary_folder_may_hold_filter_syntax(noisy_pair, tmp_path, monkeypatch):
    sample = Sample(*noisy_pair())
    expected = Vmaf().score(sample)
    (folder := tmp_path / "a:b's, [c];\\=%d").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert Vmaf().score(sample) == expected


def test_an_ffmpeg_that_cannot_score_is_named_before_work_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(tmp_path / "ffmpeg"))
    with pytest.raises(InputError, match="with libvmaf"):
        Vmaf().check()
