"""`normalize=True`, wherever the rows are. tests/recipes/test_families.py holds each formula to its pipeline."""

import json
import shutil

import pytest
import torch

import latentprep
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend
from latentprep.store.versions import BUCKET_NOTE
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
    (bucket / BUCKET_NOTE).unlink()  # as an earlier release pulled it
    torch.testing.assert_close(tensors(bucket), expected, rtol=0, atol=0)


def test_a_buckets_folder_in_s3_and_a_spawned_worker_do_too(ltx, pulled, new_bucket):
    remote = open_backend(f"{new_bucket('moto')}/bucket")
    for path in (pulled / "64x32x9").iterdir():
        remote.upload(path.name, path)
    found = tensors(remote.url, num_workers=1, multiprocessing_context="spawn")
    torch.testing.assert_close(found, tensors(ltx.store.url), rtol=0, atol=0)


def test_rows_whose_scale_is_unknown_or_mixed_are_refused(pulled, tmp_path):
    mixed = tmp_path / "mixed"
    shutil.copytree(pulled / "64x32x9", mixed / "a")
    (mixed / "a" / BUCKET_NOTE).unlink()
    with pytest.raises(SettingsError, match=r"normalize: nothing in .* says how its latents are scaled"):
        latentprep.dataloader(mixed, normalize=True)
    assert latentprep.dataloader(mixed).scaling_factor is None


def test_buckets_of_two_vaes_are_not_normalised_as_one(tmp_path):
    pull(open_backend(str(fixed.RELEASED / "wan-2.1")), tmp_path / "pulled", None, Progress())
    (tmp_path / "pulled" / "latentprep-version.json").unlink()
    assert len(latentprep.dataloader(tmp_path / "pulled", normalize=True)) == 3
    note = next((tmp_path / "pulled").glob(f"*/{BUCKET_NOTE}"))
    noted = json.loads(note.read_text())
    noted["made_with"]["latents"]["std"][0] += 1
    note.write_text(json.dumps(noted))
    with pytest.raises(SettingsError, match="says how its latents are scaled"):
        latentprep.dataloader(tmp_path / "pulled", normalize=True)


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
