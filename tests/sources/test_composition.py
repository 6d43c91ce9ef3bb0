"""Sources, captions, selection and the public sets' layouts, as far as the listing. No file here is ever decoded."""

import io
import json
import tarfile
from collections import Counter

import pytest

from latentprep.config.reading import Part
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import RunFailed, SettingsError
from latentprep.sources.composition import Composition
from latentprep.sources.selection import matching_glob
from latentprep.store.local import LocalBackend
from latentprep.store.locations import open_backend
from tests.support.sources import captions, lines, parquet, reasons

SCORES = [
    {"id": "007", "caption": "One.", "score": 6.5, "lang": "en", "views": 3, "ok": True},
    {"id": "008", "caption": "Two.", "score": 4, "lang": "en", "views": 4, "ok": False},
    {"id": "009", "caption": "Three.", "score": 5, "lang": "zh", "views": None, "ok": True},
    {"id": "010", "caption": "Not downloaded.", "score": 9, "lang": "de", "views": 1, "ok": True},
    {"id": "011", "caption": "Not scored.", "score": None, "lang": "en", "views": 1, "ok": True},
]
CLIPS = dict.fromkeys(["clips/007.mp4", "clips/008.mp4", "clips/009.mp4", "clips/011.mp4"], "")


def table(rows, delimiter=",", point="."):
    def cell(value):
        return "" if value is None else str(value).replace(".", point if isinstance(value, float) else ".")

    return "\r\n".join(delimiter.join(map(cell, row)) for row in [rows[0], *(row.values() for row in rows)])


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return file.getvalue()


@pytest.fixture
def compose(tmp_path):
    def compose(files, **settings):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        dataset = Dataset.parse({"name": "d", "output": "out"} | settings, tmp_path)
        assert Dataset.model_validate_json(dataset.model_dump_json()).parts == dataset.parts  # as each task reads it
        compose.last = Composition(dataset, dataset.recipe.manifest_keys, open_backend(dataset.output), open_backend)
        return compose.last.listing()

    return compose


def excluded(listing):
    return Counter(each.reason for each in listing.excluded)


def test_a_source_takes_from_the_dataset_each_key_that_it_does_not_set(compose):
    files = {"a/x.mp4": "", "a/x.txt": "One", "a/y.png": "", "a/old/z.mp4": "", "b/x.mp4": "", "b/x.txt": "Two"}
    sources = [
        {"name": "a", "source": "a", "captions": {"default": "None"}},
        {"name": "b", "source": "b", "captions": {"prefix": ""}, "select": {"exclude": "*.mov"}},
    ]
    shared = {"captions": {"prefix": "ohwx, ", "suffix": "."}, "select": {"exclude": ["old/"]}}
    listing = compose(files | {"b/old/z.mp4": "", "b/z.mov": ""}, sources=sources, **shared)
    assert captions(listing) == {"a/x.mp4@0#0": "ohwx, One.", "a/y.png@0#0": "ohwx, None.", "b/x.mp4@0#0": "Two."}
    assert (listing.rejections, excluded(listing)) == ([], {"exclude old/": 2, "exclude *.mov": 1})
    assert [file.file_name for file in listing.files] == ["a/x.mp4", "a/y.png", "b/x.mp4"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", table(SCORES)),
        ("m.csv", "\ufeff" + table(SCORES, ";", ",")),  # as a German Excel saves it
        ("m.jsonl", lines(*SCORES)),
        ("m.parquet", parquet(SCORES)),
    ],
    ids=["csv", "excel", "jsonl", "parquet"],
)
def test_a_scored_list_is_filtered_and_kept_alike_in_every_format(compose, name, content):
    manifest = {"root": "clips", "path": "{id}.mp4", "keep": ["score", "views", "ok", "lang"]}
    select = {"where": {"Score": {"min": 5}, "lang": ["en", "zh"]}}
    listing = compose(CLIPS | {f"lists/{name}": content}, source=f"lists/{name}", manifest=manifest, select=select)
    assert captions(listing) == {"007.mp4@0#0": "One.", "009.mp4@0#0": "Three."}
    assert (listing.rejections, listing.warnings) == ([], [])
    assert excluded(listing) == {"where Score": 2, "where lang": 1}
    assert listing.kept == {"score": "float64", "views": "int64", "ok": "bool", "lang": "string"}


