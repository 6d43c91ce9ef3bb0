"""`latentprep validate`: a published version, or any folder of FastVideo parquet."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from latentprep.config.sections import absolute
from latentprep.formats.checks import Findings, check_file, check_ours
from latentprep.formats.fastvideo.foreign import check_foreign
from latentprep.recipes import rows_of
from latentprep.schema.errors import DataError, Missing, SettingsError
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Sample, id_repeated, repeated_ids
from latentprep.store.backend import Backend
from latentprep.store.locations import open_backend
from latentprep.store.parallel import ahead
from latentprep.store.scratch import Counts, Spool
from latentprep.store.shards import AT_ONCE, RowFile, Shard, open_shard
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions
from latentprep.upkeep.pull import pulled_version, unsound_files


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
            unsound = unsound_files(Path(location), pulled)
            verdict.errors += [f"{shard.name}: it is missing, or is not as it was pulled." for shard in unsound]
        return verdict
    raise SettingsError(f"{location} holds neither a published version nor any *.parquet file.")


def _validate_version(store: Backend, version: Version, progress: Progress) -> Verdict:
    versions, verdict = Versions(store), Verdict(version.number, len(version.shards), version.rows)
    samples, rejections, ids = Spool(Sample, versions.samples(version)), versions.rejections(version), Counts()
    for sample in samples:
        ids.add(sample.id)
    verdict.errors += [id_repeated(name, count) for name, count in ids.repeated()]
    if len(samples) != version.rows or len(samples) + len(rejections) != version.inputs:
        verdict.errors.append(f"{len(samples)} rows and {len(rejections)} rejections of {version.inputs} inputs.")
    for key in filter(None, [version.footers, version.empty_caption, version.uses]):
        try:
            versions.read_file(key)
        except (DataError, Missing) as error:
            verdict.errors.append(str(error))
    if version.made_with.stand_in:
        verdict.warnings.append("It was made with random weights. Do not train on it.")
    progress.expect("validate", len(version.shards))
    rows = rows_of(version.columns)

    def errors_in(shard_and_samples: tuple[Shard, list[Sample]]) -> list[str]:
        shard, its_samples = shard_and_samples
        try:
            with open_shard(store, shard) as file:
                errors = check_file(file, shard, version.columns, its_samples, rows)
        except (DataError, Missing) as error:
            errors = [str(error)]
        if [(each.shard, each.row) for each in its_samples] != [(shard.key, row) for row in shard.live]:
            errors.append("the version and its table of samples differ on which of its rows are live.")
        return [f"{shard.key}: {error}" for error in errors]

    for errors in ahead(errors_in, version.rows_by_shard(samples), AT_ONCE):
        verdict.errors += errors
        progress.advance("validate")
    if verdict.errors:
        command = shlex.join(["latentprep", "mend", store.url, "--version", str(version.number)])
        verdict.warnings.append(f"To write damaged or missing shards again from their features, run `{command}`.")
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
                ours = file.columns
                findings = check_ours(file, ours, rows_of(ours)) if ours else check_foreign(file)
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
