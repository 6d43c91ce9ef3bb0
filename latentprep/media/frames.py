"""A video stream's packets -> its frames."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import av
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from latentprep.media.colour import mend_matrix
from latentprep.media.container import has_only_decoding_times, no_frames
from latentprep.media.faults import is_the_machines

Packet = av.Packet
Decode = Callable[["Packet[VideoStream]"], list[av.VideoFrame]]

# WebM keeps alpha in a second bitstream, which FFmpeg's own decoders pass over.
_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
# In these, a packet that gives no picture is a lost frame. In older codecs it may say that the last frame stays.
_ONE_PICTURE_A_PACKET = ("h264", "hevc")
MOST_REORDERED = 16  # frames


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
            if started or is_the_machines(error):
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


class Losses:
    """Finds the packets that a decoder has dropped with no error, for which an earlier frame would stay on screen."""

    def __init__(self, stream: VideoStream) -> None:
        decoder = stream.codec_context
        self._applies = decoder.codec.canonical_name in _ONE_PICTURE_A_PACKET and not has_only_decoding_times(stream)
        self._awaited: set[int] = set()
        self._latest: int | None = None
        self._most_late = MOST_REORDERED + decoder.thread_count  # frames: as many as the decoder may hold
        # Some muxers stamp reordered frames in stored order. Then only a key frame shows that earlier ones are done.
        self._has_true_times = not decoder.has_b_frames

    def expect(self, packet: "Packet[VideoStream]") -> "Packet[VideoStream]":
        if self._applies and (pts := packet.pts) is not None and not packet.is_discard:
            self._awaited.add(pts)
            self._has_true_times |= self._latest is not None and pts < self._latest
            self._latest = pts
        return packet

    def marked(self, frames: Iterable[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, list[int]]]:
        """Gives each frame with the earlier times that had none.

        Where clips were joined without encoding, their timestamps overlap, and a frame that seems lost is only late.
        So frames are held back until it has come, or no longer can.
        """
        held = deque[tuple[av.VideoFrame, list[int]]]()
        try:
            for frame in frames:
                for _, lost in held:
                    if frame.pts in lost:
                        lost.remove(frame.pts)
                held.append((frame, self._before(frame)))
                while held and (len(held[0][1]) < 2 or len(held) > self._most_late):
                    yield held.popleft()
        except av.FFmpegError:
            yield from held
            raise
        yield from held

    def _before(self, frame: av.VideoFrame) -> list[int]:
        """Ticks a frame off, and gives once, in order, the earlier times that had no frame."""
        if (pts := frame.pts) is None:
            return []
        self._awaited.discard(pts)
        lost = sorted(each for each in self._awaited if each < pts) if self._has_true_times or frame.key_frame else []
        self._awaited.difference_update(lost)
        return lost
