import json
import unicodedata

import pytest

from latentprep.schema.errors import SettingsError
from tests.support.sources import captions, lines, parquet, reasons

CLIPS = {"videos/a.mp4": "", "videos/é b.MOV": ""}
A, B = 'A "STOP" sign, red; wet', "Café 开"
EXPECTED = {"videos/a.mp4@0#0": A, "videos/é b.MOV@0#0": B}
ROWS = [{"file_name": "videos/a.mp4", "text": A}, {"file_name": "videos/é b.MOV", "text": B}]
CSV = 'path,caption\nvideos/a.mp4,"A ""STOP"" sign, red; wet"\nvideos/é b.MOV,Café 开\n'
V2C = json.dumps([{"path": "a.mp4", "cap": [A], "fps": 24.0}, {"path": "é b.MOV", "cap": B}], indent=2)
BY_LINE = {"videos.txt": "videos/a.mp4\nvideos/é b.MOV\n", "prompt.txt": f"{A}\n{B}"}


LAYOUTS = {
    "csv": {"metadata.csv": CSV},
    "jsonl": {"metadata.jsonl": lines(*ROWS)},
    "parquet": {"metadata.parquet": parquet(ROWS)},
    "array named jsonl": {"train.jsonl": json.dumps(ROWS, indent=4)},
    "lines named json": {"train.json": lines(*ROWS)},
    "wrapped array": {"train.json": json.dumps({"version": 1, "data": ROWS})},
    "tsv from a script": {"list.tsv": f"video\tprompt\nvideos/a.mp4\t{A}\nvideos/é b.MOV\t{B}"},
    "in a subfolder": {"videos/metadata.csv": CSV.replace("videos/", "")},
    "videos2caption": {"videos2caption.json": V2C},
    "merge": {"merge.txt": "videos,notes/v.json\n", "notes/v.json": V2C},
    "merge from elsewhere": {"merge.txt": "data/set/videos,data/set/notes/v.json", "notes/v.json": V2C},
    "line by line": BY_LINE,
    "all of FastVideo's": BY_LINE | {"merge.txt": "d/videos,d/videos2caption.json", "videos2caption.json": V2C},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_recognised_in_a_folder_and_by_its_own_path(read, layout):
    listing = read(CLIPS | LAYOUTS[layout])
    assert (captions(listing), listing.rejections, listing.warnings) == (EXPECTED, [], [])
    assert list(captions(read({}, next(iter(LAYOUTS[layout])))).values()) == [A, B]


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "parquet"])
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n"), ("utf-8", "\r")])
def test_every_layout_reads_the_same_however_an_editor_saved_it(read, layout, encoding, ending):
    saved = {name: text.replace("\n", ending).encode(encoding) for name, text in LAYOUTS[layout].items()}
    assert captions(read(CLIPS | saved | {f"._{name}": b"\0\5" for name in saved})) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        'sep=;\n File Name ;CAPTION\nvideos/a.mp4;"A ""STOP"" sign, red; wet"\nvideos/é b.MOV;Café 开',
        "My clips,,\nExported on Monday,,\n,,\n" + CSV.replace("\n", ",\n") + ",,\n",
        "Text\n\n" + CSV,
        "Clips,Duration,10\n" + CSV,
        CSV.replace("videos/", ".\\videos\\"),
        CSV.replace("é b.MOV", unicodedata.normalize("NFD", "é b.mov")),
        CSV.replace(',"A', ', "A').replace(",Café 开", " , Café 开 "),
        CSV.replace("\nvideos/é", "\npath,caption\nvideos/é"),
        ',caption,Video-Path\n0,"A ""STOP"" sign, red; wet",videos/a.mp4\n1,Café 开,videos/é b.MOV',
        CSV.replace("path,", "path\t").replace("4,", "4\t").replace("V,", "V\t"),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, text):
    listing = read(CLIPS | {"clips.csv": text})
    assert (captions(listing), listing.rejections) == (EXPECTED, [])


def test_a_script_may_start_a_tab_separated_caption_with_a_quote(read):
    assert captions(read({"a.mp4": "", "m.tsv": 'path\tcap\na.mp4\t"OPEN" in red'})) == {"a.mp4@0#0": '"OPEN" in red'}


