"""Opening image files, which are told from video by their content. A fault in metadata costs no whole picture."""

import re
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Literal

from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from latentprep.media.image_tags import MAX_PIXELS, image_by_ffmpeg
from latentprep.schema.errors import Rejected

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF")
# What Pillow raises for bytes that it cannot make sense of.
_FAULTS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError, struct.error)
_SIGNATURES = {
    "PNG": re.compile(b"\x89PNG"),
    "JPEG": re.compile(b"\xff\xd8\xff"),
    "AVIF": re.compile(b"(?s).{4}ftypavif"),
}
_END_OF_JPEG = b"\xff\xd9"
# How a progressive JPEG's scan begins if it brings one channel, which the group names, its very last bits.
_FINAL_SCAN = re.compile(rb"(?s)\xff\xda\x00\x08\x01(.).[^\x00]\x3f[\x00\x10]")
_LENIENCE = threading.Lock()  # Pillow's switch belongs to the whole process


def kind_of(path: Path) -> Literal["still", "animation", "video"]:
    """An animation is one that Pillow plays. FFmpeg plays GIFs, and is given all that is no image."""
    try:
        with open_image(path) as image, pillow_errors():
            # A phone's JPEG counts as animated too, for its preview and its gain map, and so do a TIFF's pages.
            if image.format not in ("GIF", "PNG", "WEBP", "AVIF") or not getattr(image, "is_animated", False):
                return "still"
            return "video" if image.format == "GIF" else "animation"
    except UnidentifiedImageError:
        return "video"


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Reads only the header. Whatever reads more must do so inside `pillow_errors`."""
    with path.open("rb") as file:
        with pillow_errors():
            image = _identified(file)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
        yield image


@contextmanager
def pillow_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of faulty metadata, and of its own, higher, limit
            yield
    except Image.DecompressionBombError:
        raise Rejected("too_large", f"It has more than {MAX_PIXELS:,} pixels. Scale it down.") from None
    except _FAULTS as error:
        if isinstance(error, UnidentifiedImageError) or getattr(error, "errno", None):
            raise  # no image, or the disk's fault
        raise Rejected("unreadable", f"The image is damaged ({error}). Copy or export it again.") from error


def _identified(file: BinaryIO) -> Image.Image:
    """Pillow reads some metadata as it opens a file, and gives up if that is faulty. FFmpeg passes over it."""
    head = file.read(12)
    try:
        return Image.open(file, formats=_FORMATS)
    except _FAULTS as error:
        image_format = next((name for name, signature in _SIGNATURES.items() if signature.match(head)), None)
        if getattr(error, "errno", None) or image_format is None:
            raise
    if image_format == "PNG":
        with _metadata_unchecked(), _faults_ignored():
            return Image.open(file, formats=_FORMATS)
    return image_by_ffmpeg(file, image_format)


@contextmanager
def _metadata_unchecked() -> Iterator[None]:
    """Pillow's switch would let truncated pixels pass too, so none may be decoded while it is on."""
    with _LENIENCE:
        before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
        try:
            yield
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before


def loaded(path: Path, image: Image.Image) -> Image.Image:
    """Decodes the pixels, and raises if any are damaged."""
    if image.format == "PNG" and isinstance(image, ImageFile.ImageFile):
        # Pillow reads the chunks that follow the pixels in this method.
        image.load_end = _faults_ignored()(image.load_end)  # type: ignore[method-assign]
    try:
        image.load()
    except OSError as error:
        if image.format not in ("JPEG", "MPO") or error.errno or (whole := _without_end_marker(path)) is None:
            raise
        return whole
    except RuntimeError:
        if image.format != "AVIF":
            raise
        with path.open("rb") as file:  # libavif refuses a wrong matrix tag
            return image_by_ffmpeg(file, "AVIF")
    return image


def _without_end_marker(path: Path) -> Image.Image | None:
    """Decodes a JPEG that lacks only its end marker.

    Given a marker, the decoder invents whatever is missing before it. So the picture is whole only if it is the same
    with other bytes in that place.
    """
    data = path.read_bytes().removesuffix(_END_OF_JPEG[:1])
    marked = Image.open(BytesIO(data + _END_OF_JPEG), formats=["JPEG"])
    filler = b"\xa5\xda\x6b" * 8
    if marked.info.get("progressive"):  # it needs the marker, and looks whole if it was cut between two scans
        filler += _END_OF_JPEG
        if len(set(_FINAL_SCAN.findall(data))) < len(marked.getbands()):
            return None
    filled = Image.open(BytesIO(data + filler), formats=["JPEG"])
    return marked if marked.tobytes() == filled.tobytes() else None


def turn_upright(image: Image.Image) -> None:
    """Applies the EXIF orientation, as far as that can be read."""
    with _faults_ignored():
        ImageOps.exif_transpose(image, in_place=True)


@contextmanager
def _faults_ignored() -> Iterator[None]:
    try:
        yield
    except (*_FAULTS, AttributeError, ZeroDivisionError) as error:
        if getattr(error, "errno", None):
            raise
