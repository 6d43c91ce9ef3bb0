"""The size that a file's header promises. FFmpeg reads a cut-off MKV, WebM or AVI as a shorter clip, and is silent."""

from pathlib import Path

_EBML, _SEGMENT = bytes.fromhex("1a45dfa3"), bytes.fromhex("18538067")


def declared_size(path: Path) -> int:
    """In bytes. 0 for other containers, and for a recording that was written as a stream."""
    with path.open("rb") as file:
        head = file.read(256)
    if head.startswith(b"RIFF"):
        # Its own 8 bytes are not added, since a writer may have counted them already.
        return 0 if head[4:8] == b"\xff" * 4 else int.from_bytes(head[4:8], "little")
    if head.startswith(_EBML) and head.startswith(_SEGMENT, segment := _element_end(head, 0)):
        return _element_end(head, segment)
    return 0


def _element_end(head: bytes, start: int) -> int:
    """After a 4-byte id comes a size. Its first 1 bit marks its width, and all ones mean that it is unknown."""
    field = head[start + 4 : start + 12].ljust(8, b"\0")
    width = 9 - field[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(field[:width]) & unknown
    return 0 if size == unknown else start + 4 + width + size
