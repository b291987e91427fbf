"""Clips made of image files."""

import html
import re
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener

from uvcg.harness.media.colour import HDR_TRANSFERS, is_wide, to_bt709
from uvcg.harness.media.source import MAX_PIXELS, Clip, check_count, check_size
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels

PHOTO_SUFFIXES = {".avif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".webp"}
_SUFFIXES = PHOTO_SUFFIXES | {".bmp", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
# Pillow goes by content, and would otherwise hand a PostScript file to Ghostscript.
_FORMATS = ("AVIF", "BMP", "HEIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
# Not TIFF, which is also the wrapper of raw photos: Pillow would read only their thumbnails.
_UNMISTAKABLE_FORMATS = ("AVIF", "HEIF", "JPEG", "PNG", "WEBP")
_SIDEWAYS = (5, 6, 7, 8)
_PROFILE_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}
# Pillow passes over PNG's and AVIF's codes for the primaries and the transfer curve.
_COLOUR_CODES = {"PNG": rb"\0\0\0\x04cICP(.)(.)", "AVIF": rb"colrnclx\0(.)\0(.)"}
_HEADER_BYTES = 2**20
CREDIT_TAGS = {
    "artist": (ExifTags.Base.Artist, "Author", "creator"),
    "copyright": (ExifTags.Base.Copyright, "Copyright", "rights"),
}
"""Each credit's name in EXIF, in PNG's text and in XMP."""

register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses at twice this.


@dataclass(frozen=True, kw_only=True)
class ImageClip(Clip):
    """One image, or a sequence of them of one size."""

    files: tuple[Path, ...] = field(repr=False)

    def _decode(self, start: int) -> Generator[Pixels, None, None]:
        for file in self.files[start:]:
            pixels = _read_image(file)
            if pixels.shape[:2] != (self.height, self.width):
                raise InputError(f"{file} is turned or resized: give every frame the same size")
            yield pixels


def is_still(path: Path) -> bool:
    """Whether a file is an image, by its extension or else by its content."""
    if (suffix := path.suffix.lower()) in _SUFFIXES:
        return not path.is_dir()
    if path.is_file() and suffix not in (".mjpeg", ".mjpg"):
        with suppress(InputError), _opened(path, _UNMISTAKABLE_FORMATS):
            return True
    return False


def numbered_images(folder: Path) -> list[Path]:
    """A folder's one sequence of images, in natural order."""
    sequence: dict[tuple[int, ...], Path] = {}
    patterns: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        numbers = tuple(int(digits) for digits in re.findall(r"\d+", file.stem))
        if file.name.startswith(".") or not numbers or not is_still(file):
            continue
        patterns.setdefault(re.sub(r"\d+", "0", file.stem.lower()), file)
        if len(patterns) > 1 or numbers in sequence:
            rival = sequence.get(numbers, next(iter(patterns.values())))
            raise InputError(
                f"{folder} holds both {rival.name} and {file.name}, so its order is ambiguous: "
                f"keep one numbered sequence in it"
            )
        sequence[numbers] = file
    if not sequence:
        raise InputError(f"{folder} holds no numbered images: name its frames 1.png, 2.png, …")
    return [sequence[numbers] for numbers in sorted(sequence)]


def open_images(path: Path, files: list[Path]) -> ImageClip:
    """Check the headers of `files`, which are the frames of the clip at `path`."""
    check_count(path, len(files))
    with _opened(files[0]) as first:
        for file in files[1:]:
            with _opened(file) as image:
                if sorted(image.size) != sorted(first.size):
                    raise InputError(
                        f"{file} is {image.width}×{image.height} but {files[0].name} is "
                        f"{first.width}×{first.height}: give every frame the same size"
                    )
                image.verify()
        # A JPEG's further pictures are previews, depth and gain maps, which viewers do not show.
        if first.format != "MPO" and getattr(first, "is_animated", False):
            raise InputError(f"{files[0]} holds several pictures: save them as a video or a folder")
        # Pillow has already turned a TIFF's size.
        turn = first.format != "TIFF" and first.getexif().get(ExifTags.Base.Orientation)
        width, height = first.size[::-1] if turn in _SIDEWAYS else first.size
        dpi = first.info.get("dpi", (1, 1))  # A TIFF that states none also gives 1.
        return ImageClip(
            path=path,
            width=width,
            height=height,
            count=len(files),
            is_hdr=_colour_codes(files[0], first)[1] in HDR_TRANSFERS,
            has_alpha=first.has_transparency_data,
            left_out=("its further pictures, such as a gain map",) * (first.format == "MPO"),
            credits=_credits(first),
            dpi=dpi if all(1 < each < 2**16 for each in dpi) else None,
            files=tuple(files),
        )


@contextmanager
def _opened(file: Path, formats: tuple[str, ...] = _FORMATS) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(file, formats=formats) as image,
        ):
            check_size(file, *image.size)
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{file} is over the limit of {MAX_PIXELS // 10**6} megapixels: use smaller frames"
        ) from error
    # Pillow reports damage as any of these.
    except (EOFError, OSError, RuntimeError, SyntaxError, ValueError, ImageCms.PyCMSError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{file} is not a readable image ({cause}): export it again") from error


def _credits(image: Image.Image) -> dict[str, str]:
    found, xmp = {}, (image.info.get("xmp") or b"").decode(errors="replace")
    for name, (tag, keyword, element) in CREDIT_TAGS.items():
        text = str(image.getexif().get(tag, "")).strip("\0 ")
        with suppress(UnicodeError):  # Pillow reads as Latin-1 what most programs write as UTF-8.
            text = text.encode("latin-1").decode()
        listed = re.search(rf"<dc:{element}\b[^>]*>\s*<rdf:\w+>\s*<rdf:li[^>]*>([^<]+)", xmp)
        found[name] = text or image.info.get(keyword) or (listed and html.unescape(listed[1]))
    return {name: str(text) for name, text in found.items() if text}


def _colour_codes(file: Path, image: Image.Image) -> tuple[int, int]:
    """The primaries and the transfer curve, where an image names them as a video does."""
    if codes := image.info.get("nclx_profile"):
        return codes["color_primaries"], codes["transfer_characteristics"]
    if pattern := _COLOUR_CODES.get(str(image.format)):
        with file.open("rb") as stream:
            if found := re.search(pattern, stream.read(_HEADER_BYTES), re.DOTALL):
                return ord(found[1]), ord(found[2])
    return 0, 0


def _read_image(file: Path) -> Pixels:
    """The picture upright and in sRGB, with its alpha. A large one leaves no room for copies."""
    with _opened(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        profile, (primaries, transfer) = image.info.get("icc_profile"), _colour_codes(file, image)
        if image.mode.startswith("I") or image.mode == "F":
            # Pillow's own conversion clips these at 255 instead of scaling them.
            levels = np.asarray(image) * (255 if image.mode == "F" else 255 / 65535)
            image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
        alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
        # A profile cannot describe HDR, and is then there only for older programs.
        if has_profile := profile and transfer not in HDR_TRANSFERS:
            image = _apply_profile(image, ImageCms.ImageCmsProfile(BytesIO(profile)))
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    if is_wide(primaries, transfer) and not has_profile:
        pixels = to_bt709(pixels, primaries, transfer)
    return np.dstack([pixels, np.asarray(alpha)]) if alpha else pixels


def _apply_profile(image: Image.Image, profile: ImageCms.ImageCmsProfile) -> Image.Image:
    mode = _PROFILE_MODES.get(profile.profile.xcolor_space.strip())
    # Editors often leave a profile on a picture that they have converted to another mode.
    fits = (mode == "CMYK") == (image.mode == "CMYK") and (mode != "L" or image.mode[0] == "L")
    if not mode or not fits:
        return image
    transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    # The many sRGB profiles differ by rounding, which must not touch a lossless frame.
    probe = Image.frombytes(mode, (1024, 1), np.random.default_rng(0).bytes(4096))
    if np.abs(np.asarray(transform.apply(probe), int) - probe.convert("RGB")).max() <= 1:
        return image
    if image.mode == mode == "RGB":
        return transform.apply_in_place(image)
    return transform.apply(image.convert(mode))
