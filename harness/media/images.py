"""Clips made of image files."""

import re
import warnings
from collections.abc import Container, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np
from av import VideoFrame
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence
from pillow_heif import register_heif_opener

from uvcg.harness.media.colour import Converter
from uvcg.harness.media.source import MAX_PIXELS, Clip, check_count, check_size
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels

JPEG_SUFFIXES = {".jfif", ".jpe", ".jpeg", ".jpg"}
HEIF_SUFFIXES = {".avif", ".heic", ".heif", ".hif"}
_SUFFIXES = (
    JPEG_SUFFIXES | HEIF_SUFFIXES | {".bmp", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Pillow goes by content, and would otherwise hand a PostScript file to Ghostscript.
_FORMATS = ("AVIF", "BMP", "HEIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
# Not TIFF, which is also the wrapper of raw photos: Pillow would read only their thumbnails.
_UNMISTAKABLE_FORMATS = ("AVIF", "HEIF", "JPEG", "PNG", "WEBP")
_MOTION_JPEG_SUFFIXES = {".mjpeg", ".mjpg"}
_SIDEWAYS = (5, 6, 7, 8)
_PROFILE_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}

register_heif_opener()


@dataclass(frozen=True, kw_only=True)
class ImageClip(Clip):
    """One image, or a sequence of them of one size."""

    files: tuple[Path, ...] = field(repr=False)

    def _decode(self, wanted: Container[int]) -> Generator[Pixels, None, None]:
        for file in (file for index, file in enumerate(self.files) if index in wanted):
            with _opened(file) as image:
                pixels = _to_srgb(ImageOps.exif_transpose(image))
            if pixels.shape != (self.height, self.width, 3):
                raise InputError(f"{file} changed size while it was being read: try again")
            yield pixels


def is_still(path: Path) -> bool:
    """Whether a file is an image, by its extension or else by its content."""
    if (suffix := path.suffix.lower()) in _SUFFIXES:
        return not path.is_dir()
    if path.is_file() and suffix not in _MOTION_JPEG_SUFFIXES:
        with suppress(InputError), _opened(path, _UNMISTAKABLE_FORMATS):
            return True
    return False


def is_from_camera(file: Path) -> bool:
    """Whether an image says what camera took it, as a photo does and a video's frame does not."""
    with _opened(file) as image:
        return ExifTags.Base.Make in image.getexif()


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
    width, height = _displayed_size(files[0])
    for file in files[1:]:
        if (size := _displayed_size(file)) != (width, height):
            raise InputError(
                f"{file} is {size[0]}×{size[1]} but {files[0].name} is {width}×{height}: "
                f"give every frame the same size"
            )
    return ImageClip(path=path, width=width, height=height, count=len(files), files=tuple(files))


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


def _displayed_size(file: Path) -> tuple[int, int]:
    with _opened(file) as image:
        if _holds_several(image):
            raise InputError(f"{file} holds several pictures: save them as a video or a folder")
        width, height = image.size
        # PNG's own getexif decodes the picture. Pillow has already turned a TIFF's size.
        may_turn = image.format != "TIFF" and (image.format != "PNG" or _png_has_exif(file))
        if may_turn and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
            return height, width
        return width, height


def _holds_several(image: Image.Image) -> bool:
    if image.format != "MPO":
        return bool(getattr(image, "is_animated", False))
    # The smaller pictures in a camera's JPEG are its previews, and the grey ones are depth maps.
    pictures = []
    with suppress(SyntaxError, ValueError):  # Editors drop them, and leave their index behind.
        for picture in ImageSequence.Iterator(image):
            pictures.append((picture.size, picture.mode))
    image.seek(0)
    return pictures.count((image.size, image.mode)) > 1


def _png_has_exif(file: Path) -> bool:
    """Whether any chunk could hold an orientation. They may follow the pixels."""
    with file.open("rb") as stream:
        stream.seek(8)
        while len(header := stream.read(8)) == 8:
            if header[4:] in (b"eXIf", b"iTXt", b"tEXt", b"zTXt"):
                return True
            if header[4:] == b"IEND":
                return False
            stream.seek(int.from_bytes(header[:4]) + 4, 1)
    raise OSError("it is cut short")


def _to_srgb(image: Image.Image) -> Pixels:
    """The picture as a viewer shows it: colour-managed, and over white where it is transparent."""
    embedded, coded = image.info.get("icc_profile"), image.info.get("nclx_profile")
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these at 255 instead of scaling them.
        levels = np.asarray(image) * (255 if image.mode == "F" else 255 / 65535)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if embedded:
        image = _apply_profile(image, ImageCms.ImageCmsProfile(BytesIO(embedded)))
    image = image.convert("RGB")
    if coded and not embedded:  # HEIF may name its colours as a video does.
        frame = VideoFrame.from_ndarray(np.asarray(image), "rgb24")
        frame.color_primaries = coded["color_primaries"]
        frame.color_trc = coded["transfer_characteristics"]
        image = Image.fromarray(Converter().to_rgb(frame))
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return np.array(image)


def _apply_profile(image: Image.Image, profile: ImageCms.ImageCmsProfile) -> Image.Image:
    mode = _PROFILE_MODES.get(profile.profile.xcolor_space.strip())
    # Editors often leave a profile on a picture that they have converted to another mode.
    fits = (mode == "CMYK") == (image.mode == "CMYK") and (mode != "L" or image.mode == "L")
    # The many sRGB profiles differ by rounding, which must not touch a lossless frame.
    if not mode or not fits or "srgb" in (profile.profile.profile_description or "").lower():
        return image
    transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    return transform.apply(image.convert(mode))
