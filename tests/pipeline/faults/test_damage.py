"""Bytes that change under a run, in the source or in the store, are never published."""

import pytest

from tests.support.project import flip_bit


@pytest.fixture(params=["local", pytest.param("minio", marks=pytest.mark.services)])
def project(request, project, new_bucket):
    place = project.folder if request.param == "local" else new_bucket("minio")
    return project.add_three().upload_source(f"{place}/raw").set(output=f"{place}/out")


def feature_key(project, encoder):
    sample = project.samples()[0]
    return f"features/{sample.features[encoder]}.safetensors"


def test_a_file_that_changes_between_plan_and_encode_is_neither_cached_nor_remembered(project, calls, steps):
    original = (project.source / "b.mp4").read_bytes()

    def replace_b():
        project.add("b", "A plain street.", seed="other")
        project.upload_source(project.settings["source"])

    steps.after("plan", replace_b)
    report = project.set(max_rejected=0.5).run()
    assert [(rejection.file_name, rejection.reason) for rejection in report.rejected] == [("b.mp4", "changed")]
    assert calls.take()["vae"] == 2
    project.run()
    assert calls.take() == {"vae": 1}
    project.assert_as_from_scratch()

    (project.source / "b.mp4").write_bytes(original)  # its key must not hold the other clip's latent
    project.upload_source(project.settings["source"]).run()
    project.assert_as_from_scratch()


@pytest.mark.parametrize("at", [0.001, 0.02, 0.5, 0.999])
def test_a_feature_with_a_flipped_bit_is_computed_again(project, calls, at):
    project.set(storage_dtype="bfloat16").run()  # so that no row holds it
    flip_bit(project.store, feature_key(project, "vae"), at)
    project.caption("a", 'An edited sign reads "OPEN".')
    project.upload_source(project.settings["source"])
    calls.take()
    assert project.run().encoded == {"vae": 1, "qwen": 1, "byt5": 0}
    assert calls.take() == {"vae": 1, "qwen": 1}
    project.assert_as_from_scratch()


def test_a_damaged_feature_that_a_row_holds_is_read_from_there(project, calls):
    project.run()
    flip_bit(project.store, feature_key(project, "vae"))
    project.caption("a", 'An edited sign reads "OPEN".')
    project.upload_source(project.settings["source"])
    calls.take()
    project.run()
    assert calls.take() == {"qwen": 1}
    project.assert_as_from_scratch()


def test_a_published_shard_with_a_flipped_bit_is_mended_without_encoding(project, calls):
    project.run()
    rows = project.rows()
    flip_bit(project.store, project.versions.get().shards[0].key)
    assert project.problems() != []
    calls.take()
    project.run()
    assert (calls.take(), project.problems(), project.problems(1), project.rows()) == ({}, [], [], rows)


def test_a_new_shard_with_a_flipped_bit_stops_the_publish(project, steps):
    def damage():
        flip_bit(project.store, next(project.store.list("shards/")).key)

    steps.after("assemble", damage)
    assert "the file is damaged" in project.attempt().error
    assert project.versions.numbers() == []
    project.run()
    project.assert_as_from_scratch()


@pytest.mark.parametrize("kept", [False, True])
def test_a_shard_that_is_damaged_after_its_check_is_written_again(project, steps, kept):
    if kept:
        project.run()
        project.add("tall", width=32, height=48)
        project.upload_source(project.settings["source"])

    damaged = []

    def damage():
        damaged.append(next(project.store.list("shards/48x32x5/")).key)
        flip_bit(project.store, damaged[0])

    steps.after("layout" if kept else "check_collator", damage)
    project.run()
    assert (len(damaged), project.problems()) == (1, [])
    project.assert_as_from_scratch()


def test_many_damaged_features_are_all_mended_by_one_run(project, calls):
    for index in range(7):
        project.add(f"clip{index}")
    project.upload_source(project.settings["source"]).set(shard_size=1, storage_dtype="bfloat16").run()
    for sample in project.samples():
        flip_bit(project.store, f"features/{sample.features['vae']}.safetensors")
    calls.take()
    project.set(storage_dtype="float32").run(kind="backfill")
    assert calls.take() == {"vae": 10}


@pytest.mark.parametrize("table", ["samples", "rejections"])
def test_a_refresh_mends_a_version_whose_table_is_damaged(project, calls, table):
    project.run()
    flip_bit(project.store, getattr(project.versions.get(), table))
    calls.take()
    assert (project.run().version, calls.take(), project.problems()) == (2, {}, [])


def test_a_damaged_index_is_rebuilt_without_encoding(project, calls):
    project.run()
    for entry in list(project.store.list("index/")):
        project.store.write(entry.key, b"garbage")
    calls.take()
    assert (project.run().changed, calls.take()) == (False, {})


def test_the_damaged_plan_of_a_stopped_run_blocks_no_cleanup(project):
    run = project.run().run
    project.store.delete([f"runs/{run}/outcome.json"])
    project.store.write(f"runs/{run}/plan/samples.parquet", b"")
    assert project.cli("cleanup", project.file, "--delete").returncode == 0
