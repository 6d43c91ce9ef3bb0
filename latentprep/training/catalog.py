"""Which rows a training job will read: a published version, a pulled folder, or a folder of FastVideo parquet."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import safetensors.torch
import torch

from latentprep.formats import RECIPE_COLUMN
from latentprep.formats.fastvideo import STORED_MASK
from latentprep.schema.columns import Columns, Scaling, tensor_names
from latentprep.schema.errors import DataError, LatentprepError, SettingsError
from latentprep.schema.hashing import digest
from latentprep.store.backend import THREADS, Backend, Entry
from latentprep.store.locations import open_backend
from latentprep.store.parallel import ahead
from latentprep.store.ranges import Footer, RangedFile
from latentprep.store.reading import pulled_in
from latentprep.store.shards import BUCKET_PATTERN, columns_in
from latentprep.store.uses import Uses, uses_of
from latentprep.store.version_file import EMPTY_CAPTION, FOOTERS, MARKER, PulledVersion, Version
from latentprep.store.versions import Versions
from latentprep.training.schedule import Numbers

log = logging.getLogger("latentprep")
T = TypeVar("T")


class File(NamedTuple):
    key: str
    size: int
    rows: int  # those that are live
    footer: Footer | None  # None if a reader has to fetch it
    dead: tuple[int, ...] = ()

    def place_of(self, live_row: int) -> int:
        """Gives the number that a live row has among all the file's rows."""
        for dead in self.dead:
            live_row += dead <= live_row
        return live_row


@dataclass(frozen=True)
class Catalog:
    """Live rows are numbered through the files, in order."""

    location: str
    version: Version | None
    identity: str  # the same for every copy of these rows
    files: list[File]
    buckets: dict[str, Numbers]
    recipe: str | None  # None for other people's parquet
    scaling: Scaling | None  # None if nothing says, or the files disagree
    pulled: bool = False

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def uses(self) -> Uses:
        if self.version and self.version.uses:
            return uses_of(open_backend(self.location), self.version)
        return Uses.plain(self.rows)

    def ids(self) -> Iterator[str]:
        """Reads the id of each row: from a version's table of samples, or else from the files."""
        store = open_backend(self.location)

        def ids_in(file: File) -> list[str]:
            metadata = (file.footer or Footer.fetch(store, file.key, file.size)).parse()
            return [str(row.get("id")) for row in RangedFile(store, file.key, file.size, metadata).values(["id"])]

        if self.version and not self.pulled:
            return (sample["id"] for sample in Versions(store).glance(self.version, ["id"]))
        return chain.from_iterable(ahead(ids_in, self.files, THREADS))

    def empty_caption(self, store: Backend) -> dict[str, torch.Tensor]:
        if self.version is None and self.recipe:
            raise SettingsError(f"{self.location} is only a part of a version. For empty_caption, give the whole.")
        if self.version is None or (named := self.version.empty_caption) is None:
            raise SettingsError(
                f"{self.location} has no embedding of the empty caption, since latentprep did not run its text "
                "encoder. Leave out empty_caption, and dropped rows get zeros."
            )
        return safetensors.torch.load(Versions(store).read_file(named, EMPTY_CAPTION if self.pulled else None))


def open_catalog(store: Backend, number: int | None) -> Catalog:
    if Versions(store).numbers():
        return _of_version(store, Versions(store).get(number))
    if store.stat(MARKER):
        return _of_version(store, pulled_in(store, number))
    entries = sorted(entry for entry in store.list() if _is_parquet(entry.key))
    if not entries:
        raise SettingsError(
            f"{store.url} is not a folder with a published version or *.parquet files in it. "
            "Give a dataset file's `output`, a pulled folder, or a folder of FastVideo parquet."
        )
    # A first run that has not published yet leaves parquet that is no dataset.
    if number is not None or any(re.fullmatch(r"runs/[^/]+/scan/samples\.parquet", entry.key) for entry in entries):
        raise SettingsError(f"{store.url} holds no published version.")
    return _of_files(store, entries)


def _is_parquet(key: str) -> bool:
    return key.endswith(".parquet") and not any(part.startswith(".") for part in key.split("/"))


