"""The doctor's trials of what a run reads and writes: the output, the source, the checkpoint and the disks."""

import shutil
import tempfile
import uuid
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path

from rich.filesize import decimal

from latentprep.config.runners import Local
from latentprep.doctor.findings import Results
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.encoders.files import FP8_WARNING, SINGLE_FILE
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.identify import identify
from latentprep.schema.errors import Missing, Rejected, SettingsError
from latentprep.schema.samples import NO_FILE
from latentprep.sources.composition import Composition
from latentprep.store.backend import Backend, Overlay
from latentprep.store.conditional import try_conditional_write
from latentprep.store.local import UNFINISHED, LocalBackend
from latentprep.store.locations import open_backend
from latentprep.store.shards import AT_ONCE
from latentprep.store.versions import Versions

_FILES_OPENED = 3
_open = partial(open_backend, patient=False)


class Data:
    """Later trials use what earlier ones found, and do without it if those failed."""

    def __init__(self, dataset: Dataset, scratch: Path) -> None:
        self._dataset = dataset
        self._writable: Backend | None = None
        # Where the hashes and captions of earlier runs are looked up: in the output, once that has proved readable.
        self._remembered: Backend = LocalBackend(scratch)
        self._checkpoint: Checkpoint | None = None

    def try_output(self) -> Results:
        store = _open(self._dataset.output)
        head = Versions(store).head(self._dataset.name)
        self._remembered = Overlay(store)
        key = UNFINISHED + uuid.uuid4().hex
        store.write(key, b"doctor")
        store.read(key)
        store.delete([key])
        self._writable = store
        holds = f"version {head.parent.number}" if head.parent else "no version yet"
        yield "ok", f"{store.url} can be listed, written, read and cleaned. It holds {holds}."
        if head.damage:
            yield "problem", str(head.damage)

    def try_conditional_writes(self) -> Results:
        if self._writable is None:
            yield "not tried", "The output must work first."
            return
        try_conditional_write(self._writable)
        yield "ok", "The output refuses to create a file twice."

    def try_source(self) -> Results:
        dataset = self._dataset
        source = Composition(dataset, dataset.recipe.manifest_keys, self._remembered, _open)
        lone = source.lone
        if lone and dataset.recipe.importable and not lone.has_clips() and (parquet := lone.parquet_files()):
            yield "ok", f"{dataset.source} has {len(parquet):,} parquet files to import."
            return
        listing = source.listing()
        inputs = len(listing.samples) + len(listing.rejections)
        if not inputs:
            raise SettingsError(f"select leaves out all {len(listing.excluded):,} inputs. `latentprep plan` says why.")
        if len(listing.rejections) > dataset.max_rejected * inputs or not listing.samples:
            found = f"{len(listing.rejections):,} of {inputs:,} inputs are rejected, more than max_rejected allows."
            raise SettingsError(f"{found} For example, {listing.rejections[0]} `latentprep plan` lists them all.")
        names = list(islice((each.file_name for each in listing.samples if each.media_type != NO_FILE), _FILES_OPENED))
        unusable = [f"{name}: {reason}" for name in names if (reason := self._why_unusable(source, name))]
        yield from (("warning", reason) for reason in unusable)
        opened = f"{len(names) - len(unusable)} of the first {len(names)} files open"
        holder = f"{dataset.source} has" if dataset.source else "The sources have"
        yield "ok", f"{holder} {inputs:,} inputs, and {opened}. `latentprep plan` shows which are long enough."

    def _why_unusable(self, source: Composition, name: str) -> str | None:
        from latentprep.media.isolation import isolated

        try:
            with source.files.local_file(name) as path, isolated(path, name, self._dataset.decode_timeout) as media:
                media.measure()
        except (Rejected, Missing) as rejected:
            return str(rejected)
        return None

    def try_checkpoint(self) -> Results:
        dataset, recipe = self._dataset, self._dataset.recipe
        checkpoint = identify(dataset.checkpoint_location, recipe, self._remembered, dataset.encoder_locations)
        recipe.planner(dataset, checkpoint)  # raises if the configs are another model's
        _require_whole_weights(checkpoint)
        self._checkpoint = checkpoint
        names = ", ".join(spec.name for spec in recipe.encoders)
        found = "The places that it names have" if checkpoint.elsewhere else f"{checkpoint.location} has"
        yield "ok", f"{found} {names}: {decimal(sum(checkpoint.sizes.values()))}."
        yield from (("warning", f"{checkpoint.origin_of(name)}: {FP8_WARNING}") for name in checkpoint.in_fp8)
        if checkpoint.stand_in:
            yield "warning", "Its weights are random. Do not train on what it makes."

    def weight_bytes(self) -> dict[str, int]:
        """The size of each encoder's files, if the checkpoint was found."""
        found = self._checkpoint
        return {spec.name: found.bytes_of(spec) for spec in self._dataset.recipe.encoders} if found else {}

    def try_disks(self) -> Results:
        """Needs that fall on one disk are added up."""
        shard = int(self._dataset.shard_size)
        needs = [(Path(tempfile.gettempdir()), AT_ONCE * shard, "temporary files (TMPDIR)")]
        if not self._dataset.output.startswith("s3://"):
            needs.append((Path(self._dataset.output), 2 * shard, "a shard and its features (output)"))
        needs += self._downloads()
        folders = [next(above for above in (folder, *folder.parents) if above.exists()) for folder, _, _ in needs]
        by_disk = Counter[int]()
        for folder, (_, size, _) in zip(folders, needs, strict=True):
            by_disk[folder.stat().st_dev] += size
        for folder, (_, _, purpose) in zip(folders, needs, strict=True):
            free, needed = shutil.disk_usage(folder).free, by_disk[folder.stat().st_dev]
            found = f"{folder} has {decimal(free)} free for {purpose}"
            if free < needed:
                yield "problem", f"{found}, and its disk needs {decimal(needed)}. Free some, or choose another."
            else:
                yield "ok", f"{found}."

    def _downloads(self) -> list[tuple[Path, int, str]]:
        checkpoint = self._checkpoint
        if checkpoint is None or not isinstance(self._dataset.runner, Local):
            return []
        if not (sizes := checkpoint.downloads(checkpoint.hashes)):
            return []
        from latentprep.encoders import hub

        lacking = sum(size for f, size in sizes.items() if not hub.cached(f.location, str(f.commit), f.name))
        return [(hub.cache_folder(), lacking, f"{decimal(lacking)} of weights (HF_HOME)")] if lacking else []


def _require_whole_weights(checkpoint: Checkpoint) -> None:
    """A download that was cut off, or a Git LFS pointer, would otherwise show only when its encoder is loaded."""
    from safetensors import SafetensorError, safe_open

    for name in checkpoint.hashes:
        origin = checkpoint.origin_of(name)
        try:  # a single file has been opened already
            if name.endswith(".safetensors") and not name.endswith(SINGLE_FILE) and origin.commit is None:
                safe_open(origin.fetch(), framework="pt")
        except SafetensorError as error:
            raise SettingsError(f"{origin} is not whole ({error}). Download it again.") from error
