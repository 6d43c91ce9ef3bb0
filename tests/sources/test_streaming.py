"""A manifest is read piece by piece, and where the pieces end changes nothing."""

import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentprep.schema.errors import PassingFault, SettingsError
from latentprep.sources import records, texts
from latentprep.store.index import Stamped
from latentprep.store.scratch import Spool

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=5), st.sampled_from([None, 1]), st.integers(1, 9))
def test_a_json_array_gives_the_items_that_json_does(items, indent, piece):
    with patch.object(texts, "_PIECE", piece):
        found = list(texts.JsonArray(io.StringIO(json.dumps(items, indent=indent))))
    assert [json.loads(item) for item in found] == items


@pytest.mark.parametrize("text", ['[\n{},\n{"a" 1}]', "[\n{}\n{}]", "[\n{},\n]", "[{}]\n\n[{}]", "[\n{},\n{}"])
def test_a_broken_json_array_is_refused_with_its_line(monkeypatch, text):
    monkeypatch.setattr(texts, "_PIECE", 2)
    with pytest.raises(SettingsError, match=r"not valid JSON: .* at line 3, after item \d\."):
        list(texts.JsonArray(io.StringIO(text)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("piece", [1, 2, 3])
def test_characters_and_line_ends_may_straddle_pieces(read, monkeypatch, encoding, piece):
    monkeypatch.setattr(texts, "_PIECE", piece)
    listing = read({"a.mp4": "", "m.csv": 'path,caption\r\na.mp4,"字\r\n😀"\r\n'.encode(encoding)})
    assert [sample.caption for sample in listing.samples] == ["字\n😀"]


@pytest.mark.parametrize("join", [lambda lines: "\n".join(lines), lambda lines: f"[{','.join(lines)}]"])
def test_arrays_and_json_lines_need_not_fit_in_memory_but_a_wrapper_must(read, monkeypatch, join):
    monkeypatch.setattr(records, "MAX_WHOLE_BYTES", 10)
    lines = [json.dumps({"path": "a.mp4", "caption": caption}) for caption in "xy"]
    assert len(read({"a.mp4": "", "m.json": join(lines)}, "m.json").samples) == 2
    with pytest.raises(SettingsError, match="over 10 bytes must be an array, or have an object on each line"):
        read({"m.json": f'{{\n"data": [{lines[0]}]}}'}, "m.json")


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(texts, "MAX_RECORD", 20)
    with pytest.raises(SettingsError, match="line 2 has over 20 characters"):
        read({"a.mp4": "", "m.csv": f"path,caption\na.mp4,{'x' * 30}"}, "m.csv")


def test_a_full_temporary_disk_is_a_passing_fault_that_names_its_cure():
    spool = Spool(Stamped)
    spool._db.run("PRAGMA max_page_count = 3")
    with pytest.raises(PassingFault, match="set TMPDIR"):
        spool.append(Stamped("x" * 100_000, ""))
