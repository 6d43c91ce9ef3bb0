"""FastVideo's own ways to list clips: videos2caption.json, merge.txt, and videos.txt with prompt.txt."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat, zip_longest
from posixpath import basename, dirname, join

from latentprep.config.reading import Reading
from latentprep.schema.errors import Rejected, SettingsError
from latentprep.schema.samples import ManifestKeys
from latentprep.sources.fields import Fields
from latentprep.sources.manifest import ManifestReader
from latentprep.sources.objects import Record
from latentprep.sources.texts import lines_of, open_text
from latentprep.store.scratch import Spool

_PROMPTS = ("prompt.txt", "prompts.txt")


@dataclass(frozen=True, slots=True)
class _Line:
    number: int
    text: str


def read_videos2caption(reader: ManifestReader, name: str) -> None:
    folder = reader.folder_of(name)
    reader.read(name, [join(folder, "videos"), folder])


def read_merge(reader: ManifestReader, name: str) -> None:
    """Each line is a folder of clips, a comma, and the JSON file that captions them."""
    pairs = []
    with reader.about(name):
        for line in _filled_lines(reader, name):
            if line.text.count(",") != 1:
                raise SettingsError(f"line {line.number} is not a folder and a JSON file, with a comma between them.")
            pairs.append(_locate(reader, name, *(part.strip().replace("\\", "/") for part in line.text.split(","))))
        if len(set(pairs)) < len(pairs):
            raise SettingsError("two of its lines lead to the same files. Write paths that start at its own folder.")
    for folder, manifest in pairs:
        reader.read(manifest, [folder])


def _locate(reader: ManifestReader, merge: str, folder: str, manifest: str) -> tuple[str, str]:
    """FastVideo's paths start where its script was run, so folders that both begin with are dropped until they fit."""
    files, here, given, reasons = reader.files, dirname(merge), manifest, []
    while True:
        try:
            return files.name_for(folder, here), files.find(files.name_for(manifest, here))
        except Rejected as rejected:
            reasons.append(rejected.detail)
        (first, _, folder), (same, more, manifest) = folder.partition("/"), manifest.partition("/")
        if first != same or not more or first == ".." or first.endswith(":"):
            raise SettingsError(f"it names {files.name_for(given, here)}. {reasons[0]}")


def read_line_by_line(reader: ManifestReader, name: str) -> None:
    """Line n of prompt.txt is the caption of line n of videos.txt."""
    spellings = reader.files.listed.spellings
    found = [each for prompts in _PROMPTS for each in spellings.find(join(dirname(name), prompts))]
    with reader.about(name):
        if len(found) != 1:
            raise SettingsError(f"it needs one file of captions beside it, prompt.txt, and there are {len(found)}.")
        paths = _filled_lines(reader, name)
    with reader.about(found[0]):
        pairs = _pair(paths, _filled_lines(reader, found[0]), basename(name))
    records = (Record(f"Line {n}", ("path", "caption"), (path, caption or None)) for n, path, caption in pairs)
    reader.add(name, records, [reader.folder_of(name)], Fields(Reading(), ManifestKeys()))


def _pair(paths: Spool[_Line], captions: Spool[_Line], other: str) -> Iterator[tuple[int, str, str]]:
    """Pairs lines of paths and captions. If blank lines could be gaps or mere spacing, it raises and does not guess."""
    last_path, last_caption = (max((line.number for line in lines), default=1) for lines in (paths, captions))
    if len(paths) == len(captions):
        in_step = all(path.number == caption.number for path, caption in zip(paths, captions, strict=True))
        if in_step or last_path != last_caption:
            return ((path.number, path.text, caption.text) for path, caption in zip(paths, captions, strict=True))
    elif last_path == last_caption:
        by_number = enumerate(zip_longest(_with_blanks(paths), _with_blanks(captions), fillvalue=""), start=1)
        return ((number, path, caption) for number, (path, caption) in by_number if path or caption)
    raise SettingsError(
        f"its {len(captions)} captions on {last_caption} lines do not pair up with the {len(paths)} paths on "
        f"{last_path} lines of {other}. Put each caption on the line of its clip."
    )


def _filled_lines(reader: ManifestReader, name: str) -> Spool[_Line]:
    with open_text(reader.files, name) as text:
        lines = (_Line(number, line.strip()) for number, line in enumerate(lines_of(text), start=1))
        return Spool(_Line, (line for line in lines if line.text))


def _with_blanks(lines: Spool[_Line]) -> Iterator[str]:
    reached = 0
    for line in lines:
        yield from repeat("", line.number - reached - 1)
        yield line.text
        reached = line.number


READERS = {"merge.txt": read_merge, "videos2caption.json": read_videos2caption, "videos.txt": read_line_by_line}
