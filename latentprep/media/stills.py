"""A still image, or one frame of an animation, as a viewer shows it."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Colorspace
from numpy.typing import NDArray
from PIL import Image, ImageCms

from latentprep.media.colour import Colours
from latentprep.media.image_files import loaded, open_image, pillow_errors, turn_upright
from latentprep.media.image_tags import MAX_PIXELS, tagged_frame
from latentprep.media.picture import to_rgb
from latentprep.media.treatments import Treatment
from latentprep.media.windows import Fit, cover, inside_bars, margin
from latentprep.schema.errors import Rejected

_ROWS_AT_ONCE = 128  # converting takes some 50 bytes a pixel


def load_still(path: Path) -> tuple[Image.Image, list[Treatment]]:
    """Gives the upright image, with its colour tags applied, and the treatments that this took."""
    with open_image(path) as image, pillow_errors():
        if image.mode == "F":
            raise Rejected("unreadable", "Its pixels are floating point, with no known range. Export it as PNG.")
        frame = tagged_frame(path, image)
        image = loaded(path, image)
        treatments: list[Treatment] = []
        if frame:
            image = converted(image, Colours.of(frame), frame)
            treatments.append("hdr" if Colours.of(frame).hdr else "primaries")
        turn_upright(image)
        return image, treatments


def read_still(path: Path, width: int, height: int, fit: Fit = "", crop: str = "") -> NDArray[np.uint8]:
    image, _ = load_still(path)
    return fitted(image, width, height, fit, crop)


def converted(image: Image.Image, colours: Colours, frame: av.VideoFrame | None = None) -> Image.Image:
    """Converts HDR or wide colours. The signal is FFmpeg's if that has the whole picture, since it has more bits."""
    if frame and (frame.width, frame.height) == image.size:
        signal = to_rgb(frame, "rgb48le", Colorspace.ITU601).to_ndarray().astype(np.uint16, copy=False)
    else:
        signal = np.asarray(image.convert("RGB")).astype(np.uint16) * 257
    bands = np.array_split(signal, range(_ROWS_AT_ONCE, len(signal), _ROWS_AT_ONCE))
    result = Image.fromarray(np.concatenate([colours.to_bt709(band, srgb=True) for band in bands]))
    if image.has_transparency_data and image.mode != "I;16":
        result.putalpha(image.convert("RGBA").getchannel("A"))
    result.info = {key: value for key, value in image.info.items() if key not in ("icc_profile", "transparency")}
    return result


def fitted(image: Image.Image, width: int, height: int, fit: Fit = "", crop: str = "") -> NDArray[np.uint8]:
    """Gives [H, W, 3], in sRGB and over white. It is scaled to cover and centre-cropped, unless stretched."""
    image = as_shown(image)
    if crop:
        left, top, inner_width, inner_height = inside_bars(crop, *image.size)
        image = image.crop((left, top, left + inner_width, top + inner_height))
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


def as_shown(image: Image.Image) -> Image.Image:
    """Converts to sRGB, and lays the result over white."""
    profile = image.info.get("icc_profile")
    if isinstance(image.info.get("transparency"), str):  # a PNG's text chunk of that name
        del image.info["transparency"]
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data and image.mode != "I;16" else None
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode not in ("CMYK", "L"):
        image = image.convert("RGB")
    if profile:
        with suppress(ImageCms.PyCMSError, OSError, TypeError):  # viewers ignore a broken profile
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode="RGB") or image
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image
