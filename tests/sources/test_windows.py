"""A manifest's windows are read where they are clear, and stop the run where they are not."""

import datetime
import json
import shutil

import numpy as np
import pytest

from latentprep.schema.errors import SettingsError
from latentprep.sources.times import time_of
from latentprep.upkeep.diff import diff
from tests.support.clips import numbered, write_clip
from tests.support.sources import captions, lines, parquet


def spans(listing):
    return [(s.span_start, s.span_end, s.caption) for s in listing.samples] + [r.reason for r in listing.rejections]


@pytest.fixture
def one(read):
    """Reads a record of a.mp4 with these further columns."""

    def one(columns, /, **settings):
        return spans(read({"a.mp4": "", "m.jsonl": lines({"path": "a.mp4", "caption": "x"} | columns)}, **settings))

    return one


@pytest.mark.parametrize(
    "columns",
    [
        {"start_ms": 1500, "end_ms": "4000"},
        {"startTimeMs": 1500, "durationMs": 2500},
        {"starttime": "00:00:01.5", "stoptime": "0:04"},
        {"Start Time (seconds)": "1.5", "End Time (seconds)": "4"},
        {"clip_start": 1.5, "clip_end": 4, "duration": 600},
        {"start_in_seconds": 1.5, "length": 2.5},
        {"start_timestamp": "0 days 00:00:01.500000", "stop_timestamp": "0 days 00:00:04"},
        {"from": "1.5s", "to": "4000 ms"},
        {"in": "PT1.5S", "out": "0m4s"},
        {"onset": "15E-01", "stop": "4,0E+00"},
        {"start_us": 1_500_000, "end_us": 4e6},
        {"start": 1.5, "start_ms": 1500, "end_sec": 4, "end_time": "00:00:04,000"},
        {"timestamp": [1.5, 4]},
        {"timestamps": "[[1.5 4. ]]"},
        {"segment": "(1.5, 4.0)"},
        {"span": "array([1.5, 4. ], dtype=float32)"},
        {"range_ms": "1500-4000"},
        {"time": "00:00:01,500 --> 00:00:04,000"},
        {"clip": "0:01.5 \u2013 0:04"},
        {"window": {"start": 1.5, "end": 4}},
        {"starts": [1.5], "ends": "[np.float64(4.0)]"},
    ],
    ids=str,
)
def test_a_window_is_read_under_many_names_and_in_many_forms(one, columns):
    assert one(columns) == [(1.5, 4, "x")]


@pytest.mark.parametrize(
    "columns",
    [
        {"duration": 12.5, "num_frames": 300, "frames": 300, "fps": 24, "seconds": 12.5, "resolution": [720, 1280]},
        {"timestamp": 1_700_000_000, "start_date": "2024-05-01", "upload_time": "2024-05-01 12:00:00"},
        {"start_frame": "first/a.png", "end_frame": "last/a.jpg", "from": "human", "end_caption": "It stops."},
        {"scene": "a kitchen", "shot_id": 3, "Scene Number": 1, "inference_time": 0.4, "weekend": 1, "into": 2},
        {"transcript": [{"start": 1, "end": 2, "text": "Hello"}], "segments": [], "start": None, "crop": [0, 9, 0, 9]},
    ],
    ids=str,
)
def test_columns_about_something_else_are_no_window(one, columns):
    assert one(columns) == [(0, 0, "x")]


@pytest.mark.parametrize(
    ("columns", "name", "settings", "span"),
    [
        ({"cut": [30, 90]}, "cut", {"columns": {"window": "cut"}, "time_unit": "seconds"}, (30, 90)),
        (
            {"orig_start": 2, "orig_end": 3},
            "orig_start",
            {"columns": {"start": "orig_start", "end": "orig_end"}},
            (2, 3),
        ),
        ({"start_pts": 9000}, "start_pts", {"columns": {"start": "start_pts"}, "time_unit": "milliseconds"}, (9, 0)),
        ({"offset": 2, "duration": 3}, "offset", {"columns": {"start": "offset"}}, (2, 5)),
        ({"timestamp": "0:12"}, "timestamp", {"columns": {"start": "timestamp"}}, (12, 0)),
        ({"first": 1}, "first", {"columns": {"start": "first"}}, (1, 0)),
        ({"best bit": "0:05-0:09"}, "best bit", {"columns": {"window": "best bit"}}, (5, 9)),
        ({"start_ms": 0, "length": 500}, "length", {"time_unit": "milliseconds"}, (0, 0.5)),
    ],
    ids=str,
)
def test_what_looks_like_a_window_stops_the_run_until_it_is_named_or_ignored(one, columns, name, settings, span):
    with pytest.raises(SettingsError, match=rf"m.jsonl: the column '{name}'.*ignore: \[\"{name}\"\]"):
        one(columns)
    assert one(columns, **settings) == [(*span, "x")]
    assert one(columns, columns={"ignore": list(columns)}) == [(0, 0, "x")]


