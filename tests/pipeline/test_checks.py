"""Each check stops a publish. A faulty writer is simulated, so the shard's hash and page checksums are sound."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from latentprep.formats.fastvideo import collator
from latentprep.pipeline.packing import NewShard, Packing
from latentprep.pipeline.steps import assemble
from latentprep.store import shards
from tests.support.project import flip_bit, tensor_of
from tests.support.rows import columns, nulls


def in_row(index, change):
    """Rows 0 and 2 have quotes, and row 1 has none."""

    def corrupt(table):
        rows = table.to_pylist()
        rows[index] |= change(rows[index])
        return pa.Table.from_pylist(rows, table.schema)

    return corrupt


def in_tensor(index, name, change):
    return in_row(index, lambda row: columns(name, change(tensor_of(row, name))))


def first_is(value):
    return lambda tensor: tensor.flatten().index_fill(0, torch.tensor([0]), value).reshape(tensor.shape)


SCHEMA_FAULTS = {
    "column missing": (lambda t: t.drop_columns("text_embedding_2_shape"), "text_embedding_2_shape is missing"),
    "column extra": (lambda t: t.append_column("x", t["id"]), "columns that the schema lacks: x"),
    "column type": (lambda t: t.set_column(10, "width", t["width"].cast("int32")), "width has type int32"),
    "short payload": (in_row(0, lambda r: {"vae_latent_bytes": r["vae_latent_bytes"][:-4]}), "1532 bytes.*needs 1536"),
    "no payload": (in_row(0, lambda r: {"text_embedding_bytes": b""}), "text_embedding has 0 bytes"),
    "dtype mislabelled": (in_row(0, lambda r: {"vae_latent_dtype": "float16"}), "1536 bytes.*needs 768"),
    "dtype other": (in_tensor(0, "vae_latent", torch.Tensor.half), "is float16, but the dataset stores float32"),
    "sides swapped": (in_row(0, lambda r: {"width": 32, "height": 48}), "the row says 32x48x5"),
    "latent frames": (in_tensor(0, "vae_latent", lambda t: t[:, :1]), r"shape \[32, 1, 2, 3\]"),
    "latent channels": (in_tensor(0, "vae_latent", lambda t: t[:16]), r"shape \[16, 2, 2, 3\]"),
    "qwen width": (in_tensor(0, "text_embedding", lambda t: t[:, :32]), "checkpoint makes .at most 1000, 64"),
    "qwen length": (in_tensor(0, "text_embedding", lambda t: torch.ones(1001, 64)), "at most 1000"),
    "qwen empty": (in_tensor(0, "text_embedding", lambda t: t[:0]), "text_embedding is empty"),
    "empty byt5 width": (in_tensor(1, "text_embedding_2", lambda t: torch.empty(0, 768)), r"\[0, 768\]"),
    "nan": (in_tensor(2, "vae_latent", first_is(float("nan"))), "vae_latent holds NaN"),
    "infinity": (in_tensor(2, "text_embedding_2", first_is(float("inf"))), "text_embedding_2 holds NaN or infinity"),
    "repeated id": (in_row(1, lambda r: {"id": "a.mp4@0#0"}), "'a.mp4@0#0' is used 2 times"),
    "byt5 empty with quotes": (in_tensor(0, "text_embedding_2", lambda t: t[:0]), "text_embedding_2 is empty, but"),
    "byt5 without quotes": (in_tensor(1, "text_embedding_2", lambda t: torch.ones(2, 48)), "is not empty, but"),
    "byt5 null": (in_row(1, lambda r: nulls("text_embedding_2")), "text_embedding_2 is null"),
    "metadata null": (in_row(1, lambda r: {"fps": None}), "fps must not be null"),
    "duration": (in_row(1, lambda r: {"duration_sec": 9.0}), "duration_sec is 9.0"),
    "caption": (in_row(1, lambda r: {"caption": "Another."}), "caption is not the sample's"),
    "row lost": (lambda t: t.slice(0, 2), "'c.mp4@0#0' is neither a row nor a rejection"),
    "row foreign": (in_row(1, lambda r: {"id": "z"}), "'z' does not belong"),
    "mixed shapes": (
        in_row(1, lambda r: {"width": 32, "height": 48, "vae_latent_shape": [32, 2, 3, 2]}),
        "mixes rows of different sizes",
    ),
}
COLLATOR_FAULTS = {
    "latent scaled": (in_tensor(0, "vae_latent", lambda t: t * 1.03682), "vae_latent differs"),
    "one value": (in_tensor(1, "text_embedding", first_is(0.5)), "text_embedding differs"),
    "byt5 reversed": (in_tensor(2, "text_embedding_2", lambda t: t.flip(0)), "text_embedding_2 differs"),
    "token lost": (in_tensor(0, "text_embedding", lambda t: t[:-1]), "text_attention_mask does not mark"),
    "byt5 padded": (in_tensor(0, "text_embedding_2", lambda t: torch.cat([t, 0 * t])), "mask_2 does not mark"),
}


@pytest.fixture
def write_corrupted(monkeypatch):
    def install(corrupt, rows_per_group=1):
        write_rows = shards.write_rows

        def faulty(path, *arguments):
            count = write_rows(path, *arguments)
            pq.write_table(corrupt(pq.read_table(path)), path, row_group_size=rows_per_group)
            return count

        monkeypatch.setattr(shards, "write_rows", faulty)

    return install


def assert_stopped(project, check, message):
    report = project.add_three().attempt()
    assert re.search(f"(?s)^{check} .*{message}", report.error), report.error
    assert (report.state, project.versions.numbers()) == ("failed", [])


def test_the_simulated_writer_passes_when_it_corrupts_nothing(project, write_corrupted):
    write_corrupted(lambda table: table)
    assert project.add_three().run().version == 1


@pytest.mark.parametrize("fault", SCHEMA_FAULTS)
def test_validate_schema_stops_the_publish(project, write_corrupted, fault):
    write_corrupted(SCHEMA_FAULTS[fault][0])
    assert_stopped(project, "validate_schema", SCHEMA_FAULTS[fault][1])


@pytest.mark.parametrize("fault", COLLATOR_FAULTS)
def test_check_collator_stops_the_publish(project, write_corrupted, fault):
    write_corrupted(COLLATOR_FAULTS[fault][0])
    assert_stopped(project, "check_collator", COLLATOR_FAULTS[fault][1])


def test_several_rows_in_a_group_stop_the_publish(project, write_corrupted):
    write_corrupted(lambda table: table, rows_per_group=3)
    assert_stopped(project, "validate_schema", "3 rows in 1 row groups")


def test_a_shard_damaged_in_the_store_stops_the_publish_and_the_next_run_mends_it(project, monkeypatch):
    def store_damaged(store, *arguments):
        shard = shards.store_shard(store, *arguments)
        flip_bit(store, shard.key)
        return shard

    with monkeypatch.context() as patch:
        patch.setattr(assemble, "store_shard", store_damaged)
        assert_stopped(project, "validate_schema", "SHA-256")
    assert project.run().rows == 3


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda shard: [shard[:-1]], "input 'c.mp4@0#0' is neither a row nor a rejection"),
        (lambda shard: [shard, shard[:1]], "'a.mp4@0#0' is used 2 times"),
        (lambda shard: [[*shard, replace(shard[0], id="z")]], "'z' is in the version more often"),
    ],
)
def test_an_input_lost_or_doubled_between_shards_stops_the_publish(project, monkeypatch, fault, message):
    def to_write(packing, real=Packing.to_write):
        return (NewShard(rows, 1) for shard in real(packing) for rows in fault(shard.rows))

    monkeypatch.setattr(Packing, "to_write", to_write)
    assert_stopped(project, "validate_schema", message)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda b: b | {"text_attention_mask_2": b["text_attention_mask_2"].clamp_min(1)}, "mask_2 does not mark"),
        (lambda b: b | {"text_embedding_2": b["text_embedding_2"] + 1 - b["text_attention_mask_2"][..., None]}, "zero"),
        (lambda b: {key: value for key, value in b.items() if "_2" not in key}, "no text_embedding_2"),
        (lambda b: b | {"caption_text": b["caption_text"][::-1]}, "another sample's"),
    ],
)
def test_a_faulty_collator_stops_the_publish(project, monkeypatch, fault, message):
    collate = collator.collate
    monkeypatch.setattr(collator, "collate", lambda *given: fault(collate(*given)))
    assert_stopped(project, "check_collator", message)


def test_checked_batches_mix_empty_and_non_empty_byt5(project, monkeypatch):
    for index in range(8):
        project.add(f"clip{index}", f'Says "{index}".' if index < 4 else "Plain.")
    collate, seen = collator.collate, []

    def watched(rows, outputs):
        seen.append({bool(row["text_embedding_2_bytes"]) for row in rows})
        return collate(rows, outputs)

    monkeypatch.setattr(collator, "collate", watched)
    project.run()
    assert seen == [{True, False}, {True, False}]


@pytest.mark.parametrize("check", ["validate_schema", "check_collator"])
def test_a_check_that_was_skipped_stops_the_publish(project, steps, check):
    steps.skip(check)  # as when a person marks the task as a success
    assert_stopped(project, check, "has not passed")
