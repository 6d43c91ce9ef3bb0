"""A video stream's packets -> its frames."""

from collections.abc import Callable, Iterable, Iterator

import av
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from latentprep.media.colour import mend_matrix
from latentprep.media.container import no_frames

Packet = av.Packet
Decode = Callable[["Packet[VideoStream]"], list[av.VideoFrame]]

# WebM keeps alpha in a second bitstream, which FFmpeg's own decoders pass over.
_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


def alpha_decoder(stream: VideoStream) -> Decode | None:
    """Gives a decoder that reads the stream's transparency, if the stream's own would not."""
    own = stream.codec_context
    metadata = {key.lower(): value for key, value in stream.metadata.items()}
    if metadata.get("alpha_mode") != "1" or own.name not in _WITH_ALPHA:
        return None
    decoder = av.CodecContext.create(_WITH_ALPHA[own.name], "r")
    assert isinstance(decoder, VideoCodecContext)
    decoder.options = dict(own.options)
    decoder.colorspace, decoder.color_range = own.colorspace, own.color_range
    decoder.color_primaries, decoder.color_trc = own.color_primaries, own.color_trc
    return decoder.decode


def frames_of(packets: Iterable["Packet[VideoStream]"], decode: Decode | None = None) -> Iterator[av.VideoFrame]:
    """Passes over what cannot be decoded before the first frame, as after a cut between key frames."""
    started = False
    for packet in packets:
        try:
            frames = decode(packet) if decode else packet.decode()
        except av.FFmpegError as error:
            if started or isinstance(error, MemoryError):
                raise
            continue
        for frame in frames:
            started = True
            mend_matrix(frame)
            yield frame


def first_frame(packets: Iterable["Packet[VideoStream]"]) -> av.VideoFrame:
    if (frame := next(frames_of(packets), None)) is None:
        raise no_frames()
    return frame