@pytest.mark.parametrize(
    "columns",
    [
        {"start": 1, "start_ms": 5000},
        {"starts": [1, 2], "ends": [3]},
        {"start_frame": 1.5},
        {"start_ms": "1.500"},
        {"timestamps": [[None, 1], [2, 3]]},
        {"times": [4, 2]},
    ],
)
def test_times_that_are_wrong_or_could_be_read_in_two_ways_are_rejected(one, columns):
    assert one(columns) == ["bad_time"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"timestamps": [[0, 1], [2, 3]], "caption": ["p", "q"]}, "pq"),
        ({"timestamps": str(np.array([[0.0, 1], [2, 3]])), "caption": str(np.array(["p", "q"]))}, "pq"),
        ({"start": "[0, 2]", "duration": [1, 1], "caption": "('p', 'q')"}, "pq"),
        ({"times": ["0-1", "2-3"]}, "xx"),
        (
            {
                "caption": None,
                "segments": [{"start": 0, "end": 1, "caption": "p"}, {"start": 2, "end": 3, "caption": "q"}],
            },
            "pq",
        ),
        ({"clips": str([{"time": [0, 1]}, {"time": [2, 3]}]), "caption": ["p", "q"]}, "pq"),
    ],
    ids=str,
)
def test_a_list_of_windows_pairs_up_with_its_captions(one, columns, expected):
    assert one(columns) == [(0, 1, expected[0]), (2, 3, expected[1])]


def test_a_window_may_have_several_captions_but_lists_of_other_lengths_are_not_guessed(one):
    windows = {"timestamps": [[0, 1], [2, 3]]}
    assert one(windows | {"caption": [["p", "q"], "r"]}) == [(0, 1, "p"), (0, 1, "q"), (2, 3, "r")]
    assert one(windows | {"caption": ["p", "q", "r"]}) == ["bad_line"] * 3


def test_an_empty_start_is_the_files_own_and_keeps_its_length(one):
    assert one({"start": None, "duration": 2}) == [(0, 2, "x")]


def test_parquets_own_types_of_time_are_read(read):
    row = {"path": "a.mp4", "caption": "x", "start": datetime.time(0, 0, 1, 500000), "end": datetime.timedelta(0, 4)}
    assert spans(read({"a.mp4": "", "metadata.parquet": parquet([row])})) == [(1.5, 4, "x")]


TEXTS = ['It\'s "red", [sic]', "Two\nlines \\ 开", "long " * 30]


@pytest.mark.parametrize(
    "cell",
    [
        str(TEXTS),
        str(tuple(TEXTS)),
        json.dumps(TEXTS),
        str(np.array(TEXTS)),
        repr(np.array(TEXTS)),
        repr(np.array(TEXTS, dtype=object)),
        str(list(np.array(TEXTS))),
    ],
)
def test_a_list_of_captions_is_read_however_it_was_printed(read, cell):
    table = 'path,caption\na.mp4,"{}"'.format(cell.replace('"', '""'))
    assert list(captions(read({"a.mp4": "", "m.csv": table})).values()) == TEXTS


@pytest.mark.parametrize(
    "text",
    [
        "[close-up] A wall.",
        "[music]",
        '["OPEN"] on a door',
        '["A", "B"] on two signs',
        "[1, 2]",
        '("Hi")',
        '{"a": "b"}',
    ],
)
def test_a_caption_that_only_begins_with_a_bracket_stays_as_it_is(one, text):
    assert one({"caption": text}) == [(0, 0, text)]


@pytest.mark.parametrize(
    "text", ["['a' 'b' ... 'z']", "['A wall.', 'It is cut o", "['It's red.']", r'["\ud83d cut"]', "[b'a']"]
)
def test_a_broken_list_of_captions_is_not_encoded(one, text):
    assert one({"caption": text}) == ["bad_caption"]


def write_manifest(project, *rows):
    (project.source / "m.jsonl").write_text(lines(*({"path": "a.mp4", "caption": "x"} | row for row in rows)))
    return project.set(max_rejected=1)


def test_frames_and_timecodes_count_at_the_files_own_rate(project):
    write_clip(project.source / "a.mp4", numbered(200), fps=50)
    report = write_manifest(
        project,
        {"start_frame": 25, "end_frame": 75},
        {"frame_idx": "50:100"},
        {"first_frame_index": 100, "num_frames": 50},
        {"tc_in": "00:00:03:10", "tc_out": "00:00:03:49"},
        {"start_frame": 51, "start_time": 1},
        {"start_frame": 24, "start_time": 1},
    ).run()
    found = [(each.id, each.span_end) for each in project.samples()]
    expected = [("@500#0", 1.5), ("@1000#1", 2), ("@2000#2", 3), ("@3200#3", 3.98), ("@1000#4", 0)]
    assert sorted(found) == sorted((f"a.mp4{name}", end) for name, end in expected)
    assert "start_time gives 1 s, and start_frame 0.48 s" in report.rejected[0].detail


