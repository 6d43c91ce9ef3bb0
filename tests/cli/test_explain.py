"""`latentprep explain` answers for any name that a person may ask about."""

import json
import shutil
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latentprep.sources.kinds import Clips
from tests.support.clips import noise, write_clip
from tests.support.image_project import as_image_project, write_image
from tests.support.project import Project
from tests.support.rows import make_row


def story(project, name, place=None):
    done = project.cli("explain", place or project.file, name, "--json")
    assert done.returncode == 0, done.stderr
    assert project.cli("explain", place or project.file, name).stdout.startswith(json.loads(done.stdout)["file_name"])
    return json.loads(done.stdout)


def refusal(project, name, place=None):
    done = project.cli("explain", place or project.file, name)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def column(found, field):
    return [row[field] for row in found["rows"]]


def test_a_clip_is_followed_from_before_its_first_run_until_after_its_removal(project):
    project.add("a", "First.", frames=14)
    project.add("b")
    project.set(video=project.settings["video"] | {"clips": "all"}, max_removed=1)
    found = story(project, "a.mp4")
    assert (found["state"], found["version"], found["media"]["duration"]) == ("pending", None, pytest.approx(14 / 24))
    assert (column(found, "bucket"), column(found, "start")) == (["48x32x9", "48x32x5"], [0, 9 / 24])
    assert column(found, "to_encode") == [["vae", "qwen"]] * 2
    assert column(story(project, "a.mp4@375#0"), "bucket") == ["48x32x5"]
    assert not (project.folder / "out").exists()

    project.run()
    found = story(project, "a.mp4")
    assert (found["state"], found["version"]) == ("published", 1)
    for row in found["rows"]:
        assert pq.read_table(project.folder / "out" / row["shard"])["id"][row["row"]].as_py() == row["id"]

    project.caption("a", "Second.")
    row = story(project, "a.mp4")["rows"][0]
    assert (row["state"], row["caption"], row["published_caption"]) == ("changed", "Second.", "First.")
    assert row["to_encode"] == ["qwen"]

    project.remove("a")
    assert column(story(project, "a.mp4"), "state") == ["removed"] * 2
    project.run()
    project.caption("b", "Another.")
    assert project.run().version == 3
    for place in (project.file, "out"):
        found = story(project, "a.mp4", place)
        assert (found["state"], found["version"], found["captions"]) == ("removed", 1, ["First."])


@pytest.fixture(scope="module")
def untidy(tmp_path_factory, checkpoint):
    project = Project(tmp_path_factory.mktemp("untidy"), checkpoint).set(select={"exclude": ["drafts/**"]})
    for folder in ("x", "y", "drafts"):
        (project.source / folder).mkdir()
    for name in ("x/take", "y/take", "y/Café", "drafts/rough", "take 2.final", ".hidden"):
        project.add(name)
    project.add("short", "Too short.", frames=2)
    project.caption("orphan", "Of nothing.")
    write_clip(project.source / "bare.mp4", noise("bare"))
    write_image(project.source / "y/Café.jpg", (32, 32))
    (project.source / "notes.pdf").write_text("No clip.")
    return project


@pytest.mark.parametrize(
    ("asked", "name"),
    [
        ("CAFE\u0301", "y/Café.mp4"),  # and not its thumbnail
        ("y\\take.mp4", "y/take.mp4"),
        ("./clips/x/take.mp4", "x/take.mp4"),
        ("{source}/x/take.txt", "x/take.mp4"),
        ("take 2.final", "take 2.final.mp4"),
    ],
)
def test_a_file_is_found_by_any_name_that_fits_only_it(untidy, asked, name):
    assert story(untidy, asked.format(source=untidy.source))["file_name"] == name


def test_of_sources_that_share_a_folder_the_one_that_has_the_file_answers(project):
    project.add_three()
    del project.settings["source"]
    sources = {"often": ["b.mp4", "c.mp4"], "once": ["a.mp4", "c.mp4"]}
    project.set(
        sources=[{"name": name, "source": "clips", "select": {"exclude": out}} for name, out in sources.items()]
    )
    asked = {"a": "often/a.mp4", "clips/b.mp4": "once/b.mp4", "often/b.mp4": "often/b.mp4", "c": "often/c.mp4"}
    assert {name: story(project, name)["file_name"] for name in asked} == asked


@pytest.mark.parametrize(
    ("name", "state", "words"),
    [
        ("short.mp4", "rejected", "Too short.\nRejected (too_short): 0.08 s long"),
        ("bare.mp4", "rejected", "no_caption"),
        ("rough.mp4", "excluded", "matches drafts/** in select.exclude"),
        ("orphan.txt", "ignored", "No clip has this name"),
        ("y/Café.jpg", "ignored", "thumbnail"),
        (".hidden.mp4", "ignored", "begins with a dot"),
        ("notes.pdf", "ignored", "suffix"),
    ],
)
def test_a_file_without_a_row_gets_the_reason(untidy, name, state, words):
    assert story(untidy, name)["state"] == state
    assert words in untidy.cli("explain", untidy.file, name).stdout


