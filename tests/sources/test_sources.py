import json
import os

import pytest

from latentprep.errors import SettingsError
from latentprep.sources import Source
from latentprep.store.locations import open_backend


@pytest.fixture
def read(tmp_path):
    def read(files, manifest=""):
        for name, content in files.items():
            path = tmp_path / "source" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Source(
            str(tmp_path / "source" / manifest), open_backend(str(tmp_path / "out")), open_backend
        ).pair_with_captions()

    return read


def captions(listing):
    return {sample.id: sample.caption for sample in listing.samples}


def reasons(notices):
    return [(notice.file_name, notice.reason) for notice in notices]


def test_similar_names_are_different_samples(read):
    files = {"a.mp4": "", "a.txt": "1", "a.b.mp4": "", "a.b.txt": "2", "x/a.MOV": "", "x/a.TXT": "3"}
    assert captions(read(files)) == {"a.mp4@0#0": "1", "a.b.mp4@0#0": "2", "x/a.MOV@0#0": "3"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_caption_is_the_same_however_an_editor_saved_it(read, encoding, ending):
    saved = f"Café “开”{ending}second line{ending}".encode(encoding)
    assert captions(read({"a.mp4": "", "a.txt": saved})) == {"a.mp4@0#0": "Café “开”\nsecond line"}


def test_no_file_is_left_out_silently(read):
    listing = read(
        {
            "bare.mp4": "",
            "latin.mp4": "",
            "latin.txt": "Café".encode("cp1252"),
            "huge.mp4": "",
            "huge.txt": "x" * 1_000_001,
            os.fsdecode(b"caf\xe9.mp4"): "",
            "orphan.txt": "",
            "poster.jpg": "",
            "._bare.mp4": "",
        }
    )
    assert sorted(reasons(listing.rejections)) == [
        ("bare.mp4", "no_caption"),
        ("caf\\xe9.mp4", "bad_name"),
        ("huge.mp4", "bad_caption"),
        ("latin.mp4", "bad_caption"),
    ]
    assert reasons(listing.warnings) == [("*.jpg", "ignored_files"), ("orphan.txt", "caption_without_clip")]


def test_a_manifest_gives_a_row_for_each_caption_and_keeps_it_exactly(read, tmp_path):
    lines = [
        {"path": "./v/a.mp4", "caption": ["one", " two\u2028\n"], "score": 3},
        {"path": str(tmp_path / "source/v/a.mp4"), "caption": ""},
    ]
    manifest = "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines).encode("utf-8-sig")
    listing = read({"v/a.mp4": "", "m.jsonl": manifest}, "m.jsonl")
    assert captions(listing) == {"v/a.mp4@0#0": "one", "v/a.mp4@0#1": " two\u2028\n", "v/a.mp4@0#2": ""}


def test_bad_manifest_lines_are_rejections_and_none_reaches_outside(read, tmp_path):
    (tmp_path / "outside.mp4").touch()
    lines = [
        '{"path": "a.mp4", "caption": null}',
        '{"path": "a.mp4", "caption": []}',
        '{"path": "../outside.mp4", "caption": "x"}',
        json.dumps({"path": str(tmp_path / "outside.mp4"), "caption": "x"}),
        '{"file": "a.mp4"}',
        "not json",
    ]
    listing = read({"a.mp4": "", "m.jsonl": "\n".join(lines)}, "m.jsonl")
    assert not listing.samples
    assert [r.reason for r in listing.rejections] == ["no_caption"] * 2 + ["missing"] * 2 + ["bad_line"] * 2
    assert "Line 5: path" in listing.rejections[4].detail


@pytest.mark.parametrize("name", ["nowhere", "a.mp4", "nowhere.jsonl"])
def test_a_source_that_is_neither_folder_nor_manifest_is_a_bad_setting(read, name):
    with pytest.raises(SettingsError, match=name):
        read({"a.mp4": ""}, name)
