"""The host's folders that one batch needs in its container, where they appear under the same paths."""

from collections.abc import Iterable, Iterator
from os.path import normpath
from pathlib import Path

from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline.artifacts import Planned
from latentprep.pipeline.run import Run


def folders_to_read(run: Run, spec: EncoderSpec, batch: int) -> list[Path]:
    needed, checkpoint = set[Path](), run.settings.checkpoint
    for origin in map(checkpoint.origin_of, checkpoint.files_of(spec)):
        if origin.commit is None:
            needed |= _with_links(Path(origin.location), [origin.name])
    work = Planned(run.folder).work(spec).read(batch) if spec.reads_files else []
    located = [run.source.files.locate(item.file_name) for item in work]
    files = {
        source.url_of(source.holder_of(name)) for source, name in located if not source.url_of(name).startswith("s3://")
    }
    for place in {place for source, _ in located for place in source.places}:
        names = [file.removeprefix(f"{place}/") for file in files if file.startswith(f"{place}/")]
        if names:
            needed |= _with_links(Path(place), names)
    return sorted(folder for folder in needed if needed.isdisjoint(folder.parents))


def _with_links(root: Path, names: Iterable[str]) -> set[Path]:
    """Sources are often made of links, and so is a checkpoint in the hub's cache."""
    return {root, *(folder for name in names if (root / name).exists() for folder in _led_to(root, root / name))}


def _led_to(root: Path, file: Path) -> Iterator[Path]:
    """The folders outside `root` that links pass through on the way to a file in it."""
    step = root
    for part in file.relative_to(root).parts:
        step /= part
        if step.is_symlink():
            onward = Path(normpath(step.parent / step.readlink() / file.relative_to(step)))
            if not onward.is_relative_to(root):
                root = onward.parent
                yield root
            yield from _led_to(root, onward)
            return
