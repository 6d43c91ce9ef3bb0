"""The treatments that only some files need, and that the first decoder of this DECODER_REVISION did not give them.

A file's treatments are part of its input keys. So a fix to the decoder moves the keys of the files whose frames it
changes, and no others. To add one, name it here, have `measure` report it, and raise PROBE_REVISION. A file that was
rejected before needs none, since nothing is stored for it.
"""

from collections.abc import Iterable
from typing import Literal

Treatment = Literal[
    "alpha",  # a video's transparent pixels are laid over white
    "crop",  # the container's header hides some of the frame
    "fields",  # interlaced frames are deinterlaced
    "hdr",  # a still is tone-mapped
    "primaries",  # wide primaries are converted to BT.709's
    "shape",  # later frames have another shape than the first
    "time",  # timestamps jump, and the gaps or overlaps are closed
]


def joined(treatments: Iterable[Treatment]) -> str:
    """Gives the one spelling that keys use. It is empty for a plain file."""
    return "+".join(sorted(set(treatments)))


def of_sound(treatments: str) -> str:
    """Keeps those of a file's treatments that change its sound."""
    return "time" if "time" in treatments.split("+") else ""