def test_a_name_that_fits_several_or_none_is_not_guessed_at(untidy):
    assert "any of 2 files. Give one of these:\n  x/take.mp4\n  y/take.mp4" in refusal(untidy, "take.mp4")
    assert "Did you mean short.mp4?" in refusal(untidy, "shrot.mp4")
    assert "Did you mean short.mp4?" in refusal(untidy, "short.mov")
    assert "Did you mean short.mp4?" in refusal(untidy, "drafts/short.mp4")
    assert "named '\\x1b[2J{0}'." in refusal(untidy, "\x1b[2J{0}")
    assert "secret" not in refusal(untidy, "https://me:secret@host/a.mp4?signature=secret")
    assert "NAME is empty" in refusal(untidy, "")


def test_no_other_clip_is_opened(untidy, monkeypatch):
    probed, probe = [], Clips.probe
    monkeypatch.setattr(Clips, "probe", lambda self, file: probed.append(file.file_name) or probe(self, file))
    untidy.cli("explain", untidy.file, "x/take")
    assert probed == ["x/take.mp4"]


def test_each_line_of_a_manifest_has_its_own_fate(project):
    for name in ("a", "unlisted"):
        write_clip(project.source / f"{name}.mp4", noise(name, frames=24))
    lines = ["a.mp4,Kept.,0.5,1,7", "a.mp4,Dull.,0,1,2", "a.mp4,Late.,5,6,7", "gone.mp4,Lost.,0,1,7"]
    (project.source / "list.csv").write_text("\n".join(["path,caption,start,end,score", *lines]))
    project.set(source="clips/list.csv", select={"where": {"score": {"min": 5}}}, manifest={"keep": ["score"]})
    found = story(project, "a.mp4")
    (row,), (excluded,), (rejected,) = found["rows"], found["excluded"], found["rejected"]
    assert (row["caption"], row["start"], float(row["kept"]["score"])) == ("Kept.", 0.5, 7)
    assert (rejected["id"], rejected["reason"]) == ("a.mp4@5000#2", "bad_time")
    assert excluded["detail"] == "Its score is not what select.where asks for: min 5."
    assert story(project, excluded["id"])["state"] == "excluded"
    assert story(project, "gone.mp4")["rejected"][0]["reason"] == "missing"
    assert "is none itself" in story(project, "list.csv")["note"]
    assert "manifest that does not list it" in story(project, "unlisted.mp4")["note"]


def test_several_sources_tar_shards_and_s3(project, new_bucket):
    project.add_three()
    with tarfile.open(project.folder / "0.tar", "w") as shard:
        for name in ("a.mp4", "a.txt"):
            shard.add(project.source / name, name)
    remote = project.upload_source(f"{new_bucket('moto')}/raw").settings["source"]
    sources = [{"name": "cloud", "source": remote, "repeats": 3}, {"name": "packed", "source": "0.tar"}]
    project.set(source=None, sources=sources, captions={"prefix": "ohwx, "})
    assert "cloud/a.mp4\n  packed/0.tar/a.mp4" in refusal(project, "a.mp4")
    found = story(project, f"{remote}/b.mp4")
    assert (found["file_name"], column(found, "repeats")) == ("cloud/b.mp4", [3])
    assert column(story(project, "0.tar"), "caption") == ['ohwx, A sign reads "OPEN".']


def test_a_condition_image_is_followed_to_the_rows_that_use_it(project, tiny_checkpoints):
    as_image_project(project, tiny_checkpoints("hunyuan-image-3"))
    assert column(story(project, "wide.png"), "caption") == ["Describe.", "Make it blue"]
    assert column(story(project, "lines.jsonl@0#1"), "line") == ["Line 2 of lines.jsonl"]


def test_imported_rows_are_found_by_id_and_file_name(project):
    row = make_row("first")
    pq.write_table(pa.Table.from_pylist([row]), project.source / "a.parquet")
    assert [story(project, name)["state"] for name in ("first", row["file_name"])] == ["pending"] * 2
    project.run()
    assert story(project, "first")["state"] == "published"


def test_without_its_source_a_version_and_a_pulled_folder_still_answer(project):
    project.add_three().set(max_rejected=1).add("short", frames=2)
    project.run()
    project.cli("pull", "out", "pulled")
    shutil.rmtree(project.source)
    for place in (project.file, "out", "pulled"):
        assert column(story(project, "b", place), "caption") == ["A plain street."]
        assert story(project, "short", place)["state"] == "rejected"
    assert "clips does not exist" in story(project, "b")["note"]
    assert "clips does not exist" in refusal(project, "other")
    assert "Give the dataset file" in refusal(project, "other", "out")
