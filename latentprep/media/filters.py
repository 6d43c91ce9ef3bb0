"""FFmpeg's filters, run on single frames, so that a result never depends on where playing began."""

from collections.abc import Sequence

import av
from av.filter import Graph

from latentprep.media.header import Crop

_RULER = 3600  # a width that the usual pixel aspects scale to nearly whole numbers


def cropped(frame: av.VideoFrame, crop: Crop) -> av.VideoFrame:
    """Applies a header's crop with the arguments that the ffmpeg command uses."""
    if not crop.applies_to(frame):
        return frame
    size = f"w=iw-{crop.left + crop.right}:h=ih-{crop.top + crop.bottom}"
    return _graph([frame], "crop", f"{size}:x={crop.left}:y={crop.top}").vpull()


def deinterlaced(before: av.VideoFrame | None, frame: av.VideoFrame, after: av.VideoFrame | None) -> av.VideoFrame:
    """Keeps a frame's first field, and fills in the other lines from it and from the neighbouring frames."""
    frames = [each for each in (before, frame, after) if each is not None and _layout(each) == _layout(frame)]
    graph = _graph(frames, "bwdif", "mode=send_frame")
    if frames[0] is not frame:
        graph.vpull()
    return graph.vpull()


def pixel_aspect(frame: av.VideoFrame) -> float:
    """Gives the width over the height of a frame's own pixels. PyAV has no attribute for it, but a filter sees it."""
    return _graph([frame], "scale", f"w={_RULER}*sar:h=2:eval=frame:flags=neighbor").vpull().width / _RULER


def _layout(frame: av.VideoFrame) -> tuple[object, ...]:
    return frame.width, frame.height, frame.format.name


def _graph(frames: Sequence[av.VideoFrame], name: str, arguments: str) -> Graph:
    """Gives a graph of one filter, from which the results for these frames can be pulled."""
    graph, first = Graph(), frames[0]
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{first.width}x{first.height}",
        pix_fmt=first.format.name,
        time_base="1/1",
        pixel_aspect="1/1",
        colorspace=str(first.colorspace),
        range=str(first.color_range),
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    for frame in (*frames, None):
        source.push(frame)
    return graph