def test_sources_keep_columns_under_other_names_and_give_their_paths_in_their_own_ways(compose):
    files = {"a/1.mp4": "", "a/m.csv": "id,caption,aes\n1,One,5\n", "b/2.mp4": ""}
    files["b/m.csv"] = "at,caption,Aesthetic Score\n2.mp4,Two,6.5\n"
    own = {"columns": {"path": "at"}, "keep": "aesthetic score as score"}
    sources = [{"name": "a", "source": "a"}, {"name": "b", "source": "b", "manifest": own}]
    listing = compose(files, sources=sources, manifest={"path": "{id}.mp4", "keep": ["id as number", "aes as score"]})
    assert [json.loads(each.kept) for each in listing.samples] == [{"number": "1", "score": "5"}, {"score": "6.5"}]
    assert listing.kept == {"number": "int64", "score": "float64"}


def test_a_default_caption_hides_no_caption_and_is_given_to_no_mask(compose):
    default = {"captions": {"default": "A clip."}}
    beside = compose({"s/a.mp4": "", "s/a.txt": "One.", "s/scores.csv": "file,score\na.mp4,1\n"}, source="s", **default)
    assert captions(beside) == {"a.mp4@0#0": "One."}
    unnamed = compose({"t/a.mp4": "", "t/m.csv": "file,name\na.mp4,One.\n"}, source="t", **default)
    assert (captions(unnamed), reasons(unnamed.warnings)) == ({"a.mp4@0#0": "A clip."}, [("m.csv", "default_caption")])
    masked = compose(dict.fromkeys(["u/a.png", "u/masks/a.png", "u/poses/b.png"], ""), source="u", **default)
    assert [each.file_name for each in masked.samples] == ["a.png", "poses/b.png"]


def test_a_filter_changes_no_other_rows_id(compose):
    files = {"s/a.mp4": "", "s/m.csv": "path,caption,score\na.mp4,One,1\na.mp4,Two,2\na.mp4,Odd,high\n"}
    listing = compose(files, source="s", select={"where": {"score": {"min": 2}}})
    assert captions(listing) == {"a.mp4@0#1": "Two"}
    assert "Its score is 'high'" in listing.rejections[0].detail


def test_a_list_with_an_item_for_each_window_is_filtered_and_kept_window_by_window(compose):
    def line(name, scores, verdicts):
        times = [[f"0:00:0{at}.000", f"0:00:0{at}.900"] for at in range(len(scores))]
        return f'{name},"{times}","{verdicts}","{scores}","{verdicts}","[1, 2, 3, 4]"'

    rows = [line("a", [0.5, 0.4, 0.6], ["good", "good", "still"]), line("b", [0.7], ["good"])]
    files = {"s/a.mp4": "", "s/b.mp4": "", "s/m.csv": "\n".join(["videoID,timestamp,caption,match,verdict,all", *rows])}
    where = {"match": {"min": 0.45}, "verdict": "good"}
    listing = compose(files, source="s", manifest={"keep": ["match", "all"]}, select={"where": where})
    assert {each.id: json.loads(each.kept) for each in listing.samples} == {
        "a.mp4@0#0": {"match": 0.5, "all": "[1, 2, 3, 4]"},
        "b.mp4@0#0": {"match": 0.7, "all": "[1, 2, 3, 4]"},
    }
    assert (listing.kept["match"], excluded(listing)) == ("float64", {"where match": 1, "where verdict": 1})


@pytest.mark.parametrize(("name", "write"), [("m.jsonl", lambda rows: lines(*rows)), ("m.csv", table)])
def test_a_template_pads_ids_and_takes_the_times_in_a_name_for_no_window(compose, name, write):
    files = {"s/000012_30_45.mp4": "", f"s/{name}": write([{"id": 12.0, "start": 30.0, "end": 45, "text": "{id}"}])}
    (sample,) = compose(files, source="s", manifest={"path": "{id:06d}_{start:d}_{end}"}).samples
    assert (sample.id, sample.caption, sample.span_end) == ("000012_30_45.mp4@0#0", "{id}", 0)


