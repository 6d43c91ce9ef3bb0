"""`latentprep validate`: a published version, or any folder of FastVideo parquet."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from latentprep.formats.checks import Findings, check_file
from latentprep.recipes import rows_of
from latentprep.recipes.recipe import Rows
from latentprep.schema.columns import Columns
from latentprep.schema.errors import DataError, Missing, SettingsError
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Sample
from latentprep.store.backend import Backend
from latentprep.store.locations import absolute, open_backend
from latentprep.store.shards import RowFile, Shard, open_shard
from latentprep.store.versions import Version, Versions
from latentprep.upkeep.pull import pulled_version, unsound_shards


@dataclass
class Verdict:
    version: int | None = None
    files: int = 0
    rows: int = 0
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def validate(location: str, number: int | None, progress: Progress) -> Verdict:
    location = absolute(location)
    if location.endswith(".parquet"):
        folder, _, name = location.rpartition("/")
        if (root := open_backend(folder or "/")).stat(name):
            return _validate_files(root, [name], progress)
    root = open_backend(location)
    if number is not None or Versions(root).numbers():
        return _validate_version(root, Versions(root).get(number), progress)
    if keys := sorted(entry.key for entry in root.list() if entry.key.endswith(".parquet")):
        verdict = _validate_files(root, keys, progress)
        if pulled := pulled_version(Path(location)):
            unsound = unsound_shards(Path(location), pulled)
            verdict.errors += [f"{shard.name}: it is missing, or is not as it was pulled." for shard in unsound]
        return verdict
    raise SettingsError(f"{location} holds neither a published version nor any *.parquet file.")


def check_shard(store: Backend, shard: Shard, columns: Columns, samples: Sequence[Sample]) -> list[str]:
    """Read one of our shards back from the store, and hold it to the samples that it should have."""
    try:
        with open_shard(store, shard) as file:
            findings = check_file(file, columns)
        errors = [*findings.errors, *_check_packing(file, findings), *repeated_ids(row["id"] for row in findings.rows)]
        errors = errors or list(_compare(findings.rows, samples, rows_of(columns)))
    except (DataError, Missing) as error:
        errors = [str(error)]
    return [f"{shard.key}: {error}" for error in errors]


def _check_packing(file: RowFile, findings: Findings) -> Iterator[str]:
    """Asked of shards only: someone's filtered copy of one has our footer, and need not be packed as we pack."""
    if file.num_groups != file.num_rows:
        yield f"it has {file.num_rows} rows in {file.num_groups} row groups, not one in each."
    if len({(row["width"], row["height"], row.get("num_frames")) for row in findings.rows}) > 1:
        yield "it mixes rows of different sizes."


def repeated_ids(ids: Iterable[str]) -> list[str]:
    return [f"the id {name!r} is used {count} times." for name, count in Counter(ids).items() if count > 1]


def _compare(rows: list[dict[str, Any]], samples: Sequence[Sample], expected: Rows) -> Iterator[str]:
    found, planned = [row["id"] for row in rows], [sample.id for sample in samples]
    if found != planned:
        yield from (f"the sample {name!r} is neither a row nor a rejection." for name in sorted({*planned} - {*found}))
        yield from (f"row {name!r} does not belong in this shard." for name in sorted({*found} - {*planned}))
        yield "its rows are not the planned ones, in the planned order."
        return
    for row, sample in zip(rows, samples, strict=True):
        for name, value in expected.metadata(sample).items():
            if row[name] != value:
                yield f"row {sample.id!r}: {name} is not the sample's."


def _validate_version(store: Backend, version: Version, progress: Progress) -> Verdict:
    samples, rejections = Versions(store).samples(version), Versions(store).rejections(version)
    verdict = Verdict(version.number, len(version.shards), version.rows)
    verdict.errors += repeated_ids(sample.id for sample in samples)
    if len(samples) != version.rows or len(samples) + len(rejections) != version.inputs:
        verdict.errors.append(f"{len(samples)} rows and {len(rejections)} rejections of {version.inputs} inputs.")
    for key in filter(None, [version.footers, version.empty_caption]):
        try:
            Versions(store).read_file(key)
        except (DataError, Missing) as error:
            verdict.errors.append(str(error))
    if version.made_with.stand_in:
        verdict.warnings.append("It was made with random weights. Do not train on it.")
    progress.expect("validate", len(version.shards))
    for shard, rows in version.rows_by_shard(samples):
        verdict.errors += check_shard(store, shard, version.columns, rows)
        progress.advance("validate")
    if verdict.errors:
        verdict.warnings.append("To mend a damaged shard, delete it and run a refresh. No encoder runs for that.")
    return verdict


def _validate_files(root: Backend, keys: list[str], progress: Progress) -> Verdict:
    verdict = Verdict(files=len(keys))
    ids: list[str] = []
    warnings: Counter[str] = Counter()
    first_seen: dict[str, str] = {}
    progress.expect("validate", len(keys))
    for key in keys:
        try:
            with root.local_file(key) as path, RowFile(path) as file:
                findings = check_file(file, file.columns)
        except (DataError, Missing) as error:
            findings = Findings(errors=[str(error)])
        verdict.errors += [f"{key}: {error}" for error in findings.errors]
        ids += [row["id"] for row in findings.rows]
        warnings.update(findings.warnings)
        first_seen = dict.fromkeys(findings.warnings, key) | first_seen
        progress.advance("validate")
    verdict.rows = len(ids)
    verdict.errors += repeated_ids(ids)
    verdict.warnings = [f"{count} rows, first in {first_seen[text]}: {text}" for text, count in warnings.items()]
    return verdict
