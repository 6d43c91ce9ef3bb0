"""WebDataset: tar files that each hold rows of one bucket, as they are stored, for any recipe.

Rows are dealt to the tars by the leading bits of a hash of their id, with as many bits as keep a tar small. So the rows
are shuffled, and adding, editing or removing one leaves the other tars as they are.
"""

import json
import shlex
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from io import BytesIO
from typing import BinaryIO

import torch

from latentprep.export.serialising import write_torch
from latentprep.export.trainer import File, Group, Item, Row, Trainer
from latentprep.schema.hashing import digest
from latentprep.schema.samples import TRAIN, Sample
from latentprep.store.scratch import Scratch, packed, unpacked

TAR_BYTES = 256_000_000
_BITS = 60
_CONFIG = "dataset.json"


class WebDataset(Trainer):
    reads = r"[^/]+\.tar"
    needs_known_scale = False

    @cached_property
    def _dealt(self) -> Scratch:
        rows = Scratch("CREATE TABLE rows (series, hash, bytes, number, sample)")
        rows.run_for_each(
            "INSERT INTO rows VALUES (?, ?, ?, ?, ?)",
            (
                (_series_of(item), _hash_of(item.sample), _rough_size(item.sample), item.number, packed(item.sample))
                for item in self.items()
            ),
        )
        rows.run("CREATE INDEX by_hash ON rows (series, hash, bytes)")
        return rows

    def groups(self) -> Iterator[Group]:
        for (series,) in self._dealt.rows("SELECT DISTINCT series FROM rows ORDER BY series"):
            yield from self._tars(series, "")

    def _tars(self, series: str, bits: str) -> Iterator[Group]:
        """Gives the tars for the rows of a series whose hashes begin with these bits."""
        rows = "FROM rows WHERE series = ? AND hash BETWEEN ? AND ?"
        span = (series, int(bits.ljust(_BITS, "0"), 2), int(bits.ljust(_BITS, "1"), 2))
        count, size = self._dealt.run(f"SELECT count(*), sum(bytes) {rows}", *span).fetchone()
        if count > 1 and size > TAR_BYTES and len(bits) < _BITS:
            yield from self._tars(series, f"{bits}0")
            yield from self._tars(series, f"{bits}1")
        elif count:
            found = self._dealt.rows(f"SELECT number, sample {rows} ORDER BY hash", *span)
            items = [Item(number, unpacked(Sample, cell)) for number, cell in found]
            made_of = digest([self._row_made_of(item.sample) for item in items])
            key = f"{series}-{int(f'1{bits}', 2):06}.tar"  # with a leading 1, no two strings of bits give one number
            yield Group(items, [File(key, made_of, partial(_write_tar, [item.name for item in items]))])

    def _row_made_of(self, sample: Sample) -> str:
        plain = (sample.id, sample.file_name, sample.caption, sample.details, sample.kept, sample.fps)
        # Another row or source can add a column, or change its type, and then this row's JSON changes too.
        return self.made_of(sample, (), *plain, self.version.columns.kept_types, sample.features)

    def configs(self) -> dict[str, str]:
        scaling, listed = self.version.made_with.scaling, defaultdict[str, list[object]](list)
        for items, (tar,) in self.groups():  # a tar that is listed three times is read three times an epoch
            listed[items[0].sample.split] += [{"url": tar.key, "nsamples": len(items)}] * items[0].sample.repeats
        described = {
            "format": 1,
            "dataset": self.version.dataset,
            "recipe": self.recipe,
            "scaling": scaling and scaling.model_dump(mode="json"),
            "shards": listed.pop(TRAIN, []),
            **{f"{split}_shards": shards for split, shards in listed.items()},
        }
        return {_CONFIG: json.dumps(described, indent=1) + "\n"}

    def commands(self) -> list[str]:
        # A list, and not a pattern, in which the library would expand braces and variables.
        code = [
            "import json, sys, webdataset",
            f'listed = json.load(open(sys.argv[1] + "/{_CONFIG}"))["shards"]',
            'tars = [sys.argv[1] + "/" + each["url"] for each in listed]',
            "print(next(iter(webdataset.WebDataset(tars, shardshuffle=100).decode())).keys())",
        ]
        script = "\n".join(code)
        return [f"python -c '{script}' {shlex.quote(self.path())}"]

    def notes(self) -> list[str]:
        latents = self.version.made_with.latents
        return [
            f"Latents are {latents}. {_CONFIG} has the numbers." if latents else "Latents are as they were imported.",
            "Text has no padding. A tar holds one bucket, so make batches before you shuffle across tars.",
            "Each worker of each rank needs a tar of its own. With fewer tars than that, use fewer workers.",
            *self.held_out_note(f" {_CONFIG} lists their tars apart."),
        ]


def _series_of(item: Item) -> str:
    """The rows of a tar have one bucket and one split, and are repeated alike."""
    return item.folder + item.sample.bucket + f"-x{item.sample.repeats}" * (item.sample.repeats > 1)


def _hash_of(sample: Sample) -> int:
    return int(digest(sample.id)[: _BITS // 4], 16)


def _rough_size(sample: Sample) -> int:
    """It leaves out the caption's length, so that an edit moves no row to another tar."""
    return sample.width * sample.height * (sample.num_frames + 3) // 4 + 1_000_000


def _write_tar(names: list[str], file: BinaryIO, rows: Iterator[Row]) -> None:
    # With so large a buffer, a member is handed on whole, and is not copied piece by piece.
    with tarfile.TarFile(fileobj=file, mode="w", copybufsize=TAR_BYTES) as tar:
        for name, row in zip(names, rows, strict=True):
            for suffix, content in _members(row):
                member = tarfile.TarInfo(f"{name}.{suffix}")
                member.size = len(content)
                tar.addfile(member, BytesIO(content))


def _members(row: Row) -> Iterator[tuple[str, bytes]]:
    plain = {column: value for column, value in row.items() if not isinstance(value, torch.Tensor)}
    yield "json", json.dumps(plain, ensure_ascii=False).encode()
    yield "txt", row["caption"].encode()
    for column in (column for column in row if column not in plain):
        write_torch(content := BytesIO(), row[column])
        yield f"{column}.pth", content.getvalue()
