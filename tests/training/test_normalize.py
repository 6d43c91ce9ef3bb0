"""`normalize=True`, wherever the rows are. tests/recipes/test_families.py holds each formula to its pipeline."""

import json
import shutil

import pytest
import torch

import latentprep
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend
from latentprep.store.versions import Versions
from latentprep.upkeep.pull import pull
from tests.compatibility import fixed
from tests.support import quick_models
from tests.support.project import Project
from tests.support.recipes import with_recipe


@pytest.fixture(scope="module")
def ltx(tmp_path_factory, tiny_checkpoints):
    with pytest.MonkeyPatch.context() as patch:
        quick_models.skip_the_automatic_check(patch.setattr)
        project = with_recipe(Project(tmp_path_factory.mktemp("ltx"), None), "ltx-2", tiny_checkpoints("ltx-2"))
        project.caption("b", "A longer caption than the others have.")
        project.run()
    return project


@pytest.fixture
def pulled(ltx, tmp_path):
    pull(ltx.store, tmp_path / "pulled", None, Progress())
    return tmp_path / "pulled"


def tensors(place, **options):
    (batch,) = latentprep.dataloader(place, **{"batch_size": 3, "normalize": True} | options)
    order = sorted(range(3), key=lambda position: batch["info_list"][position]["id"])
    return {key: value[order] for key, value in batch.items() if isinstance(value, torch.Tensor)}


def test_a_pulled_folder_and_one_buckets_folder_give_what_the_store_gives(ltx, pulled, tmp_path):
    expected, bucket = tensors(ltx.store.url), pulled / "64x32x9"
    assert not expected["audio_latent"].allclose(tensors(ltx.store.url, normalize=False)["audio_latent"])
    copied = shutil.copytree(bucket, tmp_path / "elsewhere" / "renamed")
    for place in (pulled, bucket, copied, copied.parent):
        torch.testing.assert_close(tensors(place), expected, rtol=0, atol=0)


def test_a_buckets_folder_in_s3_and_a_spawned_worker_do_too(ltx, pulled, new_bucket):
    remote = open_backend(f"{new_bucket('moto')}/bucket")
    for path in (pulled / "64x32x9").iterdir():
        remote.upload(path.name, path)
    found = tensors(remote.url, num_workers=1, multiprocessing_context="spawn")
    torch.testing.assert_close(found, tensors(ltx.store.url), rtol=0, atol=0)


def test_a_bucket_of_the_first_release_is_normalised_in_its_pulled_folder_and_refused_outside_it(tmp_path):
    store = open_backend(str(fixed.RELEASED / "wan-2.1"))
    pull(store, tmp_path / "pulled", None, Progress())
    bucket, rule = next((tmp_path / "pulled").glob("*/")), Versions(store).get().made_with.latents
    (raw,), (scaled,) = (latentprep.dataloader(bucket, normalize=each) for each in (False, True))
    expected = (raw["vae_latent"][0, 3].float() - rule.mean[3]) / rule.std[3]
    torch.testing.assert_close(scaled["vae_latent"][0, 3], expected.to(raw["vae_latent"].dtype))
    alone = bucket.rename(tmp_path / bucket.name)
    with pytest.raises(SettingsError, match="does not give one rule for its latents"):
        latentprep.dataloader(alone, normalize=True)
    assert latentprep.dataloader(alone).scaling_factor is None


def test_buckets_of_two_vaes_are_not_normalised_as_one(project):
    config = project.own_checkpoint() / "vae/config.json"
    for name, factor in {"a": 1.0, "b": 2.0}.items():
        config.write_text(json.dumps(json.loads(config.read_text()) | {"scaling_factor": factor}))
        project.add(name)
        project.run()
        project.remove(name)
        pull(project.store, project.folder / "both" / name, None, Progress())
        assert latentprep.dataloader(project.folder / "both" / name / "48x32x5").scaling_factor == factor
        project.set(output=str(project.folder / "second"))
    with pytest.raises(SettingsError, match="of several VAEs"):
        latentprep.dataloader(project.folder / "both", normalize=True)


@pytest.mark.real_models
def test_the_means_in_a_footer_do_not_take_a_shard_past_its_cap(project, tiny_checkpoints):
    with_recipe(project, "wan-2.2-ti2v-5b", tiny_checkpoints("wan-2.2-ti2v-5b"))
    config = project.own_checkpoint() / "vae/config.json"
    many = torch.rand(2000, generator=torch.Generator().manual_seed(0)).tolist()
    config.write_text(json.dumps(json.loads(config.read_text()) | {"latents_mean": many}))
    project.run()
    (whole,) = project.versions.get().shards
    project.set(shard_size=whole.bytes - 1).run()
    assert max(shard.bytes for shard in project.versions.get().shards) < whole.bytes


def test_a_released_dataset_is_normalised_and_so_is_the_first_frame_that_is_cut_from_its_latent():
    place = fixed.RELEASED / "hunyuan-video-1.5-i2v"
    raw, scaled = (latentprep.dataloader(place, normalize=normalize) for normalize in (False, True))
    for before, after in zip(raw, scaled, strict=True):
        for column in ("vae_latent", "first_frame_latent"):
            torch.testing.assert_close(after[column], (before[column].float() * 1.03682).to(before[column].dtype))
        assert after["clip_feature"].equal(before["clip_feature"])
    assert (raw.scaling_factor, scaled.scaling_factor) == (1.03682, 1)


def test_latents_that_the_collator_scales_are_not_scaled_again():
    place = fixed.RELEASED / "hunyuan-image-3"
    raw, scaled = (
        [batch["latents"] for batch in latentprep.dataloader(place, normalize=each)] for each in (False, True)
    )
    torch.testing.assert_close(scaled, raw, rtol=0, atol=0)


def test_the_loaders_own_numbers_then_leave_a_batch_as_it_is(ltx):
    loader = latentprep.dataloader(ltx.store.url, normalize=True)
    assert (set(loader.latents_mean), set(loader.latents_std), loader.shift_factor) == ({0}, {1}, 0)
