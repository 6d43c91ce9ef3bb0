import pytest
import torch

from latentprep import collate
from latentprep.schema.errors import DataError
from tests.support import fastvideo
from tests.support.project import tensor_of
from tests.support.rows import make_row, nulls


def test_both_streams_are_padded_and_masked():
    rows = [make_row("a", text=(2, 6), glyphs=(0, 5)), make_row("b", text=(3, 6), glyphs=(2, 5))]
    batch = collate(rows)
    assert batch["text_attention_mask"].tolist() == [[1, 1, 0], [1, 1, 1]]
    assert batch["text_attention_mask_2"].tolist() == [[0, 0], [1, 1]]
    assert batch["text_embedding"][0].equal(torch.cat([tensor_of(rows[0], "text_embedding"), torch.zeros(1, 6)]))
    assert batch["text_embedding_2"].equal(torch.stack([torch.zeros(2, 5), tensor_of(rows[1], "text_embedding_2")]))
    assert batch["caption_text"] == ["Caption of a", "Caption of b"]


def test_a_batch_with_no_quotes_keeps_the_stored_width():
    rows = [make_row("a", glyphs=(0, 1472))]
    assert collate(rows)["text_embedding_2"].shape == (1, 0, 1472)
    assert collate(rows, text_length=4)["text_embedding_2"].shape == (1, 4, 1472)


@pytest.mark.parametrize("length", [4, 12])
def test_fifteen_columns_give_fastvideos_batch(length):
    rows = [make_row("a", text=(3, 8)), make_row("b", text=(9, 8))]
    schema = fastvideo.load("dataloader.schema").pyarrow_schema_t2v
    theirs = fastvideo.load("utils").collate_rows_from_parquet_schema(rows, schema, length)
    ours = collate(rows, text_length=length)
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        if isinstance(value, torch.Tensor):
            torch.testing.assert_close(ours[key], value, rtol=0, atol=0)
        else:
            assert ours[key] == value


def dropped(rows, **options):
    return (~collate(rows, **options)["text_embedding"].flatten(1).any(dim=1)).tolist()


def test_one_cfg_decision_zeroes_both_streams_and_keeps_the_masks():
    rows = [make_row(str(index), text=(2, 2), glyphs=(1, 2)) for index in range(1000)]
    batch, decisions = collate(rows, cfg_rate=0.3), dropped(rows, cfg_rate=0.3)
    assert (~batch["text_embedding_2"].flatten(1).any(dim=1)).tolist() == decisions
    assert 250 < sum(decisions) < 350  # 3.4 standard deviations
    assert batch["text_attention_mask"].all()
    assert batch["text_attention_mask_2"].all()
    assert batch["vae_latent"].equal(collate(rows)["vae_latent"])


def test_cfg_follows_the_id_seed_and_epoch_but_not_the_batch():
    rows = [make_row(str(index), text=(1, 2)) for index in range(64)]
    first = dropped(rows, cfg_rate=0.5)
    assert dropped(rows[::-1], cfg_rate=0.5) == first[::-1]
    assert dropped(rows, cfg_rate=0.5, epoch=1) != first != dropped(rows, cfg_rate=0.5, seed=1)
    assert all(dropped(rows, cfg_rate=1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_stated_dtype_is_honoured(dtype):
    row = make_row("a", glyphs=(2, 5), dtype=dtype)
    for name in ("vae_latent", "text_embedding", "text_embedding_2"):
        torch.testing.assert_close(collate([row])[name][0], tensor_of(row, name), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["vae_latent", "text_embedding", "text_embedding_2"])
@pytest.mark.parametrize("keep", [0, -4])
def test_a_truncated_payload_raises_with_the_rows_id(name, keep):
    row = make_row("clip-7", glyphs=(2, 5))
    row[f"{name}_bytes"] = row[f"{name}_bytes"][:keep]
    with pytest.raises(DataError, match=f"clip-7.*{name} has"):
        collate([row], cfg_rate=1)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (make_row("b") | nulls("text_embedding_2"), "null in rows"),
        (make_row("b"), "null in rows"),
        (make_row("b", glyphs=(0, 6)), "one width"),
        (make_row("b", glyphs=(0, 5), latent=(32, 1, 2, 3)), "one bucket"),
        (make_row("b", glyphs=(0, 5)) | {"vae_latent_dtype": "object"}, "unknown dtype"),
    ],
)
def test_rows_that_do_not_belong_together_raise(other, message):
    with pytest.raises(DataError, match=message):
        collate([make_row("a", glyphs=(2, 5)), other])


def test_a_text_embedding_with_a_batch_axis_is_refused():
    with pytest.raises(DataError, match=r"text_embedding must be \[tokens, width\]"):
        collate([make_row("a", text=(1, 5, 8))], text_length=16)
