"""A dataset's sources as one: their files under one set of names, and their inputs as `select` and `captions` say."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

from latentprep.config.dataset_file import DatasetFile
from latentprep.config.reading import Captions, Part, Select
from latentprep.schema.errors import RunFailed, SettingsError
from latentprep.schema.hashing import digest
from latentprep.schema.samples import TRAIN, Attachment, ManifestKeys, Notice, Sample
from latentprep.sources.files import SourceFiles
from latentprep.sources.listing import Listing
from latentprep.sources.other_columns import widest
from latentprep.sources.scanning import Scanner
from latentprep.sources.selection import matching_glob, within_limit
from latentprep.store.backend import Backend
from latentprep.store.index import Stamped
from latentprep.store.locations import Opener
from latentprep.store.scratch import Spool, Strings

Input = TypeVar("Input", Sample, Notice)


class DatasetFiles:
    """The files of all sources. A name begins with its source's, if that has one."""

    def __init__(self, by_source: Mapping[str, SourceFiles]) -> None:
        self.by_source = by_source

    def locate(self, name: str) -> tuple[SourceFiles, str]:
        """Gives a file's source, and its name there."""
        source, _, rest = ("", "", name) if "" in self.by_source else name.partition("/")
        return self.by_source[source], rest

    def __contains__(self, name: str) -> bool:
        files, own = self.locate(name)
        return files.has(own)

    def stamp(self, name: str) -> str:
        return SourceFiles.stamp(*self.locate(name))

    def url_of(self, name: str) -> str:
        return SourceFiles.url_of(*self.locate(name))

    def local_file(self, name: str) -> AbstractContextManager[Path]:
        return SourceFiles.local_file(*self.locate(name))

    @property
    def digest(self) -> str:
        """Changes with the name or stamp of any file. It takes one listing of each source, and no read."""
        return digest({name: files.listed.digest for name, files in self.by_source.items()})


class Composition:
    def __init__(self, dataset: DatasetFile, keys: ManifestKeys, store: Backend, opener: Opener) -> None:
        self._dataset, self._keys = dataset, keys
        self._scanners = {part.name: Scanner(part, keys, store, opener, part.name) for part in dataset.parts}
        self.files = DatasetFiles({name: scanner.files for name, scanner in self._scanners.items()})
        self.lone = self._scanners.get("")  # only a lone `source` may be parquet to import

    def listing(self) -> Listing:
        """Every input is a sample, a rejection or an exclusion."""
        parts = [(part, self._read(part)) for part in self._dataset.parts]
        kept = self._kept_types(parts)
        whole = parts[0][1] if self.lone else _joined(parts)
        if self._dataset.sources and (limit := self._dataset.select.limit):
            whole = _limited(whole, limit)
        return replace(whole, kept=kept)

    def _read(self, part: Part) -> Listing:
        with _about(part):
            scanner = self._scanners[part.name]
            if part.name and not scanner.has_clips() and scanner.parquet_files():
                raise SettingsError("parquet is imported only as a lone `source`. Mix the datasets in the loader.")
            listing = scanner.pair_with_captions()
            if not (listing.samples or listing.rejections or listing.excluded):
                advice = "Put clip.mp4 beside clip.txt, or give a manifest."
                if any(scanner.files.listed.apart_from_media([".gz", ".tgz", ".zst", ".xz", ".bz2", ".zip"])):
                    advice += " Compressed archives are not read: unpack them, to files or to plain .tar shards."
                raise RunFailed(f"{part.source} holds no clips. {advice}")
            if unknown := next(filter(listing.columns.lacks, part.select.where), None):
                shared = " To filter only one source, put `where` under it." if part.name else ""
                found = f"{part.source} has no column {unknown!r}. {listing.columns.in_words()}.{shared}"
                raise SettingsError(f"select.where: {found}")
        if part.name or part.captions != Captions():
            listing = _as_part(listing, part)
        if part.select.exclude:
            listing = _without_excluded(listing, part)
        if not self._keys.details:
            _warn_of_split_folders(listing, part)
        return _limited(listing, part.select.limit) if part.select.limit else listing

    def _kept_types(self, parts: list[tuple[Part, Listing]]) -> dict[str, str]:
        """A source that lacks a kept column has nulls in it. Some source must have it."""
        keeping = defaultdict(list)
        for part, listing in parts:
            for column, name in part.manifest.kept:
                keeping[name].append((part, column, listing.columns))
        for found in keeping.values():
            if all(columns.lacks(column) for _, column, columns in found):
                part, column, columns = max(found, key=lambda each: len(each[2].seen))
                raise SettingsError(f"manifest.keep: {part.source} has no column {column!r}. {columns.in_words()}.")
        return {
            name: widest(columns.types[name] for *_, columns in found if name in columns.types)
            for name, found in keeping.items()
        }