def test_a_json_caption_is_kept_exactly(read):
    manifest = lines({"path": "a.mp4", "caption": ["one", " two\u2028\n"]}, {"path": "./a.mp4", "caption": ""})
    assert list(captions(read({"a.mp4": "", "m.jsonl": manifest})).values()) == ["one", " two\u2028\n", ""]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"metadata.csv": CSV, "metadata.jsonl": lines(*ROWS)}, "several manifests: metadata.csv, metadata.jsonl"),
        ({"day/metadata.csv": CSV, "night/metadata.csv": CSV}, "several manifests"),
        (BY_LINE | {"videos2caption.json": V2C.replace("wet", "dry")}, "several manifests"),
        ({"m.csv": CSV, "videos/a.txt": "Another."}, "both in m.csv and in files such as videos/a.txt"),
        ({"m.csv": "path,caption,prompt\nvideos/a.mp4,x,y"}, "both 'caption' and 'prompt' could be the caption"),
        ({"m.csv": "path,text,text\nvideos/a.mp4,x,y"}, "both 'text' and 'text'"),
        ({"m.jsonl": lines(ROWS[0], {"video": "a.mp4", "text": ""})}, "both 'file_name' and 'video'"),
        ({"m.csv": "path,words\nvideos/a.mp4,x"}, "m.csv: it has no caption column. It has 'path', 'words'"),
        ({"m.csv": "path,cap\nvideos/a.mp4,Café".encode("cp1252")}, "m.csv: line 2 is not UTF-8"),
        ({"m.csv": CSV.encode("utf-16-le")}, "m.csv: .*not UTF-8"),
        ({"m.csv": 'path,cap\nvideos/a.mp4,"One\nvideos/b.mp4,"Two"'}, "line 2 has a stray quote"),
        ({"m.csv": 'path,cap\nvideos/a.mp4,"One\nvideos/b.mp4,27"'}, "runs on over the line of videos/b.mp4"),
        ({"m.json": json.dumps(ROWS, indent=1)[:-3]}, "m.json: it is not valid JSON"),
        ({"metadata.parquet": "text"}, "cannot be read as parquet"),
        (BY_LINE | {"prompt.txt": f"{A}\nwrapped\n{B}"}, "3 captions on 3 lines do not pair up with the 2 paths"),
        ({"videos.txt": "a.mp4\n\nb.mp4", "prompt.txt": "\n1\n2"}, "do not pair up"),
        ({"videos.txt": "videos/a.mp4"}, "needs one file of captions"),
        ({"merge.txt": "../videos,../v.json", "notes/v.json": V2C}, "v.json. It is not under"),
        ({"merge.txt": "x/videos,x/n/v.json\ny/videos,y/n/v.json", "n/v.json": V2C}, "lead to the same files"),
    ],
)
def test_what_could_be_read_in_two_ways_or_in_none_gives_a_message(read, files, message):
    with pytest.raises(SettingsError, match=message):
        read(CLIPS | files)


def test_settings_name_the_columns_or_put_a_manifest_aside(read):
    files = {"a.mp4": "", "m.csv": "Clip;caption;Long Text;in\na.mp4;short;long;2"}
    assert captions(read(files, columns={"path": "clip", "caption": "Long Text", "start": "in"})) == {
        "a.mp4@2000#0": "long"
    }
    with pytest.raises(SettingsError, match="no column 'out'"):
        read({}, columns={"path": "clip", "start": "in", "end": "out"})
    assert captions(read({"m.csv": "path,cap\na.mp4,x", "a.txt": "beside"}, ignore=True)) == {"a.mp4@0#0": "beside"}


def test_other_tables_and_unlisted_clips_are_reported_and_stop_nothing(read):
    listing = read(CLIPS | {"m.csv": CSV, "scores.csv": "path,score\na.mp4,1", "c.mp4": "", "c.json": "{}"})
    assert captions(listing) == EXPECTED
    assert reasons(listing.warnings) == [("m.csv", "not_in_manifest"), ("scores.csv", "unused_table")]


