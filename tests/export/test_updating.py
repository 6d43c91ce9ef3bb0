"""Exporting again, after edits, interruptions and other people's files."""

import errno
import itertools
import json
import os
import re
import shutil
import tomllib

import pytest
from safetensors import safe_open

from latentprep.export import destination, updating
from latentprep.schema.errors import DataError, NewerFormat, NoSpace, PassingFault, SettingsError
from latentprep.store import tables
from latentprep.store.locations import open_backend
from latentprep.training.batches import RowReader
from tests.support.exports import contents, export, files_by_row, stamps, visible
from tests.support.project import Project, flip_bit

A, B, C = (f"{name}.mp4@0#0" for name in "abc")


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "dest"


@pytest.fixture
def exported(project, dest):
    project.add_three().run()
    export(project, dest)
    return project


def assert_as_from_scratch(project, dest, to="musubi-tuner"):
    export(project, dest.with_name("fresh"), to)
    assert contents(dest) == contents(dest.with_name("fresh"))


def test_names_are_unique_and_safe_and_the_index_leads_back(project, dest):
    names = ["x/a", "y/a", "A", "a", "v1.2.final", "take [1]", "猫", "狗", "latent_1", "-rf", "é" * 120, 'it\'s "$x"']
    for folder in "xy":
        (project.source / folder).mkdir()
    for name in names:
        project.add(name, f'{name}\n"\\', seed=1)
    project.run()
    export(project, dest)
    files, rows = files_by_row(dest), project.rows()
    assert len({path.name.lower() for paths in files.values() for path in paths}) == 2 * len(names) == 2 * len(rows)
    for name, (text, _) in files.items():
        assert re.fullmatch(r"[a-z0-9][a-z0-9-]{16,56}_hv15_te\.safetensors", text.name)
        assert safe_open(text, "pt").metadata()["caption1"] == rows[name]["caption"]


def test_any_path_stays_text_in_the_config(exported, tmp_path):
    place = tmp_path / "a \"b\"\\ 'c' 猫 🎬\n[[datasets"
    export(exported, place)
    (config,) = tomllib.loads((place / "dataset.toml").read_text())["datasets"]
    assert config["cache_directory"] == str(place / "cache")


def test_with_no_change_no_row_is_read_and_nothing_is_written(exported, dest, monkeypatch):
    before = {path: path.stat().st_mtime_ns for path in dest.rglob("*.*") if path.is_file()}
    monkeypatch.delattr(RowReader, "row")
    monkeypatch.setattr(destination.Destination, "_checksum", None)
    done = export(exported, dest)
    assert (done.written, done.unchanged, done.removed, done.warnings) == (0, 8, 0, ())
    assert {path: path.stat().st_mtime_ns for path in dest.rglob("*.*") if path.is_file()} == before


def test_a_caption_edit_writes_one_file_and_needs_no_clip_or_checkpoint(project, dest):
    checkpoint = project.add_three().own_checkpoint()
    project.run()
    export(project, dest)
    project.caption("b", "Edited.")
    project.run()
    for folder in (checkpoint, project.source, project.folder / "out/features"):
        shutil.rmtree(folder)
    before = stamps(dest)
    assert export(project, dest).written == 1
    assert [path for path, stamp in stamps(dest).items() if stamp != before[path]] == files_by_row(dest)[B][:1]
    assert_as_from_scratch(project, dest)


@pytest.mark.parametrize("to", ["musubi-tuner", "webdataset"])
def test_each_kind_of_change_ends_as_a_fresh_export_would(project, dest, to):
    project.add_three().add("d")
    project.run()
    export(project, dest, to)
    first = contents(dest)
    project.remove("a")
    project.add("b", "A plain street.", seed="other")
    project.add("c", width=32, height=48)
    project.add("e")
    project.run(force=True)
    export(project, dest, to)
    assert_as_from_scratch(project, dest, to)
    project.set(storage_dtype="bfloat16").run()
    export(project, dest, to)
    shutil.rmtree(dest.with_name("fresh"))
    assert_as_from_scratch(project, dest, to)
    export(project, dest, to, version=1)
    assert contents(dest) == first


def test_a_tar_follows_a_kept_column_whose_type_another_row_has_changed(project, dest):
    project.add("wide")
    project.add("tall", width=32, height=48)
    for score in ("7", "high"):
        (project.source / "list.csv").write_text(f"path,caption,score\nwide.mp4,Wide.,5\ntall.mp4,Tall.,{score}\n")
        project.set(source=str(project.source / "list.csv"), manifest={"keep": ["score"]}).run()
        export(project, dest, "webdataset")
    assert_as_from_scratch(project, dest, "webdataset")


