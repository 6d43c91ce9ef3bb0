"""Video files with the headers, codecs and timestamps that ordinary writers do not give."""

import struct
from fractions import Fraction

import av
import numpy as np

H264 = {"qp": "4", "bf": "2", "g": "12", "sc_threshold": "0"}


def flat(colour, frames=1, width=32, height=32):
    return np.full((frames, height, width, len(colour)), colour, np.uint8)


def ramp(frames, first=0):
    """Frame i is a grey of 16 + 3 i, so that its number survives lossy coding."""
    return np.concatenate([flat([16 + 3 * index] * 3) for index in range(first, first + frames)])


def numbers_of(frames):
    return np.round((frames[:, 0, 0, 1].astype(float) - 16) / 3).astype(int).tolist()


def encode(path, frames, codec="libx264", pix_fmt="yuv420p", options=None, fps=25, **tags):
    """Writes RGB or RGBA frames. `tags` are set on the encoder, and change no pixel."""
    with av.open(path, "w") as container:
        options = H264 if options is None and codec == "libx264" else options
        stream = container.add_stream(codec, rate=fps, pix_fmt=pix_fmt, options=dict(options or {}))
        stream.height, stream.width = frames[0].shape[:2]
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "rgba" if pixels.shape[2] == 4 else "rgb24"
            )
            frame = frame.reformat(format=pix_fmt, dst_color_range="MPEG" if "yuv" in pix_fmt else "JPEG")
            for name in tags.keys() & {"colorspace", "color_primaries", "color_trc"}:
                setattr(frame, name, tags[name])
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(source, path, edit=lambda packets: packets):
    """Copies the video's packets, as `edit` gives them, under the same header."""
    with av.open(source) as given, av.open(path, "w") as container:
        stream = container.add_stream_from_template(given.streams.video[0])
        for packet in edit([packet for packet in given.demux(video=0) if packet.size]):
            packet.stream = stream
            container.mux(packet)
    return path


def delayed(packets, seconds):
    for packet in packets:
        ticks = round(Fraction(seconds) / packet.time_base)
        packet.pts, packet.dts = packet.pts + ticks, None if packet.dts is None else packet.dts + ticks
    return packets


def joined(path, *parts):
    """Joins files end to end, as `cat` does."""
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def with_box(path, name, content):
    """Adds a box in front of an MP4's avcC. The header must end the file, as it does by default."""
    data, size = path.read_bytes(), 8 + len(content)
    place = data.rindex(b"avcC") - 4
    head = bytearray(data[:place])
    for parent in (b"avc1", b"stsd", b"stbl", b"minf", b"mdia", b"trak", b"moov"):
        start = head.rindex(parent) - 4
        struct.pack_into(">I", head, start, struct.unpack_from(">I", head, start)[0] + size)
    path.write_bytes(head + struct.pack(">I", size) + name + content + data[place:])
    return path


def with_clean_aperture(path, width, height, right=0, down=0):
    """The aperture is given by its size, and by how far its centre lies from the frame's."""
    return with_box(path, b"clap", struct.pack(">8i", width, 1, height, 1, right, 1, down, 1))


def with_dolby_vision(path, profile, compatibility):
    record = bytes([1, 0, profile << 1, 0b1101, compatibility << 4]).ljust(24, b"\0")
    return with_box(path, b"dvcC" if profile < 8 else b"dvvC", record)
