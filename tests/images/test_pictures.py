"""Pictures as people have them, and those that must be refused."""

import base64
import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms
from seeing import picture

from prefect_evals.errors import RowError
from prefect_evals.media.images import as_data_url, decode, read_header, require_decodable

UPRIGHT = picture(0, (96, 64))
GREY = UPRIGHT.convert("L")


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(kind, **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(UPRIGHT.transpose(Image.Transpose.ROTATE_90), kind, exif=exif, **options)


def with_a_hole(mode):
    """Black under its transparent half."""
    pixels = np.array(UPRIGHT.convert("RGBA"))
    pixels[:, 48:] = 0
    return Image.fromarray(pixels).convert(mode)


def on_white(image):
    pixels = np.array(image.convert("RGB"))
    pixels[:, 48:] = 255
    return Image.fromarray(pixels)


SIXTEEN_BITS = np.array(GREY, np.uint16) * 257
FINE = {"quality": 100, "subsampling": 0}
PICTURES = {
    "png": (saved(UPRIGHT, "PNG"), UPRIGHT),
    "jpeg": (saved(UPRIGHT, "JPEG", **FINE), UPRIGHT),
    "webp": (saved(UPRIGHT, "WEBP", lossless=True), UPRIGHT),
    "bmp": (saved(UPRIGHT, "BMP"), UPRIGHT),
    "grey": (saved(GREY, "PNG"), GREY),
    "cmyk": (saved(UPRIGHT.convert("CMYK"), "JPEG", **FINE), UPRIGHT),
    "cmyk with a profile for rgb": (
        saved(
            UPRIGHT.convert("CMYK"),
            "TIFF",
            icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        ),
        UPRIGHT,
    ),
    "alpha": (saved(with_a_hole("RGBA"), "PNG"), on_white(UPRIGHT)),
    "grey with alpha": (saved(with_a_hole("LA"), "PNG"), on_white(GREY)),
    "a transparent colour": (saved(with_a_hole("RGB"), "PNG", transparency=(0, 0, 0)), on_white(UPRIGHT)),
    "a palette": (saved(with_a_hole("RGBA").quantize(), "PNG"), on_white(with_a_hole("RGBA").quantize())),
    "16 bits": (saved(Image.fromarray(SIXTEEN_BITS), "PNG"), GREY),
    "16 bits, big-endian": (saved(Image.fromarray(SIXTEEN_BITS.astype(">u2")), "TIFF"), GREY),
    "a phone's jpeg": (turned("JPEG", **FINE), UPRIGHT),
    "a phone's jpeg with a second picture": (turned("MPO", save_all=True, append_images=[GREY], **FINE), UPRIGHT),
    "a turned png": (turned("PNG"), UPRIGHT),
    "a turned webp": (turned("WEBP", lossless=True), UPRIGHT),
}


def distance(first, second):
    return np.abs(np.array(first, int) - np.array(second.convert("RGB"), int)).mean()


@pytest.mark.parametrize(("content", "expected"), PICTURES.values(), ids=PICTURES)
def test_a_model_and_a_server_get_what_a_viewer_shows(content, expected, tmp_path):
    (tmp_path / "file").write_bytes(content)
    assert sorted(read_header(tmp_path / "file").size) == [64, 96]
    require_decodable(tmp_path / "file")
    assert distance(decode(content), expected) < 1
    sent = Image.open(io.BytesIO(base64.b64decode(as_data_url(content).partition(",")[2])))
    assert sent.mode == "RGB"
    assert not sent.getexif()
    assert distance(sent, expected) < 1.5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is damaged, or is not"),
        (b"<html>Not found</html>", "is damaged, or is not"),
        (saved(UPRIGHT, "EPS"), "is damaged, or is not"),
        (saved(UPRIGHT, "PNG")[:120], "is damaged"),
        (saved(UPRIGHT, "JPEG")[:-300], "is damaged"),
        (saved(UPRIGHT, "GIF", save_all=True, append_images=[GREY]), "several frames"),
        (saved(GREY.convert("F"), "TIFF"), "floating point"),
    ],
    ids=["empty", "html", "eps", "half a png", "half a jpeg", "animated", "floats"],
)
def test_what_is_no_single_whole_picture_is_refused(content, cause, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(RowError, match=cause):
        read_header(tmp_path / "file")
        require_decodable(tmp_path / "file")


@pytest.mark.parametrize("side", [8001, 12_000, 100_000])
def test_too_many_pixels_are_refused_under_a_cap_on_memory(side, tmp_path):
    content = bytearray(saved(Image.new("RGB", (8, 8)), "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    program = """
import pathlib, resource, sys
from prefect_evals.media.images import read_header
resource.setrlimit(resource.RLIMIT_DATA, (150 * 2**20,) * 2)
read_header(pathlib.Path(sys.argv[1]))"""
    log = subprocess.run([sys.executable, "-c", program, tmp_path / "huge.png"], capture_output=True, text=True).stderr
    assert "more than the limit of 64,000,000 pixels" in log
    assert "Warning" not in log