def with_captions(sample: Sample, captions: Captions) -> Sample:
    """Puts the prefix and suffix round a sample's own caption, in place of any that it had."""
    prefix, suffix = captions.prefix, captions.suffix
    caption = prefix + sample.own_caption + suffix
    return replace(sample, caption=caption, prefix_length=len(prefix), suffix_length=len(suffix))


@contextmanager
def _about(part: Part) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        if not part.name:
            raise
        raise SettingsError(f"sources, {part.name}: {error}") from None


def _as_part(listing: Listing, part: Part) -> Listing:
    """Gives the inputs their source's name and captions."""

    def named(each: Input) -> Input:
        return replace(each, id=each.id and part.prefix + each.id, file_name=part.prefix + each.file_name)

    def sample_of(given: Sample) -> Sample:
        attachments = [Attachment(each | {"name": part.prefix + each["name"]}) for each in given.attachments]  # type: ignore[misc]
        return with_captions(replace(named(given), attachments=attachments), part.captions)

    has_words = bool((part.captions.prefix + part.captions.suffix).strip())
    return replace(
        listing,
        samples=Spool(Sample, map(sample_of, listing.samples)),
        files=Spool(Stamped, (Stamped(part.prefix + file.file_name, file.stamp) for file in listing.files)),
        rejections=[named(each) for each in listing.rejections],
        warnings=[named(each) for each in listing.warnings if not (has_words and each.reason == "empty_caption")],
        excluded=Spool(Notice, (named(each) for each in listing.excluded)),
    )


def _joined(parts: list[tuple[Part, Listing]]) -> Listing:
    listings = [listing for _, listing in parts]
    return Listing(
        samples=Spool(Sample, chain(*(each.samples for each in listings))),
        files=Spool(Stamped, chain(*(each.files for each in listings))),
        excluded=Spool(Notice, chain(*(each.excluded for each in listings))),
        rejections=[notice for each in listings for notice in each.rejections],
        warnings=[notice for each in listings for notice in each.warnings],
        lasting=all(each.lasting for each in listings),
    )


def _without_excluded(listing: Listing, part: Part) -> Listing:
    def rule(each: Sample | Notice) -> str | None:
        glob = matching_glob(part.select.exclude, part, each.file_name)
        return glob and f"exclude {glob}"

    return _without(listing, rule)


def _limited(listing: Listing, limit: int) -> Listing:
    is_within = within_limit(chain[Sample | Notice](listing.samples, listing.rejections), limit)
    return _without(listing, lambda each: None if is_within(each) else f"limit {limit}")


def _without(listing: Listing, rule: Callable[[Sample | Notice], str | None]) -> Listing:
    """Moves the inputs for which `rule` gives a name among the exclusions. Their files are then never opened."""
    gone = Strings()

    def stays(each: Sample | Notice) -> bool:
        if name := rule(each):
            listing.excluded.append(Notice(each.id, each.file_name, name, ""))
            gone.add(each.id)
        return not name

    samples, rejections = Spool(Sample, filter(stays, listing.samples)), [*filter(stays, listing.rejections)]
    read = Strings(name for s in samples for name in (s.file_name, *(each["name"] for each in s.attachments)))
    files = Spool(Stamped, (file for file in listing.files if file.file_name in read))
    warnings = [each for each in listing.warnings if each.id not in gone]
    return replace(listing, samples=samples, files=files, rejections=rejections, warnings=warnings)


def _warn_of_split_folders(listing: Listing, part: Part) -> None:
    """Folders of caption files were always read as one, so their names alone hold nothing out."""
    if part.select.holdout == Select().holdout and (folder := listing.unused_split):
        advice = f'To hold it out, set `select: {{holdout: ["{folder}/**"]}}`.'
        listing.warn(part.prefix + folder, "split_folder", f"Its files are in the split {TRAIN}. {advice}")
