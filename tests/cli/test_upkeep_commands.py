import json


def test_a_dataset_is_looked_after_from_the_command_line(project):
    def printed(*arguments):
        result = project.cli(*arguments)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    project.add_three().run()
    project.remove("c")
    project.add("[red]d\x1b")
    project.caption("a", 'A sign reads "SHUT".')
    project.run()

    changes = printed("diff", "out", "--json")
    assert (changes["added"], changes["removed"]) == (["[red]d\x1b.mp4@0#0"], ["c.mp4@0#0"])
    assert changes["changed"] == {"a.mp4@0#0": ["caption", "qwen", "byt5"]}
    assert "+ [red]d\\x1b.mp4@0#0" in printed("diff", "out", 1, 2)

    printed("pin", "out", 1)
    assert "Published version 3" in printed("rollback", project.file, 1)
    assert project.rows(3) == project.rows(1)
    assert "rollback to 1" in printed("show", "out")
    assert printed("show", "out", "--version", 2, "--json")["kind"] == "refresh"

    assert "Would expire: 2" in printed("cleanup", "out", "--keep", 1, "--keep-days", 0)
    assert "expired" not in printed("versions", "out")
    printed("cleanup", "out", "--keep", 1, "--keep-days", 0, "--delete")
    listed = printed("versions", "out", "--json")["versions"]
    assert [(v["pinned"], v["expired"]) for v in listed] == [(True, False), (False, True), (False, False)]

    project.set(storage_dtype="bfloat16")
    report = printed("backfill", project.file, "--json")
    assert (report["version"], report["encoded"]) == (4, {"vae": 0, "qwen": 0, "byt5": 0})


def test_a_wrong_version_folder_or_owner_is_a_wrong_call(project):
    project.add_three().run()
    project.set(name="other")
    for arguments, message in [
        (["rollback", "out", 7], "has no version 7"),
        (["diff", "out"], "only one version"),
        (["cleanup", "clips", "--delete"], "holds no published version"),
        (["cleanup", project.file, "--delete"], "belongs to the dataset signs"),
    ]:
        result = project.cli(*arguments)
        assert (result.returncode, message in result.stderr) == (2, True), result.stderr