def _of_version(store: Backend, version: Version) -> Catalog:
    """It needs only the version's own file, and never its table of samples."""
    pulled = isinstance(version, PulledVersion)
    shards = [file for _, file in version.shards_and_files] if isinstance(version, PulledVersion) else version.shards
    footers = Versions(store).footers(version, FOOTERS if pulled else None)
    files = [File(s.name if pulled else s.key, s.bytes, s.rows, footers.get(s.key), s.dead) for s in shards]
    parts, first = defaultdict(list), 0
    for shard in shards:
        parts[shard.bucket].append(np.arange(first, first + shard.rows))
        first += shard.rows
    buckets = {bucket: np.concatenate(numbers) for bucket, numbers in parts.items()}
    published = version.shards_as_published or version.shards
    identity = digest(version.number, [[s.sha256, s.dead] if s.dead else s.sha256 for s in published])
    recipe, scaling = version.columns.recipe, version.made_with.scaling
    return Catalog(store.url, version, identity, files, buckets, recipe, scaling, pulled)


class _Survey(NamedTuple):
    file: File
    tensors: frozenset[str]
    buckets: list[str]  # of each row
    columns: Columns | None  # if latentprep wrote the file
    our_ids: list[str]  # and only then, since others may repeat an id
    largest_group: int


def _of_files(store: Backend, entries: Sequence[Entry]) -> Catalog:
    with ThreadPoolExecutor(THREADS) as pool:
        surveys = list(pool.map(lambda entry: _survey(store, entry), entries))
    _require_one_dataset(store, surveys)
    numbers = defaultdict(list)
    for number, bucket in enumerate(bucket for survey in surveys for bucket in survey.buckets):
        numbers[bucket].append(number)
    if (largest := max(survey.largest_group for survey in surveys)) > 1:
        log.warning(
            f"{store.url} has row groups of up to {largest:,} rows, and reading a sample reads its group. "
            "`latentprep backfill` imports such a folder into shards that are much faster to read."
        )
    files = [survey.file for survey in surveys]
    identity = digest([(file.key, file.size, file.rows) for file in files])
    buckets = {bucket: np.array(rows) for bucket, rows in numbers.items()}
    recipe = _agreed([survey.columns.recipe if survey.columns else None for survey in surveys])
    noted = cache(partial(_scaling_above, store))
    scalings = [
        (each.columns.scaling or noted(each.file.key.rpartition("/")[0])) if each.columns else None for each in surveys
    ]
    return Catalog(store.url, None, identity, files, buckets, recipe, _agreed(scalings))


def _agreed(values: Sequence[T]) -> T | None:
    return values[0] if all(value == values[0] for value in values) else None


def _scaling_above(store: Backend, folder: str) -> Scaling | None:
    """The first release's shards do not say how they are scaled. The marker beside their bucket's folder does."""
    above, _, bucket = store.url_of(folder).rstrip("/").rpartition("/")
    with suppress(LatentprepError):  # there may be no such place, or no right to read it
        pulled = PulledVersion.load(open_backend(above), MARKER)
        return pulled.made_with.scaling if bucket in pulled.buckets else None
    return None


def _require_one_dataset(store: Backend, surveys: list[_Survey]) -> None:
    ours = Counter(name for survey in surveys for name in survey.our_ids)
    if ours and (len(ours) < ours.total() or re.search(rf"/shards(/{BUCKET_PATTERN})?$", store.url)):
        raise SettingsError(
            f"{store.url} can hold the rows of several versions. Give the dataset's `output`, or one pulled folder."
        )
    first = surveys[0]
    if other := next((survey for survey in surveys if survey.tensors != first.tensors), None):
        raise DataError(
            f"{store.url}: only one of {first.file.key} and {other.file.key} has {min(first.tensors ^ other.tensors)}. "
            "`latentprep backfill` imports such a folder into one schema."
        )


def _survey(store: Backend, entry: Entry) -> _Survey:
    """Buckets a file's rows by their latents' shapes, since some writers get the stated sizes wrong."""
    try:
        footer = Footer.fetch(store, entry.key, entry.size)
        metadata = footer.parse()
        names = metadata.schema.to_arrow_schema().names
        if RECIPE_COLUMN in names:
            raise DataError("it is read only as a part of its version. Give the `output`, or the whole pulled folder.")
        if "vae_latent_shape" not in names:
            raise DataError("it is not FastVideo parquet: it has no vae_latent_shape column.")
        if STORED_MASK in tensor_names(names):
            raise DataError("its text embeddings are padded and masked. Only unpadded ones can be read.")
        columns = columns_in(metadata.metadata)
        is_ours = columns is not None
        rows = list(RangedFile(store, entry.key, entry.size, metadata).values(["vae_latent_shape"] + ["id"] * is_ours))
    except DataError as error:
        raise DataError(f"{store.url_of(entry.key)}: {error}") from error
    return _Survey(
        File(entry.key, entry.size, metadata.num_rows, footer),
        frozenset(tensor_names(names)),
        [f"latent shape {row['vae_latent_shape']}" for row in rows],
        columns,
        [row["id"] for row in rows if is_ours],
        max((metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)), default=0),
    )
