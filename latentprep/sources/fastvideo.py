"""FastVideo's own ways to list clips: videos2caption.json, merge.txt, and videos.txt with prompt.txt."""

from posixpath import basename, dirname, join

from latentprep.config.dataset_file import ColumnNames
from latentprep.schema.errors import Rejected, SettingsError
from latentprep.schema.samples import ManifestKeys
from latentprep.sources.fields import Fields
from latentprep.sources.manifest import ManifestReader
from latentprep.sources.names import Names
from latentprep.sources.records import Record, read_text

_PROMPTS = ("prompt.txt", "prompts.txt")


def read_videos2caption(reader: ManifestReader, name: str) -> None:
    reader.read(name, [join(dirname(name), "videos"), dirname(name)])


def read_merge(reader: ManifestReader, name: str) -> None:
    """Each line is a folder of clips, a comma, and the JSON file that captions them."""
    pairs = []
    with reader.about(name):
        for number, line in enumerate(_lines(reader, name), start=1):
            if line.count(",") == 1:
                pairs.append(_locate(reader, name, *(part.strip().replace("\\", "/") for part in line.split(","))))
            elif line:
                raise SettingsError(f"line {number} is not a folder and a JSON file, with a comma between them.")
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
    names = Names(reader.files.inside)
    found = [each for prompts in _PROMPTS for each in names.find(join(dirname(name), prompts))]
    with reader.about(name):
        if len(found) != 1:
            raise SettingsError(f"it needs one file of captions beside it, prompt.txt, and there are {len(found)}.")
        paths = _lines(reader, name)
    with reader.about(found[0]):
        pairs = _pair(paths, _lines(reader, found[0]), basename(name))
    records = (Record(f"Line {n}", ("path", "caption"), (path, caption or None)) for n, path, caption in pairs)
    reader.add(name, records, [dirname(name)], Fields(ColumnNames(), ManifestKeys()))


def _pair(paths: list[str], captions: list[str], other: str) -> list[tuple[int, str, str]]:
    """Pairs lines of paths and captions. If blank lines could be gaps or mere spacing, it raises and does not guess."""
    at, captioned = ([n for n, line in enumerate(lines) if line] for lines in (paths, captions))
    if len(at) == len(captioned) and (at == captioned or len(paths) != len(captions)):
        return [(n + 1, paths[n], captions[m]) for n, m in zip(at, captioned, strict=True)]
    if len(at) != len(captioned) and len(paths) == len(captions):
        return [(n, *pair) for n, pair in enumerate(zip(paths, captions, strict=True), start=1) if any(pair)]
    raise SettingsError(
        f"its {len(captioned)} captions on {len(captions)} lines do not pair up with the {len(at)} paths on "
        f"{len(paths)} lines of {other}. Put each caption on the line of its clip."
    )


def _lines(reader: ManifestReader, name: str) -> list[str]:
    return [line.strip() for line in read_text(reader.files, name).rstrip().split("\n")]


READERS = {"merge.txt": read_merge, "videos2caption.json": read_videos2caption, "videos.txt": read_line_by_line}
