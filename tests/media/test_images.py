import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from support.clips import pan
from uvcg.harness.media.clip import open_clip, read_clip
from uvcg.harness.media.write import write_clip


def save_flat(folder, names, size=(4, 4)):
    for level, name in enumerate(names):
        Image.new("RGB", size, (level,) * 3).save(folder / name)


def test_folder_is_read_in_natural_order_without_strays(tmp_path):
    save_flat(tmp_path, [f"take2_{n}.{'PNG' if n % 2 else 'png'}" for n in range(1, 13)])
    save_flat(tmp_path, ["cover.jpg"], (9, 9))
    for stray in ("._take2_1.png", "notes 1.txt", ".DS_Store"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "99.png").mkdir()
    clip = open_clip(tmp_path)
    assert (clip.name, clip.count, clip.timing.rate) == (tmp_path.name, 12, 24)
    assert read_clip(tmp_path)[:, 0, 0, 0].tolist() == list(range(12))


@pytest.mark.parametrize("names", [("1.png", "01.png"), ("1.png", "1.jpg"), ("a1.png", "b2.png")])
def test_ambiguous_folder_is_refused_by_name(tmp_path, refused, names):
    save_flat(tmp_path, names)
    message = refused(open_clip, tmp_path)
    assert all(word in message for word in (*names, "ambiguous"))


def test_empty_uneven_and_damaged_folders_are_refused(tmp_path, pixels, refused):
    assert "no numbered images" in refused(open_clip, tmp_path)
    save_flat(tmp_path, ["1.png"], (64, 48))
    save_flat(tmp_path, ["2.png"], (5, 4))
    assert "2.png is 5×4" in refused(open_clip, tmp_path)
    Image.fromarray(pixels[0]).save(tmp_path / "2.png")
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:2000])
    assert "2.png is not a readable image" in refused(open_clip, tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif", "heic"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_orientation(tmp_path, pixels, error, suffix, orientation, turns):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    quality = {} if suffix == "tiff" else {"quality": 98}
    Image.fromarray(pixels[0]).save(path, exif=exif.tobytes(), **quality)
    assert error(read_clip(path)[0], np.rot90(pixels[0], turns)) < 5


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bit_grey_is_scaled_not_clipped(tmp_path, suffix):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(levels * 257).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_clip(tmp_path / f"a.{suffix}")[0], np.dstack([levels] * 3))


@pytest.mark.parametrize(
    ("mode", "stored", "shown"),
    [
        ("L", 77, (77, 77, 77)),
        ("LA", (77, 0), (255, 255, 255)),
        ("RGBA", (200, 40, 10, 255), (200, 40, 10)),
        ("RGBA", (0, 0, 255, 51), (204, 204, 255)),
        ("CMYK", (0, 255, 255, 0), (255, 0, 0)),
    ],
)
def test_modes_become_the_rgb_that_a_viewer_shows(tmp_path, mode, stored, shown):
    Image.new(mode, (2, 2), stored).save(tmp_path / "a.tiff")
    assert tuple(read_clip(tmp_path / "a.tiff")[0, 0, 0]) == shown


def test_profiles_are_applied_but_srgb_is_left_exact(tmp_path, pixels, error):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(pixels[0]).save(tmp_path / "srgb.png", icc_profile=srgb)
    assert np.array_equal(read_clip(tmp_path / "srgb.png")[0], pixels[0])
    # A profile whose red and blue primaries have changed places, and which still calls itself sRGB.
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    Image.fromarray(pixels[0]).save(tmp_path / "swapped.png", icc_profile=swapped)
    assert error(read_clip(tmp_path / "swapped.png")[0], pixels[0, ..., ::-1]) < 0.5


@pytest.mark.parametrize("side", [14_500, 60_000])
def test_huge_image_is_refused_from_its_header(tmp_path, refused, side):
    save_flat(tmp_path, ["a.png"])
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    assert "over the limit" in refused(open_clip, tmp_path / "a.png")


def test_animations_are_never_read_as_their_first_frame(tmp_path, pixels, refused):
    first, *rest = (Image.fromarray(frame) for frame in pixels[:3])
    for name in ("a.gif", "a.webp"):
        first.save(tmp_path / name, save_all=True, append_images=rest, duration=100)
    assert len(read_clip(tmp_path / "a.gif")) == 3
    assert "several pictures" in refused(open_clip, tmp_path / "a.webp")


@pytest.mark.parametrize("name", ["a.heic", "a.HEIF", "misnamed.mp4"])
def test_a_tiled_heic_is_read_whole(tmp_path, error, name):
    photo = pan("coffee", 1, 128, 192)[0]
    Image.fromarray(photo).save(path := tmp_path / name, "HEIF", quality=95, tile_size=64)
    assert b"grid" in path.read_bytes()
    assert error(read_clip(path)[0], photo) < 5


