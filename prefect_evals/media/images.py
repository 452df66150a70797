"""Decode an image as a viewer shows it: upright, in 8-bit RGB, and on white where it is transparent."""

import base64
import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from prefect_evals.errors import RowError
from prefect_evals.media.references import sha256_in

MOST_PIXELS = 64_000_000
# By Pillow's name. Some of its other formats would run a program.
_SUFFIXES = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp", "GIF": "gif", "BMP": "bmp", "TIFF": "tif", "AVIF": "avif"}
_ON_ITS_SIDE = (5, 6, 7, 8)
_TOO_MANY_PIXELS = f"has more than the limit of {MOST_PIXELS:,} pixels. Scale it down"

# Ours is the lower limit, and an error.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class Header(NamedTuple):
    suffix: str
    size: tuple[int, int]
    """Its width and height, once it is upright."""


def read_header(path: Path) -> Header:
    """No pixel is decoded. Like those of `require_decodable`, an error's text follows the image's name."""
    with _opened(path) as image:
        # A phone's JPEG may hold a second picture, such as a depth map.
        kind = "JPEG" if image.format == "MPO" else str(image.format)
        if kind != "JPEG" and getattr(image, "is_animated", False):
            raise RowError("has several frames or pages, and the model would see only one. Save each as an image")
        if image.mode == "F":
            raise RowError("has pixels of floating point, whose range is unknown. Save it with 8 or 16 bits")
        # Pillow would decode a PNG to look for a tag behind its pixels.
        is_turned = kind != "PNG" and _orientation(image) in _ON_ITS_SIDE
        return Header(_SUFFIXES[kind], (image.height, image.width) if is_turned else image.size)


def require_decodable(path: Path) -> None:
    with _opened(path) as image:
        image.draft(None, (1, 1))
        image.load()


def read_stored(path: str) -> bytes:
    """Of a file that is named for its content."""
    content = Path(path).read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256_in(path):
        raise RowError(f"the stored image {path} has changed. Remove it, and run again")
    return content


def decode(content: bytes, at_least: int | None = None) -> Image.Image:
    """With `at_least`, a JPEG may come at a smaller scale, whose sides are no shorter than that."""
    try:
        with _opened(io.BytesIO(content)) as image:
            if at_least:
                image.draft(None, (at_least, at_least))
            return _as_rgb(ImageOps.exif_transpose(image))
    except RowError as error:
        raise RowError(f"an image {error}") from None


def as_data_url(content: bytes) -> str:
    """For another's decoder, which gets the file itself only if nothing in it is open to interpretation."""
    with _opened(io.BytesIO(content)) as image:
        kind = str(image.format)
        is_plain = image.mode == "RGB" and not image.has_transparency_data and _orientation(image) == 1
    if is_plain and kind in ("JPEG", "PNG"):
        return _data_url(kind, content)
    # A turned photograph would be many times larger as a PNG.
    return (
        _encoded(decode(content), "JPEG", quality=95, subsampling=0)
        if kind in ("JPEG", "MPO")
        else _encoded(decode(content), "PNG")
    )


def as_png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    _as_rgb(ImageOps.exif_transpose(image)).save(file, "PNG")
    return file.getvalue()


def thumbnail_url(content: bytes, longest_side: int) -> str:
    image = decode(content, at_least=longest_side)
    image.thumbnail((longest_side, longest_side))
    return _encoded(image, "JPEG", quality=75)


@contextmanager
def _opened(file: Path | IO[bytes]) -> Iterator[Image.Image]:
    Image.init()
    try:
        with Image.open(file, formats=[kind for kind in _SUFFIXES if kind in Image.OPEN]) as image:
            if image.width * image.height > MOST_PIXELS:
                raise RowError(_TOO_MANY_PIXELS)
            yield image
    except Image.DecompressionBombError:
        raise RowError(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise RowError("is damaged, or is not a JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF. Save it as one") from None
    except (RowError, MemoryError):
        raise
    except Exception as error:  # Each decoder raises its own.
        raise RowError(f"is damaged ({error}). Restore the file") from None


def _orientation(image: Image.Image) -> int:
    return int(image.getexif().get(ExifTags.Base.Orientation) or 1)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips at 255, which makes nearly all of it white.
        image = image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        # A viewer passes over a profile that does not suit the pixels.
        with suppress(ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()
    return image


def _encoded(image: Image.Image, kind: str, **options: int) -> str:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return _data_url(kind, file.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind.lower()};base64,{base64.b64encode(content).decode()}"
