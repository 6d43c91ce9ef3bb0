"""Input that would never end, or fill the memory, is refused or passed over quickly, and by name."""

import json

import pytest

from tests.support.clips import noise, write_clip

MERGES = "a0: &a0 {k: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (MERGES, "line 5: with its aliases written out, the file has over 10,000 values"),
        ("name: " + "[" * 20_000, "line 1: lists and maps are nested more than 20 deep"),
        ("options: &a {again: *a}", "over 10,000 values"),
        ("options: [" + "1," * 400_000 + "]", "over 10,000 values"),
        ("name: 2026-13-45", "Put it in quotes"),
        ("? [[a]]\n: b", "Put it in quotes"),
    ],
    ids=["merges", "brackets", "itself", "long", "date", "key"],
)
def test_a_dataset_file_past_the_limits_is_refused(project, text, words):
    project.file.write_text(text)
    refused = project.capped("plan", project.file)
    assert (refused.returncode, words in refused.stderr, "Traceback" in refused.stderr) == (2, True, False)


def test_aliases_within_the_limits_work(project):
    settings = "".join(f"{key}: {json.dumps(value)}\n" for key, value in project.settings.items())
    project.file.write_text(settings + "max_rejected: &share 0.5\nmax_removed: *share\nrunner: {<<: {kind: local}}\n")
    assert project.add_three().run().rows == 3


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("m.csv", "path,caption\na.mp4,"),
        ("m.jsonl", '{"path": "a.mp4", "caption": "'),
        ("m.json", '[{"path": "a.mp4", "caption": "'),
    ],
)
def test_a_manifest_line_past_the_limit_is_refused(project, name, start):
    with (project.source / name).open("w") as manifest:
        manifest.writelines([start, *["x" * 1_000_000] * 210])
    refused = project.set(source=str(project.source / name)).capped("plan", project.file)
    (project.source / name).unlink()
    assert (refused.returncode, name in refused.stderr, "100,000,000 characters" in refused.stderr) == (2, True, True)


def test_json_that_must_be_read_whole_is_refused_if_it_would_not_fit_in_memory(project):
    with (path := project.source / "m.json").open("w") as manifest:
        manifest.writelines(['{\n"data": [', *['{"path": "a.mp4", "caption": "A street."},\n' * 25_000] * 300, "{}]}"])
    refused = project.set(source=str(path)).capped("plan", project.file)
    path.unlink()
    assert (refused.returncode, "over 256,000,000 bytes must be an array" in refused.stderr) == (2, True)


def test_folders_that_link_to_each_other_are_read_once(project):
    folders = [project.source / f"f{number}" for number in range(12)]
    for folder in folders:
        project.add(f"{folder.name}/clip")
    for folder in folders:
        for other in folders:
            (folder / f"to-{other.name}").symlink_to(other)
    report = json.loads(project.capped("plan", project.file, "--json").stdout)
    assert {each["file_name"] for each in report["accepted"]} == {f"{folder.name}/clip.mp4" for folder in folders}
    assert sum(each["reason"] == "repeated_folder" for each in report["warnings"]) == 12 * 12


def test_a_link_to_itself_is_named_and_stops_nothing(project):
    project.add_three().set(max_rejected=0.5).caption("loop", "A caption.")
    for name in ("loop.mp4", "round"):
        (project.source / name).symlink_to(name)
    report = project.run()
    assert [(each.file_name, each.reason) for each in report.rejected] == [("loop.mp4", "missing")]
    assert ("round", "dead_link") in [(each.file_name, each.reason) for each in report.warnings]


def test_a_manifest_may_name_a_file_by_any_way_to_it(project):
    write_clip(project.source / "real/deep/a.mp4", noise("a"))
    (project.source / "best").symlink_to("real")
    (project.source / "real/again").symlink_to("../best/deep")
    (project.source / "m.csv").write_text("path,caption\nbest/deep/a.mp4,One.\nbest/again/a.mp4,Two.\n")
    project.run()
    assert project.file_names() == ["best/again/a.mp4", "best/deep/a.mp4"]


def test_a_link_into_a_hidden_folder_gives_its_files_their_names(project):
    project.add(".annex/objects/a")
    (project.source / "shown").symlink_to(".annex/objects")
    project.run()
    assert project.file_names() == ["shown/a.mp4"]