def test_a_heic_in_display_p3_becomes_srgb(tmp_path):
    colours = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6}
    Image.new("RGB", (64, 64), (200, 100, 80)).save(tmp_path / "a.heic", quality=100, **colours)
    assert read_clip(tmp_path / "a.heic")[0, 9, 9].tolist() == pytest.approx((214, 92, 73), abs=3)


@pytest.mark.parametrize("name", ["a.jfif", "a.JPE", "download", "a.jpg_large"])
def test_a_jpeg_is_known_by_any_name(tmp_path, name):
    Image.new("RGB", (8, 6), (90, 90, 90)).save(tmp_path / name, "JPEG")
    assert np.array_equal(read_clip(tmp_path / name), np.full((1, 6, 8, 3), 90))


@pytest.mark.parametrize("kind", ["HEIF", "TIFF", "PNG"])
def test_several_pictures_in_a_file_are_refused(tmp_path, pixels, refused, kind):
    first, second = (Image.fromarray(frame) for frame in pixels[:2])
    first.save(path := tmp_path / "a.jpg", kind, save_all=True, append_images=[second])
    assert "several pictures" in refused(open_clip, path)


@pytest.mark.parametrize("reduction", [1, 4])
def test_a_gain_map_or_a_preview_in_a_jpeg_is_no_second_picture(tmp_path, pixels, reduction):
    photo, path = Image.fromarray(pixels[0]), tmp_path / "a.jpg"
    photo.save(path, "MPO", save_all=True, append_images=[photo.reduce(reduction)])
    assert open_clip(path).shape() == (1, 48, 64, 3)
    assert "further pictures" in open_clip(path).left_out[0]
    path.write_bytes(path.read_bytes().rpartition(b"\xff\xd8")[0])
    assert read_clip(path).shape == (1, 48, 64, 3)


def test_a_cut_heic_is_refused(tmp_path, pixels, refused):
    Image.fromarray(pixels[0]).save(path := tmp_path / "a.heic")
    path.write_bytes(path.read_bytes()[:-200])
    assert "not a readable image" in refused(read_clip, path)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_an_hdr_still_has_the_colours_of_the_same_video(studio, error, transfer):
    flat = "drawbox=c=0x947a60:t=fill"
    tags = f"setparams=color_primaries=bt2020:color_trc={transfer}"
    yuv = f"{flat},scale=out_color_matrix=bt2020,format=yuv420p10le,{tags}:colorspace=bt2020nc"
    avif = studio.encode("a.avif", yuv, "-c:v libaom-av1 -cpu-used 8 -crf 0 -frames:v 1")
    png = studio.encode("a.png", f"{flat},format=rgb48be,{tags}", "-frames:v 1")
    video = read_clip(studio.remux(avif, "a.mp4"))
    for still in (avif, png):
        assert open_clip(still).is_hdr
        # Pillow gives 8 bits, and one step of PQ in them is about three levels.
        assert error(read_clip(still), video) < 3


@pytest.mark.parametrize("output", ["b.jpg", "b.png", "b/"])
@pytest.mark.parametrize("holder", ["exif", "text", "xmp"])
def test_credits_and_resolution_are_kept_and_nothing_else(tmp_path, holder, output):
    credits, exif, text = {"artist": "Zoë 李", "copyright": "© A & B"}, Image.Exif(), PngInfo()
    exif[ExifTags.Base.Make] = "secret"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"secret"
    if holder == "exif":
        exif[ExifTags.Base.Artist], exif[ExifTags.Base.Copyright] = map(
            str.encode, credits.values()
        )
    elif holder == "text":
        text.add_text("Author", credits["artist"])
        text.add_text("Copyright", credits["copyright"])
    else:
        creator = "<dc:creator> <rdf:Seq> <rdf:li>Zoë 李</rdf:li></rdf:Seq></dc:creator>"
        rights = '<dc:rights><rdf:Alt><rdf:li xml:lang="x-default">© A &amp; B</rdf:li>'
        text.add_itxt("XML:com.adobe.xmp", creator + rights)
    Image.new("RGB", (8, 8)).save(
        source := tmp_path / "a.png", exif=exif, pnginfo=text, dpi=(300, 300)
    )
    write_clip(f"{tmp_path}/{output}", read_clip(source), open_clip(source))
    copy = open_clip(tmp_path / output)
    assert (copy.credits, copy.dpi) == (credits, pytest.approx((300, 300), abs=0.01))
    assert b"secret" in source.read_bytes()
    assert b"secret" not in copy.files[0].read_bytes()
