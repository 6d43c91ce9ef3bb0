"""Which rows a training job will read: a published version, a pulled folder, or a folder of FastVideo parquet."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch

from latentprep.columns import tensor_names
from latentprep.errors import DataError, SettingsError
from latentprep.hashing import digest
from latentprep.pull import EMPTY_CAPTION, MARKER
from latentprep.store.backend import THREADS, Backend, Entry
from latentprep.store.ranges import Footer, RangedFile
from latentprep.store.versions import Version, Versions, as_named
from latentprep.training.collator import MASKS
from latentprep.training.schedule import Numbers

log = logging.getLogger("latentprep")


class File(NamedTuple):
    key: str
    size: int
    rows: int
    footer: Footer | None  # None until it has been fetched


@dataclass(frozen=True)
class Catalog:
    """Rows are numbered through the files, in order."""

    location: str
    version: Version | None
    identity: str  # the same for every copy of these rows
    files: list[File]
    buckets: dict[str, Numbers]
    pulled: bool = False

    def empty_caption(self, store: Backend) -> dict[str, torch.Tensor]:
        if self.version is None or (named := self.version.empty_caption) is None:
            raise SettingsError(
                f"{self.location} has no embedding of the empty caption, since latentprep did not run its text "
                "encoder. Leave out empty_caption, and dropped rows get zeros."
            )
        key = EMPTY_CAPTION if self.pulled else named
        return safetensors.torch.load(as_named(named, store.read(key), store.url_of(key)))


def open_catalog(store: Backend, number: int | None) -> Catalog:
    versions = Versions(store)
    if versions.numbers():
        version = versions.get(number)
        footers = versions.footers(version)
        files = [File(shard.key, shard.bytes, shard.rows, footers.get(shard.key)) for shard in version.shards]
        return _of_version(store, version, files, pulled=False)
    if store.stat(MARKER):
        version = Version.load(store, MARKER)
        if number not in (None, version.number):
            raise SettingsError(f"{store.url} holds version {version.number}, not {number}. Pull that one.")
        files = [File(shard.name, shard.bytes, shard.rows, None) for shard in version.shards]
        return _of_version(store, version, files, pulled=True)
    entries = sorted(entry for entry in store.list() if _is_parquet(entry.key))
    # A first run that has not published yet leaves parquet that is no dataset.
    if number is not None or not entries or any(entry.key.startswith("runs/") for entry in entries):
        also = "" if entries else ", and no *.parquet file"
        raise SettingsError(f"{store.url} holds no published version{also}. Give a dataset file's `output`.")
    return _of_files(store, entries)


def _is_parquet(key: str) -> bool:
    return key.endswith(".parquet") and not any(part.startswith(".") for part in key.split("/"))


def _of_version(store: Backend, version: Version, files: list[File], pulled: bool) -> Catalog:
    parts, first = defaultdict(list), 0
    for shard in version.shards:
        parts[shard.bucket].append(np.arange(first, first + shard.rows))
        first += shard.rows
    buckets = {bucket: np.concatenate(numbers) for bucket, numbers in parts.items()}
    identity = digest(version.number, [shard.sha256 for shard in version.shards])
    return Catalog(store.url, version, identity, files, buckets, pulled)


def _of_files(store: Backend, entries: Sequence[Entry]) -> Catalog:
    with ThreadPoolExecutor(THREADS) as pool:
        surveys = list(pool.map(lambda entry: _survey(store, entry), entries))
    numbers = defaultdict(list)
    for number, bucket in enumerate(bucket for _, buckets, _ in surveys for bucket in buckets):
        numbers[bucket].append(number)
    if (largest := max(group for _, _, group in surveys)) > 1:
        log.warning(
            f"{store.url} has row groups of up to {largest:,} rows, and reading a sample reads its group. "
            "`latentprep backfill` imports such a folder into shards that are much faster to read."
        )
    files = [file for file, _, _ in surveys]
    identity = digest([(file.key, file.size, file.rows) for file in files])
    return Catalog(store.url, None, identity, files, {bucket: np.array(rows) for bucket, rows in numbers.items()})


def _survey(store: Backend, entry: Entry) -> tuple[File, list[str], int]:
    """Also each row's bucket, and the largest row group. Only shapes are believed: some writers get the sizes wrong."""
    try:
        footer = Footer.fetch(store, entry.key, entry.size)
        metadata = footer.parse()
        names = metadata.schema.to_arrow_schema().names
        if "vae_latent_shape" not in names:
            raise DataError("it is not FastVideo parquet: it has no vae_latent_shape column.")
        if MASKS["text_embedding"] in tensor_names(names):
            raise DataError("its text embeddings are padded and masked. Only unpadded ones can be read.")
        rows = RangedFile(store, entry.key, entry.size, metadata).values(["vae_latent_shape"])
        buckets = [f"latent shape {row['vae_latent_shape']}" for row in rows]
    except DataError as error:
        raise DataError(f"{store.url_of(entry.key)}: {error}") from error
    largest = max((metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)), default=0)
    return File(entry.key, entry.size, metadata.num_rows, footer), buckets, largest
