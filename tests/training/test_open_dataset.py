import pickle

import pytest
import torch
from torch.utils.data import DataLoader

import latentprep
from latentprep.schema.errors import SettingsError
from tests.support.project import tensor_of

TENSORS = ("vae_latent", "text_embedding", "text_embedding_2")


def test_it_gives_each_live_row_of_a_version_with_its_tensors(project):
    project.add_lines(8).run()
    project.add_lines(8, edited=[2]).run()
    assert any(shard.dead for shard in project.versions.get().shards)
    for version in (1, None):
        data, rows = latentprep.open_dataset(project.store.url, version), project.rows(version)
        assert (len(data), data.version, data[-1]["id"]) == (8, version or 2, data[7]["id"])
        for found in data:
            row = rows.pop(found["id"])
            assert all(found.pop(name).equal(tensor_of(row, name)) for name in TENSORS)
            assert found == {key: value for key, value in row.items() if not key.startswith(TENSORS)}
        assert not rows
    with pytest.raises(IndexError, match="no row -9 among 8"):
        data[-9]
    with pytest.raises(SettingsError, match="split"):
        latentprep.open_dataset(project.store.url, split="test")


def test_it_serves_torchs_own_loader_with_workers_and_our_collator(published):
    data, rows = latentprep.open_dataset(published.store.url, normalize=True), published.rows()
    data[0]  # so that it has a reader, which must not go along
    data = pickle.loads(pickle.dumps(data))  # noqa: S301
    batches = [numbers.tolist() for numbers in data.buckets.values()]
    for batch in DataLoader(data, batch_sampler=batches, collate_fn=latentprep.collate, num_workers=1):
        for latent, info in zip(batch["vae_latent"], batch["info_list"], strict=True):
            torch.testing.assert_close(latent, tensor_of(rows.pop(info["id"]), "vae_latent") * 1.03682)
    assert not rows
