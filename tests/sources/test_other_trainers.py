"""Folders that were made for other trainers, or that other programs have left files in."""

import json

import pytest

from tests.support.sources import captions, lines, reasons

CLIPS = {"v/a.mp4": "", "v/b.png": ""}
EXPECTED = {"v/a.mp4@0#0": "A.", "v/b.png@0#0": "B."}


@pytest.mark.parametrize(
    "files",
    [
        {"v/a.mp4.txt": "A.", "v/B.PNG.TXT": "B."},
        {"v/a.caption": "A.", "v/b.png.caption": "B."},
        {"v/a.json": '{"caption": "A.", "path": "elsewhere.mp4", "duration": 3}', "v/b.png.json": '["B."]'},
        {"v/a.txt": "A.", "v/a.json": '{"caption": "Another."}', "v/b.txt": "B.", "v/b.caption": "Another."},
        {"captions.json": json.dumps({"v/a.mp4": "A.", "v/b.png": ["B."]})},
        {"meta_cap.json": json.dumps({"v/a": {"caption": "A.", "tags": "x"}, "v/b": {"caption": "B."}}, indent=2)},
        {
            "dataset.json": json.dumps(
                [{"media_path": "v/a.mp4", "caption": "A."}, {"media_path": "v/b", "caption": "B."}]
            )
        },
        {"list.csv": "video_id,description\nv/a,A.\nV/B,B."},
        {"videos.txt": "v/a\nv/b", "prompts.txt": "A.\nB."},
    ],
    ids=str,
)
def test_their_captions_are_read(read, files):
    listing = read(CLIPS | files)
    assert (captions(listing), listing.rejections) == (EXPECTED, [])


def test_an_object_keyed_by_file_may_give_windows(read):
    entries = {"a": {"duration": 9, "timestamps": [[1, 2], [3, 4]], "sentences": ["p", "q"]}}
    assert captions(read({"a.mp4": "", "train.json": json.dumps(entries)})) == {
        "a.mp4@1000#0": "p",
        "a.mp4@3000#1": "q",
    }


def test_a_path_without_a_suffix_must_match_one_file(read):
    files = dict.fromkeys(["7.mp4", "7.json", "b.mp4", "b.mov", "take 1.5.mp4"], "")
    listing = read(files | {"m.jsonl": lines(*({"path": path, "cap": "x"} for path in (7, "b", "take 1.5", "7.mov")))})
    assert list(captions(listing)) == ["7.mp4@0#0", "take 1.5.mp4@0#0"]
    assert [each.detail[:26] for each in listing.rejections] == [
        "It could be b.mov or b.mp4",
        "There is no such file. Pat",
    ]


@pytest.mark.parametrize("own", [{"a.txt": "A."}, {"m.csv": "path,caption\na.mp4,A."}, {"a.caption": "A."}])
def test_a_file_that_is_only_perhaps_a_manifest_never_displaces_the_captions_or_stops_the_run(read, own):
    others = {"config.json": '{"model": "wan", "output": "out"}', "captions.json": '{"a.mp4": "Older."}'}
    others["metadata.csv"] = "video_id,description\na,Buy now."
    listing = read({"a.mp4": ""} | own | others)
    assert captions(listing) == {"a.mp4@0#0": "A."}
    assert {name for name, reason in reasons(listing.warnings) if reason == "unused_table"} == others.keys()


def test_a_downloaders_notes_are_no_caption(read):
    listing = read({"a.mp4": "", "a.json": '{"description": "Subscribe!", "timestamp": 5}', "b.mp4": "", "b.json": "{"})
    assert reasons(listing.rejections) == [("a.mp4", "no_caption"), ("b.mp4", "bad_caption")]


def test_an_image_with_a_caption_under_its_whole_name_is_no_thumbnail(read):
    listing = read({"a.mp4": "", "a.txt": "Moves.", "a.jpg": "", "a.jpg.txt": "Still.", "a.mp4.png": ""})
    assert captions(listing) == {"a.jpg@0#0": "Still.", "a.mp4@0#0": "Moves."}


@pytest.mark.parametrize(
    ("files", "pattern", "count"),
    [
        (["v/b-masklabel.png", "v/a-masklabel.png"], "*-masklabel.png", 2),
        (["v/b_mask.PNG"], "*_mask.png", 1),
        (["v/a_reference.mp4"], "*_reference.mp4", 1),
        (["v/a.mp4.jpg"], "*.jpg", 1),
        (["masks/b.png"], "masks/*", 1),
        (["v/Folder.jpg"], "Folder.jpg", 1),
        (["v/@eaDir/a.mp4/SYNOPHOTO_FILM_M.mp4", "v/@eaDir/b.png/SYNOPHOTO_THUMB_M.jpg"], "@eaDir/*", 2),
        (["#recycle/old.mp4", "#recycle/old.txt", "#recycle/metadata.csv"], "#recycle/*", 3),
    ],
)
def test_what_other_programs_keep_beside_the_samples_is_passed_over_and_counted(read, files, pattern, count):
    listing = read(CLIPS | {"v/a.txt": "A.", "v/b.txt": "B."} | dict.fromkeys(files, ""))
    assert (captions(listing), listing.rejections, reasons(listing.warnings)) == (
        EXPECTED,
        [],
        [(pattern, "ignored_files")],
    )
    assert f": {count} left out" in listing.warnings[0].detail


def test_a_sample_that_is_only_named_like_a_companion_is_kept_or_missed_aloud(read):
    files = {
        "face.png": "",
        "face.txt": "1",
        "face_mask.png": "",
        "face_mask.txt": "2",
        "gas_mask.png": "",
        "masks/x.png": "",
    }
    listing = read(files)
    assert list(captions(listing).values()) == ["1", "2"]
    assert reasons(listing.rejections) == [("gas_mask.png", "no_caption"), ("masks/x.png", "no_caption")]


def test_json_from_file_to_text_is_not_taken_for_captions_unless_its_name_says_so(read):
    listing = read({"a.mp4": "", "md5.json": '{"a.mp4": "d41d8cd9"}'})
    assert reasons(listing.rejections) == [("a.mp4", "no_caption")]
    assert captions(read({}, "md5.json")) == {"a.mp4@0#0": "d41d8cd9"}


@pytest.mark.parametrize(
    "notes", [{"prompt": '{"3": {"inputs": {}}}'}, {"text": "Hello.", "language": "en", "segments": [{"seek": 0}]}]
)
def test_a_generators_graph_and_a_transcript_are_no_captions(read, notes):
    assert reasons(read({"a.mp4": "", "a.json": json.dumps(notes)}).rejections) == [("a.mp4", "no_caption")]


def test_records_under_one_key_of_an_object_are_found(read):
    entries = {"a": {"subset": "train", "annotations": [{"segment": [1.5, 3], "sentence": "Stir."}]}}
    assert captions(read({"a.mp4": "", "all.json": json.dumps({"database": entries})})) == {"a.mp4@1500#0": "Stir."}
