"""WebDataset: tar files that each hold rows of one bucket, as they are stored, for any recipe.

Rows are dealt to the tars by the leading bits of a hash of their id, with as many bits as keep a tar small. So the rows
are shuffled, and adding, editing or removing one leaves the other tars as they are.
"""

import json
import shlex
import tarfile
from collections.abc import Iterator
from functools import cached_property, partial
from io import BytesIO
from typing import BinaryIO

import torch

from latentprep.export.serialising import write_torch
from latentprep.export.trainer import File, Group, Item, Row, Trainer
from latentprep.schema.hashing import digest
from latentprep.schema.samples import Sample
from latentprep.store.scratch import Scratch, packed, unpacked

TAR_BYTES = 256_000_000
_BITS = 60
_CONFIG = "dataset.json"


class WebDataset(Trainer):
    reads = r"[^/]+\.tar"
    needs_known_scale = False

    @cached_property
    def _dealt(self) -> Scratch:
        rows = Scratch("CREATE TABLE rows (bucket, hash, bytes, number, sample)")
        rows.run_for_each(
            "INSERT INTO rows VALUES (?, ?, ?, ?, ?)",
            (
                (sample.bucket, int(digest(sample.id)[: _BITS // 4], 16), _rough_size(sample), number, packed(sample))
                for number, sample in self.items()
            ),
        )
        rows.run("CREATE INDEX by_hash ON rows (bucket, hash, bytes)")
        return rows

    def groups(self) -> Iterator[Group]:
        for bucket in sorted(self.version.buckets):
            yield from self._tars(bucket, "")

    def _tars(self, bucket: str, bits: str) -> Iterator[Group]:
        """Gives the tars for the bucket's rows whose hashes begin with these bits."""
        rows = "FROM rows WHERE bucket = ? AND hash BETWEEN ? AND ?"
        span = (bucket, int(bits.ljust(_BITS, "0"), 2), int(bits.ljust(_BITS, "1"), 2))
        count, size = self._dealt.run(f"SELECT count(*), sum(bytes) {rows}", *span).fetchone()
        if count > 1 and size > TAR_BYTES and len(bits) < _BITS:
            yield from self._tars(bucket, f"{bits}0")
            yield from self._tars(bucket, f"{bits}1")
        elif count:
            found = self._dealt.rows(f"SELECT number, sample {rows} ORDER BY hash", *span)
            items = [Item(number, unpacked(Sample, cell)) for number, cell in found]
            made_of = digest([self._row_made_of(item.sample) for item in items])
            key = f"{bucket}-{int(f'1{bits}', 2):06}.tar"  # with a leading 1, no two strings of bits give one number
            yield Group(items, [File(key, made_of, partial(_write_tar, [item.name for item in items]))])

    def _row_made_of(self, sample: Sample) -> str:
        return self.made_of(sample, (), sample.id, sample.caption, sample.details, sample.fps, sample.features)

    def configs(self) -> dict[str, str]:
        scaling = self.version.made_with.scaling
        described = {
            "format": 1,
            "dataset": self.version.dataset,
            "recipe": self.recipe,
            "scaling": scaling and scaling.model_dump(mode="json"),
            "shards": [{"url": group.files[0].key, "nsamples": len(group.items)} for group in self.groups()],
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
        return [*self.fetching(), f"python -c '{script}' {shlex.quote(self.path())}"]

    def notes(self) -> list[str]:
        latents = self.version.made_with.latents
        return [
            f"Latents are {latents}. {_CONFIG} has the numbers." if latents else "Latents are as they were imported.",
            "Text has no padding. A tar holds one bucket, so make batches before you shuffle across tars.",
            "Each worker of each rank needs a tar of its own. With fewer tars than that, use fewer workers.",
        ]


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
