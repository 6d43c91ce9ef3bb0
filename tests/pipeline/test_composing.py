"""What a change to how a dataset is composed costs, and what it leaves alone."""

import json
import shutil
import tarfile

import pytest

from latentprep import dataloader
from latentprep.pipeline.artifacts import Request
from latentprep.pipeline.steps.scan import scan
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend
from tests.support.sources import parquet


def names(output, **options):
    return sorted(info["file_name"] for batch in dataloader(output, **options) for info in batch["info_list"])


def ends_after_listing(project):
    run = scan(Dataset.load(project.file), Request(), project.store, open_backend, Progress())
    run.finish()
    return run.settings.unchanged is not None


@pytest.fixture
def scored(project, calls):
    for number in range(8):
        project.add(f"c{number}")
        about = {"score": number + 0.5, "by": "me" if number else None}
        (project.source / f"c{number}.json").write_text(json.dumps(about))
    project.set(source=None, sources=[{"name": "s", "source": "clips"}]).run()
    calls.take()
    return project


def test_a_prefix_runs_only_the_text_encoder_in_a_refresh_and_in_a_backfill(scored, calls):
    for kind, prefix in (("refresh", "ohwx, "), ("backfill", "sks, ")):
        scored.set(captions={"prefix": prefix}).run(kind=kind)
        assert calls.take() == {"qwen": 8}
        assert scored.rows()["s/c1.mp4@0#0"]["caption"] == f"{prefix}A clip of c1."


def test_a_trigger_word_that_moves_from_the_files_to_the_prefix_is_not_doubled_by_a_backfill(project):
    project.add("a", "ohwx, a wave")
    project.run()
    project.caption("a", "a wave")
    project.set(captions={"prefix": "ohwx, "}).run()
    project.run(kind="backfill")
    assert project.rows()["a.mp4@0#0"]["caption"] == "ohwx, a wave"


def test_a_version_names_only_the_settings_that_made_it(scored):
    source = {"name": "s", "source": "clips", "repeats": 2, "captions": {"prefix": ""}}
    scored.set(sources=[source], captions={"prefix": "x"}, select={"limit": 7}).run()
    scored.set(select={"limit": 2, "holdout": 0.5}).run(kind="backfill")
    assert scored.versions.get().made_with.composed == {
        "captions.prefix": '"x"',
        "select.limit": "7",
        "select.holdout": "0.5",
        "s.captions.prefix": "the default",
        "s.repeats": "2",
    }


def test_repeats_holdout_and_keep_encode_nothing(scored, calls):
    output, shards = scored.settings["output"], scored.versions.get().shards
    scored.set(sources=[{"name": "s", "source": "clips", "repeats": 3}])
    assert scored.run(dry_run=True).changed
    assert scored.run().version == 2
    assert names(output) == sorted(scored.file_names() * 3)

    report = scored.set(select={"holdout": 0.5}).run()
    held = names(output, split="validation")
    assert report.splits == {"train": 8 - len(held), "validation": len(held)}
    assert names(output) == sorted([name for name in scored.file_names() if name not in held] * 3)
    assert scored.versions.get().shards == shards

    scored.set(manifest={"keep": ["score", "by"]}).run()
    assert [(row["score"], row["by"]) for _, row in sorted(scored.rows().items())][:2] == [(0.5, None), (1.5, "me")]
    info = next(iter(dataloader(output)))["info_list"][0]
    assert info["score"] == int(info["file_name"][3]) + 0.5
    assert (calls.take(), scored.problems(), ends_after_listing(scored)) == ({}, [], True)

    assert (
        scored.cli("cleanup", scored.file, "--keep", 1, "--keep-days", 0, "--orphan-days", 0, "--delete").returncode
        == 0
    )
    for split in ("all", "train", "validation"):
        assert scored.cli("pull", output, "pulled", "--split", split).returncode == 0
        assert names(scored.folder / "pulled", split=split) == names(output, split=split)
    assert names(scored.folder / "pulled/48x32x5") == held  # the files have no other rows

    scored.set(select=None, sources=[{"name": "s", "source": "clips"}]).run()
    assert names(output) == scored.file_names()
    with pytest.raises(SettingsError, match="no split 'validation', only train"):
        dataloader(output, split="validation")


def test_renaming_copying_and_adding_files_moves_no_clip_between_splits(scored):
    def splits():
        scored.run()
        return {(sample.file_sha256, sample.split) for sample in scored.samples()}

    scored.set(select={"holdout": 0.5})
    before = splits()
    assert {split for _, split in before} == {"train", "validation"}
    shutil.copytree(scored.source, scored.folder / "copies")
    (scored.folder / "copies").rename(scored.source / "copies")
    for path in [*scored.source.glob("c?.*")]:
        path.rename(path.with_stem(f"moved-{path.stem}"))
    scored.add("new")
    after = splits()
    assert (len(after), before < after) == (9, True)


def test_excluding_on_purpose_is_counted_by_rule_and_trips_no_guard(scored):
    (scored.source / "draft.mp4").write_text("neither a clip nor captioned")
    (scored.source / "draft.json").write_text('{"score": 9}')
    scored.set(select={"exclude": "draft*", "where": {"score": {"min": 5}}, "limit": 2}, max_rejected=0)
    printed = scored.cli("plan", scored.file).stdout
    assert "9: 2 rows, 0 rejected, 7 excluded" in printed
    assert "5 by where score" in printed
    by_rule = {"where score": 5, "exclude draft*": 1, "limit 2": 1}
    assert [scored.run().excluded_by, scored.run().excluded_by, scored.versions.get().excluded] == [by_rule] * 3
    assert "left out every input: 9 by where score" in scored.set(select={"where": {"score": [0]}}).attempt().error

    scored.set(select=None).remove("c0")
    for path in scored.source.glob("[cd][!1]*"):
        path.unlink()
    assert "max_removed" in scored.attempt().error


def test_a_plan_estimates_from_earlier_runs_and_counts_shared_features_once(project):
    project.add_lines(3)
    first = project.run(dry_run=True)
    assert first.seconds == {"vae": None, "qwen": None}
    project.run()
    latent = len(next(iter(project.rows().values()))["vae_latent_bytes"])
    assert first.bytes - first.feature_bytes == 2 * latent  # three rows, and one latent

    speeds = json.loads(project.store.read("index/speeds.json"))
    vae = speeds["by_fingerprint"][project.versions.get().made_with.fingerprints["vae"]]
    assert vae["cost"] == 48 * 32 * 5
    vae |= {"seconds": 100, "load": 7}
    project.store.write("index/speeds.json", json.dumps(speeds).encode())
    project.set(video={"sizes": ["96x64"], "frames": [5]})
    assert project.run(dry_run=True).seconds == {"vae": 407}


def test_shards_in_s3_give_the_rows_of_their_files(project, new_bucket, calls):
    project.add_three().run()
    calls.take()
    with tarfile.open(project.folder / "0.tar", "w") as shard:
        shard.add(project.source, ".")
    open_backend(bucket := new_bucket("moto")).upload("0.tar", project.folder / "0.tar")
    open_backend(bucket).write("0.parquet", parquet([{"key": "a"}]))  # video2dataset's, and nothing to import
    project.set(source=bucket).run()
    assert (project.file_names(), calls.take()) == (["0.tar/a.mp4", "0.tar/b.mp4", "0.tar/c.mp4"], {})
    assert ends_after_listing(project)
    project.set(video={"sizes": ["32x32"], "frames": [5]}).run(kind="backfill")
    assert calls.take() == {"vae": 3}
