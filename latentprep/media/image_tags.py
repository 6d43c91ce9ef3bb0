"""Still images through FFmpeg, which keeps the colour tags and the bits that Pillow drops."""

from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.video.reformatter import Colorspace
from PIL import Image, ImageFile

from latentprep.media.colour import UNTAGGED, Colours, mend_matrix
from latentprep.media.faults import is_the_machines
from latentprep.media.picture import has_alpha, to_rgb

MAX_PIXELS = 80_000_000

_DEMUXERS = {"PNG": "png_pipe", "JPEG": "jpeg_pipe", "AVIF": "mov"}


def tagged_frame(path: Path, image: Image.Image) -> av.VideoFrame | None:
    """Gives FFmpeg's frame of an image that is not yet loaded, if its tags call for a conversion."""
    with path.open("rb") as file:
        before_pixels = image.tile[0].offset if isinstance(image, ImageFile.ImageFile) and image.tile else -1
        may_be_tagged = image.format == "AVIF" or (image.format == "PNG" and b"cICP" in file.read(before_pixels))
        frame = _decoded(file, image.format or "", strict=False) if may_be_tagged else None
        if frame is None and may_be_tagged and image.format == "PNG":
            frame = _only_tags(file)
    if frame is None or not Colours.of(frame).need_converting:
        return None
    # For SDR, a profile says the same as the tags. No profile can describe HDR.
    return frame if Colours.of(frame).hdr or not image.info.get("icc_profile") else None


def _only_tags(file: BinaryIO) -> av.VideoFrame | None:
    """Gives an empty frame with a PNG's tags. FFmpeg gives up at some faulty chunks, unless it skips the picture."""
    try:
        with _opened(file, "PNG") as opened:
            decoder = opened.streams.video[0].codec_context
            decoder.options = {"max_pixels": str(MAX_PIXELS), "skip_frame": "all"}
            decoder.thread_count = 1
            next(opened.decode(video=0), None)
            frame = av.VideoFrame()
            frame.color_primaries, frame.color_trc = decoder.color_primaries, decoder.color_trc
    except av.FFmpegError as error:
        if is_the_machines(error):
            raise
        return None
    return frame


def image_by_ffmpeg(file: BinaryIO, image_format: str) -> Image.Image:
    """Decodes an image that Pillow will not open. Raises ValueError unless its pixels are whole."""
    if (frame := _decoded(file, image_format, strict=True)) is None:
        raise ValueError("no picture can be decoded")
    pixels = to_rgb(frame, "rgba" if has_alpha(frame) else "rgb24", Colorspace.ITU601).to_ndarray()
    image = Image.fromarray(pixels).rotate(frame.rotation, expand=True)
    image.format = image_format
    return image


def _decoded(file: BinaryIO, image_format: str, strict: bool) -> av.VideoFrame | None:
    """Decodes the first stream. An AVIF has more for its tiles and its alpha, and then `strict` gives None."""
    try:
        with _opened(file, image_format) as opened:
            streams = opened.streams.video
            if not streams or not (decoder := streams[0].codec_context) or (strict and len(streams) > 1):
                return None
            decoder.options = {"max_pixels": str(MAX_PIXELS)} | ({"err_detect": "crccheck+explode"} if strict else {})
            header = Colours(decoder.color_primaries, decoder.color_trc)
            frame = next(opened.decode(streams[0]), None)
    except av.FFmpegError as error:
        if is_the_machines(error):
            raise
        return None
    if frame:
        mend_matrix(frame)
        if header != (UNTAGGED, UNTAGGED):  # an AVIF's header outranks its bitstream
            frame.color_primaries, frame.color_trc = header
    return frame


def _opened(file: BinaryIO, image_format: str) -> InputContainer:
    file.seek(0)
    # With no decoder allowed as the file is opened, the picture is decoded only once, and within the limit.
    options = {"codec_whitelist": "none"}
    return av.open(file, "r", _DEMUXERS[image_format], container_options=options, metadata_errors="ignore")