@pytest.mark.parametrize(("code", "frame"), [("00:01:00:02", 1802), ("00:01:00;02", 1800), ("01:00:00;00", 107_892)])
def test_a_timecode_at_ntsc_rates_names_the_frame_that_smpte_says(code, frame):

    assert time_of(code, "seconds").at(30_000 / 1001) == pytest.approx(frame * 1001 / 30_000, abs=1e-5)


def test_times_of_the_original_are_never_applied_to_a_clip_that_is_cut_already(project):
    write_clip(project.source / "a.mp4", numbered(96))  # 4 s
    rows = [(0, 4), (1, 5), (3, 6.8), (100, 104), (1, 4.2), (0.5, 9000)]
    report = write_manifest(project, *({"start": start, "end": end} for start, end in rows)).run()
    assert [each.id for each in report.rejected if "cut already" in each.detail] == [
        "a.mp4@1000#1",
        "a.mp4@100000#3",
        "a.mp4@3000#2",
    ]
    assert [each.id for each in report.warnings if each.reason == "past_the_end"] == ["a.mp4@500#5"]
    assert project.set(manifest={"columns": {"ignore": ["start", "end"]}}).run().rows == 6


@pytest.fixture
def twenty(project):
    write_clip(project.source / "a.mp4", numbered(240))
    rows = [{"start": number / 4, "caption": f"Part {number}."} for number in range(20)]
    write_manifest(project, *rows).run()
    return rows


def test_losing_most_of_a_videos_windows_stops_the_run_although_the_file_is_there(project, twenty):
    error = write_manifest(project, twenty[0]).attempt().error
    assert "lost 19 of the 20 rows of version 1, such as a.mp4@250#1" in error


def test_windows_that_are_all_moved_in_a_file_that_is_renamed_are_no_loss(project, twenty):
    (project.source / "a.mp4").rename(project.source / "b.mp4")
    assert (
        write_manifest(project, *(row | {"path": "b.mp4", "start": row["start"] + 0.1} for row in twenty)).run().changed
    )


@pytest.mark.parametrize("same_window", [False, True])
def test_deleting_a_line_changes_no_other_row_in_the_diff(project, twenty, same_window):
    rows = [row | {"start": 0} for row in twenty] if same_window else twenty
    old = write_manifest(project, *rows).run().version
    new = write_manifest(project, *rows[:3], *rows[4:19], rows[19] | {"caption": "Edited."}).run().version
    found = diff(project.versions, project.versions.get(old), project.versions.get(new))
    assert (found.added, len(found.removed), list(found.changed.values())) == ([], 1, [["caption", "qwen"]])
    assert same_window or found.removed == ["a.mp4@750#3"]


@pytest.mark.parametrize(
    "columns",
    [
        {"cut": [30.0, 90.0]},
        {"time_range": "10 20"},
        {"timestamps": "1-2, 3-4"},
        {"timestamps": "[[1. 2.]\n ...\n [3. 4.]]"},
        {"s": 1, "e": 4},
        {"sframe": 10, "eframe": 40},
        {"time1": 1, "time2": 4},
        {"meta": {"start": 1, "end": 4}},
        {"clips": {"a.1": {"span": ["0:01", "0:04"]}}},
    ],
    ids=str,
)
def test_no_other_way_to_write_a_window_is_dropped_in_silence(one, columns):
    with pytest.raises(SettingsError, match="looks like a part of the video"):
        one(columns)


def test_naming_one_side_does_not_silence_the_other(one):
    with pytest.raises(SettingsError, match="the column 't2'"):
        one({"t1": 1, "t2": 4}, columns={"start": "t1"})


def test_windows_with_captions_beside_the_records_own_must_be_chosen(one):
    speech = {"segments": [{"start": 1, "end": 2, "caption": "Hello there."}]}
    with pytest.raises(SettingsError, match="windows of their own in 'segments'"):
        one(speech)
    assert one(speech, columns={"window": "segments"}) == [(1, 2, "Hello there.")]
    assert one(speech, columns={"ignore": "segments"}) == [(0, 0, "x")]


@pytest.mark.parametrize("text", ["['" + "a" * 900_000 + "] x", "[" + "1" * 900_000 + "x", "[" * 900_000], ids=len)
def test_a_huge_caption_that_begins_like_a_list_is_text(one, text):
    assert one({"caption": text}) == [(0, 0, text)]


def test_a_copy_hides_no_loss_and_windows_may_move_to_copies(project, twenty):
    for name in "bcd":
        shutil.copy(project.source / "a.mp4", project.source / f"{name}.mp4")
    others = [row | {"path": "b.mp4"} for row in twenty]
    write_manifest(project, *twenty, *others).run()
    assert "lost 19 of the 40 rows" in write_manifest(project.set(max_removed=0.1), twenty[0], *others).attempt().error
    moved = [row | {"path": f"{'cd'[number % 2]}.mp4"} for number, row in enumerate(twenty)]
    assert write_manifest(project, *moved, *others).run().changed
