import os
import unicodedata

import pytest

from latentprep.schema.errors import SettingsError
from tests.support.sources import captions, reasons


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


def test_a_caption_is_found_under_another_spelling_unless_it_is_another_clips(read):
    decomposed = unicodedata.normalize("NFD", "café.mp4")
    listing = read(
        {decomposed: "", "café.txt": "1", "IMG.MOV": "", "img.txt": "2", "b.mp4": "", "B.mp4": "", "b.txt": "3"}
    )
    assert captions(listing) == {f"{decomposed}@0#0": "1", "IMG.MOV@0#0": "2", "b.mp4@0#0": "3"}
    assert reasons(listing.rejections) == [("B.mp4", "no_caption")]


def test_images_are_samples_but_a_videos_thumbnail_is_not(read):
    listing = read({"a.mp4": "", "a.jpg": "", "a.txt": "1", "b.PNG": "", "b.txt": "2", "c.webp": ""})
    assert captions(listing) == {"a.mp4@0#0": "1", "b.PNG@0#0": "2"}
    assert reasons(listing.rejections + listing.warnings) == [("c.webp", "no_caption"), ("*.jpg", "ignored_files")]


@pytest.mark.parametrize("name", ["nowhere", "a.mp4", "nowhere.jsonl"])
def test_a_source_that_is_neither_folder_nor_manifest_is_a_bad_setting(read, name):
    with pytest.raises(SettingsError, match=name):
        read({"a.mp4": ""}, name)
