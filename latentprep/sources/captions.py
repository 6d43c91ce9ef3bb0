"""Reading caption files, each only once for as long as it stays the same."""

from collections.abc import Iterator
from dataclasses import dataclass

from latentprep.schema.errors import Missing
from latentprep.sources.files import SourceFiles
from latentprep.sources.listing import MAX_CAPTION_BYTES, decode_text
from latentprep.store.backend import THREADS, Backend
from latentprep.store.index import GrowingIndex, Stamped
from latentprep.store.parallel import ahead
from latentprep.store.scratch import Keyed, Spool


@dataclass(frozen=True, slots=True)
class Caption(Stamped):
    """What a caption file holds, or why it cannot be used."""

    text: str = ""
    fault: str = ""


@dataclass(frozen=True, slots=True)
class Sidecar(Stamped):
    size: int


def read_captions(root: SourceFiles, sidecars: Iterator[Sidecar], store: Backend, source: str) -> Keyed[Caption]:
    """Gives the captions by their files' names. Only the files that changed since the last scan are read."""
    index, unread = GrowingIndex(store, f"captions-of-{source}" if source else "captions", Caption), Spool(Sidecar)

    def known() -> Iterator[Caption]:
        for sidecar in sidecars:
            if caption := index.get(sidecar.file_name, sidecar.stamp):
                yield caption
            else:
                unread.append(sidecar)

    captions = Keyed(Caption, known())
    if unread or index.pieces or len(captions) != len(index.known):
        with index.growing("scan") as remember:
            for caption in ahead(lambda sidecar: _read_caption(root, sidecar), unread, THREADS, waiting=4 * THREADS):
                remember(caption)
                captions.update([caption])
        index.write(captions)
    return captions


def _read_caption(root: SourceFiles, sidecar: Sidecar) -> Caption:
    name, stamp = sidecar.file_name, sidecar.stamp
    if sidecar.size > MAX_CAPTION_BYTES:
        return Caption(name, stamp, fault=f"{name} is larger than {MAX_CAPTION_BYTES:,} bytes. Shorten it.")
    try:
        text = decode_text(root.read(name))
    except Missing:
        return Caption(name, "", fault=f"{name} is a broken link, or was removed during the scan.")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # also UTF-16 with no byte-order mark
        return Caption(name, stamp, fault=f"{name} is not UTF-8 text. Save it as UTF-8.")
    # The space round a caption comes from the editor, and would change the embedding.
    return Caption(name, stamp, text.strip())