def test_a_blank_line_among_prompts_shifts_no_caption(read):
    listing = read({"a.mp4": "", "b.mp4": "", "c.mp4": "", "videos.txt": "a.mp4\nb.mp4\nc.mp4", "prompt.txt": "1\n\n3"})
    assert (captions(listing), reasons(listing.rejections)) == (
        {"a.mp4@0#0": "1", "c.mp4@0#0": "3"},
        [("b.mp4", "no_caption")],
    )


def test_a_bad_row_costs_only_itself_and_is_named(read):
    rows = [{"path": "a.mp4", "cap": cap} for cap in (7, "x" * 1_000_001, float("nan"), "kept")]
    listing = read({"a.mp4": "", "m.jsonl": lines(*rows, {"cap": "x"}, {"path": "b.mp4", "cap": "x"}, 3) + "\n{oops"})
    assert [r.reason for r in listing.rejections] == [
        *["bad_caption"] * 2,
        "no_caption",
        "bad_line",
        "missing",
        *["bad_line"] * 2,
    ]
    assert ("Line 5" in listing.rejections[3].detail, captions(listing)) == (True, {"a.mp4@0#3": "kept"})
    unquoted = read({"m.csv": "path,cap\na.mp4,A sign, in red"}, "m.csv")
    assert (unquoted.samples, reasons(unquoted.rejections)) == ([], [("m.csv", "bad_line")])


@pytest.mark.parametrize(
    ("start", "end", "span"),
    [("1.5", "", (1.5, 0)), ("", "1:02,5", (0, 62.5)), ("0:01:00.25", "1:00:00", (60.25, 3600)), ("0,5", "2", (0.5, 2))]
    + [(start, end, None) for start, end in [("2", "2"), ("", "0"), ("-1", ""), ("soon", ""), ("1,500", "")]],
)
def test_times_are_seconds_or_a_clock_and_never_a_guess(read, start, end, span):
    listing = read({"a.mp4": "", "m.csv": f"path;cap;Start Time;end\na.mp4;x;{start};{end}"})
    found = [(s.span_start, s.span_end) for s in listing.samples] + [r.reason for r in listing.rejections]
    assert found == [span or "bad_time"]


def test_a_path_leaves_the_source_only_for_an_allowed_place(read, tmp_path):
    paths = [
        "../near/a.mp4",
        f"{tmp_path}/near/b.mp4",
        "..\\nearby\\a.mp4",
        "../near/../a.mp4",
        "C:\\a.mp4",
        "s3://b/a.mp4",
    ]
    paths += ["https://me:secret@127.0.0.1:9/a.mp4?signature=secret", f"{tmp_path}/source/x/../in.mp4"]
    files = dict.fromkeys(["in.mp4", "../near/a.mp4", "../near/b.mp4", "../nearby/a.mp4", "../a.mp4"], "")
    closed = read(files | {"m.jsonl": lines(*({"path": path, "cap": "x"} for path in paths))})
    assert ([r.reason for r in closed.rejections], [file.file_name for file in closed.files]) == (
        ["outside"] * 7,
        ["in.mp4"],
    )
    assert "secret" not in repr(closed)
    opened = dict.fromkeys(file.file_name for file in read({}, allow="near").files)
    assert list(opened) == [f"{tmp_path}/near/a.mp4", f"{tmp_path}/near/b.mp4", "in.mp4"]


def test_a_manifest_past_the_limit_is_refused_unread(read, tmp_path):
    read({"a.mp4": ""})
    with (tmp_path / "source/metadata.csv").open("wb") as file:
        file.truncate(20_000_000_001)
    with pytest.raises(SettingsError, match="larger than 20,000,000,000 bytes"):
        read({})


@pytest.mark.parametrize(("name", "count"), [("finetrainers_metadata.csv", 1), ("fastvideo_mixkit_i2v.jsonl", None)])
def test_real_manifests_give_an_input_for_each_row(read, real_samples, name, count):
    content = (real_samples / "text" / name).read_bytes()
    assert [r.reason for r in read({name: content}).rejections] == ["missing"] * (count or len(json.loads(content)))