def test_a_template_leads_nowhere_outside_its_root(compose):
    files = CLIPS | {"secret.mp4": "", "lists/m.csv": "id,caption\n../secret,One\n"}
    listing = compose(files, source="lists", manifest={"root": "clips", "path": "{id}.mp4"})
    assert [each.reason for each in listing.rejections] == ["outside"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"select": {"where": {"scor": [1]}}}, "no column 'scor'. Its columns are: id, caption, score, lang"),
        ({"manifest": {"path": "{id}.mp4", "keep": "scor"}}, "keep: .* no column 'scor'. Its columns are: id,"),
        ({"manifest": {"path": "{id.__class__}"}}, "no column 'id.__class__', which manifest.path names"),
        ({"manifest": {"path": "{id!r:>9}"}}, "name columns in braces"),
        ({"manifest": {"path": "{id}", "root": "nowhere"}}, "manifest.root: .* does not exist"),
        ({"manifest": {"keep": ["width"]}}, "a use of their own for the name 'width'"),
        ({"manifest": {"keep": ["score", "Score"]}}, "two columns would be named 'Score'"),
        ({"manifest": {"keep": ["score", "views as score"]}}, "two columns would be named 'score'"),
        ({"select": {"where": {"score": {"above": 5}}}}, "for the column 'score', use"),
        ({"select": {"holdout": 5}}, "select.holdout: use a share below 1"),
        ({"sources": [{"name": "a", "source": "a"}]}, "`source` or `sources`, and not both"),
        ({"source": None, "sources": [{"name": "a", "source": "a"}] * 2}, "2 are named 'a'"),
        ({"source": None, "sources": [{"name": "a/b", "source": "a"}]}, r"sources\[0\].name: use up to"),
        ({"source": None, "sources": [{"name": "a", "source": "a", "video": {"frames": 16}}]}, "a: video.frames"),
    ],
)
def test_a_wrong_setting_is_named(compose, settings, message):
    usual = {"source": "clips/m.csv", "manifest": {"path": "{id}.mp4"}}
    with pytest.raises(SettingsError, match=message):
        compose(CLIPS | {"clips/m.csv": table(SCORES)}, **usual | settings)


@pytest.mark.parametrize(
    ("glob", "matched", "spared"),
    [
        ("drafts/**", "s/drafts/a/b.mp4", "s/good/drafts/b.mp4"),
        ("s/drafts", "s/drafts/b.mp4", "s/drafts2/b.mp4"),
        ("drafts\\*.mp4", "s/drafts/b.mp4", "s/drafts/a/b.mp4"),
        ("**/tmp/*", "s/tmp/b.mp4", "s/atmp/b.mp4"),
        ("*_old.*", "s/a/b_old.mp4", "s/a/b.mp4"),
        ("take[1-3].mp4", "s/take2.mp4", "s/take4.mp4"),
        ("a [1].mp4", "s/a [1].mp4", "s/a [2].mp4"),
        ("caf\u00e9?.mp4", "s/cafe\u03011.mp4", "s/cafe1.mp4"),
    ],
)
def test_globs(glob, matched, spared):
    part = Part(name="s", source="s")
    assert (matching_glob([glob], part, matched), matching_glob([glob], part, spared)) == (glob, None)


