import pytest
import torch

from latentprep import dataloader
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from tests.support.batches import ids
from tests.support.project import flip_bit, tensor_of


def all_dropped(project):
    return next(iter(dataloader(project.store.url, cfg_rate=1, empty_caption=True)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dropped_rows_look_like_a_row_whose_caption_is_empty(project, dtype):
    project.add_three().set(storage_dtype=dtype).run()
    batch = all_dropped(project)
    blank = type(project)(project.folder / "blank", project.settings["checkpoint"]).set(storage_dtype=dtype)
    blank.add("a", "")
    assert blank.run().encoded["qwen"] == 1
    (row,) = blank.rows().values()
    torch.testing.assert_close(batch["text_embedding"][0], tensor_of(row, "text_embedding"))
    assert batch["text_attention_mask"].all()
    assert batch["text_embedding_2"].shape == (1, 0, 48)


def test_both_kinds_of_dropout_choose_the_same_rows_and_leave_the_others(published):
    options, rows, dropped = {"batch_size": 3, "cfg_rate": 0.5}, published.rows(), 0
    empty = all_dropped(published)["text_embedding"][0]
    zeroed, replaced = (list(dataloader(published.store.url, empty_caption=e, **options)) for e in (False, True))
    for zeros, batch, names in zip(zeroed, replaced, ids(zeroed), strict=True):
        for at, name in enumerate(names):
            text = batch["text_embedding"][at][batch["text_attention_mask"][at].bool()]
            if zeros["text_embedding"][at].any():
                assert text.equal(tensor_of(rows[name], "text_embedding"))
                assert batch["text_attention_mask_2"][at].sum() == rows[name]["text_embedding_2_shape"][0]
            else:
                dropped += 1
                assert text.equal(empty)
                assert not batch["text_attention_mask_2"][at].any()
    assert 0 < dropped < 24


def test_it_survives_a_cleanup_and_is_mended_without_an_encoder(project, calls):
    project.add_three().run()
    before = all_dropped(project)["text_embedding"]
    cleanup(project.store, Policy(keep=1, keep_days=0, orphan_days=0), delete=True)
    assert project.problems() == []
    calls.take()
    flip_bit(project.store, project.versions.get().empty_caption)
    assert "is damaged" in project.problems()[0]
    project.run()
    assert calls.take() == {}
    assert all_dropped(project)["text_embedding"].equal(before)
