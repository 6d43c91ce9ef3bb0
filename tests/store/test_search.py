import random

import pytest

from latentprep.schema.samples import Notice, Sample
from latentprep.store import search
from latentprep.store.local import LocalBackend
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions
from tests.support.traffic import Traffic


def searchable(folder, captions):
    """Gives a function from a search's text to the names that it finds, and the tables' keys."""
    store = LocalBackend(folder)
    versions = Versions(store)
    samples = [Sample(f"{name}@0#0", name, caption) for name, caption in captions.items()]
    tables = {"samples": versions.write_table(Sample, samples), "warnings": versions.write_table(Notice, [])}
    stored = search.write_search_tables(versions, Version.model_construct(**tables, rows=len(samples), source="/raw"))

    def find(text):
        return [samples[row].file_name for row in search.Search(store, stored).find(text, {})]

    return find, stored


def test_names_match_anywhere_and_captions_at_the_start_of_a_word(tmp_path):
    captions = {
        "a/Take_0042.mp4": "A woman walks past a Café.",
        "b.mp4": 'A man, walking; the sign reads "OPEN-24".',
        "c.mp4": "一辆红色汽车驶过🐕",
        "d.mp4": "红色的花，汽水。 СТРАСТЬ Straße",
        "e 100%.mp4": "",
    }
    find, _ = searchable(tmp_path, captions)
    expected = {
        "": "abcde",
        "42": "a",
        "take_00 CAFE": "a",
        "man": "b",
        "walk": "ab",
        "sign walk": "b",
        "sign woman": "",
        '"open-24"': "b",
        "红色": "cd",
        "汽车": "c",
        "花": "d",
        "🐕": "c",
        "страсть strasse": "d",
        "%": "e",
        ".*": "",
        "=bucket": "",
    }
    assert {text: "".join(name[0] for name in find(text)) for text in expected} == expected


@pytest.fixture
def many(monkeypatch):
    monkeypatch.setattr(search, "_ROWS_AT_ONCE", 70)
    monkeypatch.setattr(search, "_WORDS_PER_GROUP", 200)
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdef", k=draw.randint(1, 6))) for _ in range(900)]
    return {f"{number}.x": " ".join(draw.choices(words, k=30)) for number in draw.sample(range(500), 500)}


def test_it_finds_what_reading_every_caption_finds(tmp_path, many):
    find, _ = searchable(tmp_path, many)
    in_order = sorted(many, key=lambda name: int(name[:-2]))
    for text in ("a", "fff", "abc", "ab fe", "cafe", "dd aa bb", "g"):
        expected = [name for name in in_order if all(f" {part}" in f" {many[name]}" for part in text.split())]
        assert find(text) == expected


def test_it_fetches_only_the_part_of_the_index_that_has_its_word(tmp_path, many, monkeypatch):
    find, stored = searchable(tmp_path, many)
    traffic = Traffic(monkeypatch)
    assert find("abc")
    assert len(traffic.keys("range", stored.words)) <= 4  # the footer, and one or two of some twenty groups
    assert set(traffic.bytes_read) == {stored.names, stored.words}
