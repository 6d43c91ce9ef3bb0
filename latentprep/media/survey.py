"""Finds the treatments that a video's pictures need, while decoding as few of them as it can."""

from contextlib import suppress
from typing import Any

import av
from av.video.stream import VideoStream

from latentprep.media.colour import Colours
from latentprep.media.container import Display, no_frames, seconds
from latentprep.media.filters import cropped
from latentprep.media.frames import Packet, alpha_decoder, frames_of
from latentprep.media.picture import has_alpha, over_white
from latentprep.media.treatments import Treatment

# FFmpeg's bitstream filters that give a key frame's parameter sets, which hold its size, its colours and its fields.
_PARAMETER_SETS = {
    "h264": "h264_mp4toannexb,extract_extradata",
    "hevc": "hevc_mp4toannexb,extract_extradata",
    "av1": "extract_extradata",
}
_BETWEEN_LOOKS = 1.0  # seconds, in a run of frames that are all key frames


class Survey:
    """It is given every packet in turn. It decodes the first frame, and each key frame that may begin something new.

    Any frame may be the first transparent one, so a video with an alpha channel is decoded until one is found.
    """

    def __init__(self, stream: VideoStream) -> None:
        self._stream, self._with_alpha = stream, alpha_decoder(stream)
        self.treatments: set[Treatment] = set()
        self._display: Display | None = None
        self._first_pts: int | None = None
        self._seeks_alpha = self._after_key = False
        self._looked_at, self._seen = 0.0, set[bytes]()
        self._passed_over: Packet[VideoStream] | None = None  # the latest key frame, if it has not been looked at
        self._filter = None
        if names := _PARAMETER_SETS.get(stream.codec_context.codec.canonical_name):
            with suppress(av.FFmpegError):
                self._filter = av.BitStreamFilterContext(names, stream)

    def add(self, packet: "Packet[VideoStream]") -> None:
        is_new = packet.is_keyframe and self._may_be_new(packet)
        self._after_key = packet.is_keyframe
        if self._display is None:
            if frames := list(frames_of([packet])):
                self._begin(frames[0])
                self._look_at(frames)
        elif self._seeks_alpha and not self._with_alpha:
            self._look_at(list(frames_of([packet])))
        elif is_new:
            self._look_at_key(packet)
        if self._with_alpha and self._display and "alpha" not in self.treatments:
            self._look_at(list(frames_of([packet], self._with_alpha)))

    def finish(self) -> tuple[Display, int | None]:
        """Gives the way the first frame is shown, and its timestamp."""
        if self._display is None:
            raise no_frames()
        if self._passed_over is not None and not self._seeks_alpha:
            self._look_at_key(self._passed_over)
        return self._display, self._first_pts

    def _begin(self, frame: av.VideoFrame) -> None:
        self._display, self._first_pts = Display.of(self._stream, frame), frame.pts
        # FFmpeg's GIF decoder gives white for transparent pixels by itself.
        self._seeks_alpha = has_alpha(frame) and self._stream.codec_context.name != "gif"

    def _look_at_key(self, key: "Packet[VideoStream]") -> None:
        """Decodes it alone. Damage is left for the windows that it touches to find."""
        self._stream.codec_context.flush_buffers()
        end: Packet[Any] = Packet()
        end.stream = self._stream
        self._look_at([*frames_of([key]), *frames_of([end])])

    def _may_be_new(self, key: "Packet[VideoStream]") -> bool:
        if parameters := self._parameter_sets(key):
            is_new = parameters not in self._seen
            self._seen.add(parameters)
            return is_new
        time = seconds(self._stream, key.pts or key.dts or 0)
        if self._after_key and 0 <= time - self._looked_at < _BETWEEN_LOOKS:
            self._passed_over = key
            return False
        self._looked_at, self._passed_over = time, None
        return True

    def _parameter_sets(self, key: "Packet[VideoStream]") -> bytes:
        if key.has_sidedata("new_extradata"):
            self._filter = None  # it knows only the header's, so every key frame from here on is decoded
        if self._filter:
            with suppress(av.FFmpegError):
                found = self._filter.filter(Packet(bytes(key)))  # a copy, since filtering empties a packet
                return b"".join(bytes(each.get_sidedata("new_extradata")) for each in found)
        return b""

    def _look_at(self, frames: list[av.VideoFrame]) -> None:
        assert self._display
        display = self._display
        for frame in frames:
            needs: dict[Treatment, bool] = {
                "alpha": over_white(cropped(frame, display.crop), display) is not None,
                "crop": display.crop.applies_to(frame),
                "fields": frame.interlaced_frame,
                "primaries": Colours.of(frame).has_own_primaries,
                "shape": display.size_of(frame) != (display.width, display.height),
            }
            self.treatments.update(name for name, is_needed in needs.items() if is_needed)
        self._seeks_alpha &= "alpha" not in self.treatments
