"""Still images, which are told from video by their content."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from latentprep.media.windows import Fit, cover, margin
from latentprep.schema.errors import Rejected

MAX_PIXELS = 80_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF")


def is_still(path: Path) -> bool:
    try:
        with _open(path) as image:
            return not (image.format == "GIF" and getattr(image, "is_animated", False))
    except UnidentifiedImageError:
        return False


def still_size(path: Path) -> tuple[int, int]:
    """Decodes it, since a damaged image has a sound header."""
    return _load(path).size


def read_still(path: Path, width: int, height: int, fit: Fit = "") -> NDArray[np.uint8]:
    """Gives [H, W, 3]: upright, in sRGB and over white. It is scaled to cover and centre-cropped, unless stretched."""
    image = _as_shown(_load(path))
    if fit == "stretch":
        return np.array(image.resize((width, height), Image.Resampling.BILINEAR))
    across, down = cover(image.width, image.height, width, height)
    left, top = margin(across, width), margin(down, height)
    kept = (left, top, left + width, top + height)
    if fit == "lanczos":  # the whole is scaled first, since a box gives slightly other values
        if across * down > MAX_PIXELS:
            raise Rejected("too_large", f"It is so thin that it would be scaled to {across:,}x{down:,}. Crop it.")
        return np.array(image.resize((across, down), Image.Resampling.LANCZOS).crop(kept))
    box = np.array(kept) * np.tile(image.size, 2) / np.tile((across, down), 2)
    return np.array(image.resize((width, height), Image.Resampling.BICUBIC, tuple(box)))


def _load(path: Path) -> Image.Image:
    with _open(path) as image:
        # A phone's JPEG counts as animated too, for its preview and its gain map.
        if image.format in ("PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
            raise Rejected("unreadable", f"It is an animated {image.format}. Convert it to MP4 or GIF.")
        if image.mode == "F":
            raise Rejected("unreadable", "Its pixels are floating point, with no known range. Export it as PNG.")
        ImageOps.exif_transpose(image, in_place=True)
        return image


def _as_shown(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data and image.mode != "I;16" else None
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode not in ("CMYK", "L"):
        image = image.convert("RGB")
    if profile:
        with suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode="RGB") or image
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    too_large = Rejected("too_large", f"It has more than {MAX_PIXELS:,} pixels. Scale it down.")
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # of its own, higher, limit
                image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
        except Image.DecompressionBombError:
            raise too_large from None
        except (OSError, ValueError, SyntaxError) as error:
            if isinstance(error, UnidentifiedImageError) or getattr(error, "errno", None):
                raise  # no image, or the disk's fault
            raise Rejected("unreadable", f"The image is damaged ({error}). Copy or export it again.") from error