def test_a_limit_is_spread_over_the_sources_and_a_higher_one_keeps_its_inputs(compose):
    files = {f"{folder}/{number:02}.mp4": "" for folder in "ab" for number in range(50)}
    settings = {"sources": [{"name": name, "source": name} for name in "ab"], "captions": {"default": "A clip."}}
    few, more = (compose(files, **settings, select={"limit": limit}) for limit in (20, 40))
    assert (len(few.samples), len(few.files), excluded(few)) == (20, 20, {"limit 20": 80})
    assert captions(few).keys() < captions(more).keys()
    assert {(name[0], int(name[2:4]) // 25) for name in captions(few)} == {("a", 0), ("a", 1), ("b", 0), ("b", 1)}


def test_hugging_faces_folders_are_splits_and_folders_of_caption_files_get_a_warning(compose):
    listed = {"metadata.csv": "file_name,text\na.mp4,One\n", "a.mp4": ""}
    files = {f"s/data/{split}/{name}": text for split in ("train", "val", "test") for name, text in listed.items()}
    splits = {each.file_name.split("/")[1]: each.folder_split for each in compose(files, source="s").samples}
    assert splits == {"train": "train", "val": "validation", "test": "test"}
    pair = {"a.mp4": "", "a.txt": "One"}
    shards = compose({f"u/{split}/0.tar": tar(pair) for split in ("train", "val")}, source="u")
    assert ([each.folder_split for each in shards.samples], shards.warnings) == (["train", "validation"], [])
    plain = compose({f"t/data/{split}/{name}": "x" for split in ("train", "val") for name in pair}, source="t")
    assert [each.folder_split for each in plain.samples] == ["", ""]
    assert reasons(plain.warnings) == [("data/val", "split_folder")]


VIDEO2DATASET = {
    f"{key}.{end}": text
    for key, score in (("001", 7), ("002", 2))
    for end, text in (("mp4", key * 300), ("txt", f"Clip {key}."), ("json", json.dumps({"score": score, "key": key})))
}
BESIDE = {"s/00000.parquet": parquet([{"key": "001"}]), "s/00000_stats.json": '{"count": 2}'}
SCORED = {"select": {"where": {"score": {"min": 5}}}, "manifest": {"keep": "key"}}


@pytest.mark.parametrize(
    ("files", "source", "name"),
    [
        ({f"s/00000/{name}": text for name, text in VIDEO2DATASET.items()}, "s", "00000/001.mp4"),
        ({"s/00000.tar": tar(VIDEO2DATASET)}, "s", "00000.tar/001.mp4"),
        ({"s/00000.tar": tar(VIDEO2DATASET), "s/cover.png": ""}, "s", "00000.tar/001.mp4"),
        ({"s/a.tar": tar({f"./{n}": t for n, t in VIDEO2DATASET.items()}), "s/b.tar": ""}, "s/a.tar", "a.tar/001.mp4"),
    ],
)
def test_video2dataset_is_read_as_files_and_as_shards(compose, files, source, name):
    listing = compose(BESIDE | files, source=source, **SCORED)
    assert [(each.file_name, each.caption, each.kept) for each in listing.samples] == [
        (name, "Clip 001.", '{"key": "001"}')
    ]
    assert (listing.rejections, excluded(listing)) == ([], {"where score": 1})
    with compose.last.files.local_file(name) as path:
        assert path.read_text() == "001" * 300


def test_a_shard_is_read_by_range_and_only_once(compose, monkeypatch):
    shard, sizes, read_range = tar({"a.mp4": "x" * 1_000_000, "a.txt": "One."}), [], LocalBackend.read_range
    monkeypatch.setattr(LocalBackend, "read_range", lambda *given: (sizes.append(given[-1]), read_range(*given))[1])
    assert captions(compose({"s/0.tar": shard}, source="s")) == {"0.tar/a.mp4@0#0": "One."}
    assert 0 < sum(sizes) < 100_000
    sizes.clear()
    assert (captions(compose({}, source="s")), sizes) == ({"0.tar/a.mp4@0#0": "One."}, [])
    assert captions(compose({"s/0.tar": tar({"a.mp4": "", "a.txt": "Two."})}, source="s")) == {
        "0.tar/a.mp4@0#0": "Two."
    }


@pytest.mark.parametrize("kept", [3584, 3700, 4300])  # before a header, within one, and within a clip
def test_a_shard_that_is_cut_off_gives_its_whole_members_and_a_rejection(compose, kept):
    listing = compose({"s/0.tar": tar(VIDEO2DATASET)[:kept], "s/1.tar": "not a tar"}, source="s")
    assert captions(listing) == {"0.tar/001.mp4@0#0": "Clip 001."}
    assert reasons(listing.rejections) == [("0.tar", "unreadable"), ("1.tar", "unreadable")]


def test_members_of_one_key_are_one_sample(compose):
    members = {"1.video.mp4": "", "1.caption.txt": "One.", "10.video.mp4": "", "10.txt": "Ten."}
    listing = compose({"s/0.tar": tar(members)}, source="s")
    assert captions(listing) == {"0.tar/1.video.mp4@0#0": "One.", "0.tar/10.video.mp4@0#0": "Ten."}


def test_a_keys_json_gives_its_columns_or_its_caption(compose):
    members = {"1.video.mp4": "", "1.txt": "One.", "1.json": '{"n": 1}', "2.mp4": ""}
    members["2.meta.json"] = '{"caption": "Two.", "n": 2}'
    listing = compose({"s/0.tar": tar(members)}, source="s", manifest={"keep": "n"})
    assert [(each.caption, each.kept) for each in listing.samples] == [("One.", '{"n": 1}'), ("Two.", '{"n": 2}')]


def test_compressed_shards_are_named_as_the_cause(compose):
    with pytest.raises(RunFailed, match="Compressed archives are not read"):
        compose({"s/0.tar.gz": ""}, source="s")


def test_a_manifest_is_not_taken_for_video2datasets_statistics(compose):
    listing = compose({"s/a.mp4": "", "s/2024_stats.json": '[{"path": "a.mp4", "text": "One."}]'}, source="s")
    assert captions(listing) == {"a.mp4@0#0": "One."}


def test_parquet_with_latents_is_imported_although_a_tar_has_its_name(compose):
    compose({"s/0.tar": tar(VIDEO2DATASET), "s/0.parquet": parquet([{"vae_latent_bytes": b""}])}, source="s")
    assert [file.file_name for file in compose.last.lone.parquet_files()] == ["0.parquet"]


def test_a_tar_among_clips_stays_shut(compose):
    listing = compose({"s/backup.tar": tar(VIDEO2DATASET), "s/a.mp4": "", "s/a.txt": "One."}, source="s")
    assert (captions(listing), reasons(listing.warnings)) == ({"a.mp4@0#0": "One."}, [("*.tar", "ignored_files")])