def test_other_peoples_files_stay_and_those_that_the_trainer_would_read_are_named(exported, dest):
    stale_but_replaced = files_by_row(dest)[A][1]
    theirs = [dest / "notes.txt", dest / "cache/mine_hv15.safetensors", dest / os.fsdecode(b"\xff"), stale_but_replaced]
    for path in theirs:
        path.write_text("mine")
    exported.remove("a")
    exported.run()
    for removed in (1, 0):
        done = export(exported, dest)
        assert [path.read_text() for path in theirs] == ["mine"] * 4
        assert done.removed == removed
        assert f"{stale_but_replaced.name} and 1 more" in done.warnings[0]


@pytest.mark.parametrize("which", ["dataset.toml", "latentprep-index.jsonl", "a row's"])
def test_a_file_in_the_way_stops_the_export_before_anything_is_written(exported, dest, tmp_path, which):
    other = tmp_path / "other"
    path = other / (files_by_row(dest)[C][1].relative_to(dest) if which == "a row's" else which)
    path.parent.mkdir(parents=True)
    path.touch()
    with pytest.raises(SettingsError, match=f"{path.name} is in the way"):
        export(exported, other)
    assert (visible(other), path.read_bytes()) == ({path}, b"")


def test_a_file_that_was_changed_is_not_overwritten_though_the_rest_is_updated(exported, dest):
    changed = files_by_row(dest)[A][0]
    flip_bit(open_backend(str(dest)), str(changed.relative_to(dest)))
    theirs = changed.read_bytes()
    for name in "ab":
        exported.caption(name, "Edited.")
    exported.run()
    for _ in range(2):
        with pytest.raises(DataError, match=f"something else has changed cache/{changed.name}"):
            export(exported, dest)
    assert changed.read_bytes() == theirs
    changed.unlink()
    assert export(exported, dest).written == 1
    assert_as_from_scratch(exported, dest)


@pytest.mark.parametrize("to", ["musubi-tuner", "webdataset"])
def test_files_that_are_missing_or_cut_off_are_written_again(project, dest, to):
    project.add_three().add("tall", width=32, height=48)
    project.run()
    export(project, dest, to)
    files = files_by_row(dest)
    files["tall.mp4@0#0"][0].unlink()
    os.truncate(files[B][0], files[B][0].stat().st_size - 600)
    assert export(project, dest, to).written == 2
    assert_as_from_scratch(project, dest, to)


def test_files_that_are_written_during_the_export_are_neither_overwritten_nor_removed(exported, dest, monkeypatch):
    stale, outdated = files_by_row(dest)[A][0], files_by_row(dest)[B][0]
    exported.remove("a")
    exported.caption("b", "Edited.")
    exported.run()
    theirs, read = [outdated, stale], RowReader.row
    monkeypatch.setattr(RowReader, "row", lambda *asked: (theirs.pop(0).write_text("mine"), read(*asked))[1])
    with pytest.raises(SettingsError, match=f"{outdated.name} is in the way"):
        export(exported, dest)
    assert outdated.read_text() == "mine"
    outdated.unlink()
    export(exported, dest)
    assert stale.read_text() == "mine"


def test_an_edited_config_is_kept_and_a_warning_comes_once_it_is_out_of_date(exported, dest):
    config = dest / "dataset.toml"
    config.write_text(edited := config.read_text().replace("batch_size = 1", "batch_size = 4"))
    exported.caption("a", "Edited.")
    exported.run()
    assert export(exported, dest).warnings == ()
    exported.set(video={"sizes": ["96x64"], "frames": [5]}).run()
    assert "dataset.toml was edited" in export(exported, dest).warnings[0]
    assert config.read_text() == edited


def test_a_copied_export_is_recognised_and_only_its_config_is_written(exported, dest, tmp_path):
    copy = shutil.copytree(dest, tmp_path / "copy")
    assert export(exported, copy).written == 1
    assert contents(copy) == contents(dest)


class Killed(BaseException):
    pass


def killed_at(moment, monkeypatch):
    """From that change on, to the destination or to its ledger, none happens."""
    changes = itertools.count()

    def failing(real):
        def change(*arguments):
            if next(changes) >= moment:
                raise Killed
            return real(*arguments)

        return change

    for owner, name in [(tables, "save"), (shutil, "move"), (destination.LocalBackend, "delete")]:
        monkeypatch.setattr(owner, name, failing(getattr(owner, name)))


def test_an_export_killed_at_any_moment_is_finished_by_the_next_even_of_another_version(exported, dest, monkeypatch):
    monkeypatch.setattr(updating, "_ROWS_AT_ONCE", 2)
    exported.remove("a")
    exported.caption("b", "Edited.")
    exported.add("d")
    exported.run()
    wanted = {1: contents(dest)}
    export(exported, dest)
    wanted[2], written = contents(dest), []
    for moment in itertools.count():
        for next_version in (1, 2):
            export(exported, dest, version=1)
            with monkeypatch.context() as patch:
                killed_at(moment, patch)
                try:
                    export(exported, dest, version=2)
                    break
                except Killed:
                    pass
            done = export(exported, dest, version=next_version)
            assert (contents(dest), done.warnings) == (wanted[next_version], ())
        else:
            written.append(done.written)
            continue
        break
    assert written == sorted(written, reverse=True), "finished files are not written again"
    assert set(written) == {4, 3, 2, 1, 0}


def test_a_file_is_whole_on_the_disk_before_it_takes_its_place(published_as, dest, monkeypatch):
    project, flushed = published_as("hunyuan-video-1.5"), {}

    def fsync(descriptor):
        assert os.fstat(descriptor).st_ino not in {path.stat().st_ino for path in visible(dest)}
        flushed[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size

    monkeypatch.setattr(os, "fsync", fsync)
    export(project, dest)
    sizes = {path.stat().st_ino: path.stat().st_size for path in visible(dest)}
    assert (len(sizes), sizes.items() <= flushed.items()) == (10, True)


def test_a_full_disk_is_named_and_leaves_no_part_of_a_file(published_as, dest, monkeypatch):
    class Full(destination.io.FileIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    project = published_as("wan-2.1")
    with monkeypatch.context() as patch:
        patch.setattr(destination.io, "FileIO", Full)
        with pytest.raises(NoSpace, match=f"no room in {dest}"):
            export(project, dest, "diffsynth")
    assert not visible(dest)
    assert export(project, dest, "diffsynth").written == 5


def test_a_damaged_row_is_named_and_never_exported(project, dest):
    project.add("a")
    project.run()
    flip_bit(project.store, project.versions.get().shards[0].key, at=0.1)
    with pytest.raises(DataError, match=r"a\.mp4.* is damaged"):
        export(project, dest)
    assert not visible(dest)


def test_two_exports_do_not_write_to_one_folder_at_once(exported, dest):
    with destination.opened(open_backend(str(dest)), open_backend(str(dest / ".latentprep"))):  # noqa: SIM117
        with pytest.raises(PassingFault, match="Another export is writing"):
            export(exported, dest)


def test_wrong_destinations_are_refused_and_left_as_they_are(exported, dest, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(dest)
    other = Project(tmp_path / "other", checkpoint, name="cats").add_three()
    other.run()
    for project, place, to, message in [
        (other, dest, "musubi-tuner", "holds the export of signs for musubi-tuner"),
        (exported, dest, "webdataset", "holds the export of signs for musubi-tuner"),
        (exported, tmp_path / "out/shards", "webdataset", "in the dataset's output"),
        (exported, tmp_path / "run[1]", "musubi-tuner", "brackets"),
        (exported, dest / "dataset.toml", "webdataset", "Not a directory"),
        (exported, tmp_path / ("x" * 300), "webdataset", "too long. Export to another folder"),
        (exported, tmp_path / os.fsdecode(b"\xff"), "musubi-tuner", "is not UTF-8"),
        (exported, "", "musubi-tuner", "destination is empty"),
    ]:
        with pytest.raises(SettingsError, match=message):
            export(project, place, to)
    marker = dest / ".latentprep/export.json"
    marker.write_text(json.dumps({"format": 99}))
    with pytest.raises(NewerFormat):
        export(exported, dest)
    assert contents(dest) == before


def test_an_export_to_s3_has_the_same_files_and_is_updated_in_the_same_way(exported, dest, bucket):
    remote = open_backend(f"{bucket}/dest")
    remote.write("notes.txt", b"mine")
    done = export(exported, remote.url)
    assert done.commands[0].endswith(f"{remote.url} signs-export")
    assert "undoes every change in signs-export" in done.notes[0]
    assert b'cache_directory = "signs-export/cache"' in remote.read("dataset.toml")
    exported.remove("a")
    exported.caption("b", "Edited.")
    exported.run()
    done = export(exported, remote.url)
    assert (done.written, done.removed) == (2, 2)
    export(exported, dest)
    found = {entry.key: remote.read(entry.key) for entry in remote.list() if not entry.key.startswith(".")}
    found["dataset.toml"] = found["dataset.toml"].replace(b"signs-export", b"DEST")
    assert found == contents(dest) | {"notes.txt": b"mine"}
