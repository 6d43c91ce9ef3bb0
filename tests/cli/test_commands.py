"""The commands, as a user gives them."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.rows import make_row


def test_from_init_to_a_validated_pull(project):
    project.add_three()
    assert project.cli("tiny-checkpoint", "tiny").returncode == 0
    assert project.cli("init", "clips", "made/my: set", "--checkpoint", "tiny").returncode == 0
    file = project.folder / "my_set.yaml"
    file.write_text(file.read_text().replace("# precision: auto", "precision: float32"))  # float16 is slow on a CPU
    file.write_text(file.read_text().replace("sizes: 480p", "sizes: [48x32]").replace("[121, 81, 49]", "[5]"))

    assert "A run would publish version 1" in project.cli("plan", file).stdout
    done = project.program("run", file, "--json")
    expected = {"version": 1, "changed": True, "inputs": 3, "rows": 3, "rejected": [], "warnings": []}
    assert json.loads(done.stdout).items() >= (expected | {"encoded": {"vae": 3, "qwen": 3, "byt5": 2}}).items()
    assert "qwen matches the reference code" in done.stderr
    assert "encode_vae" in done.stderr

    assert project.cli("pull", "made/my: set", "pulled", "--version", 1).returncode == 0
    assert "valid: 3 rows" in project.cli("validate", "pulled").stdout
    shard = next((project.folder / "pulled").glob("48x32x5/*.parquet"))
    shard.write_bytes(shard.read_bytes()[:-9])
    assert project.cli("validate", "pulled").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere.yaml"], "No such file"),
        (["pull", "clips", "pulled"], "no published version"),
        (["init", "clips", "signs"], "signs.yaml: File exists"),
        (["init", "clips", "gs://bucket"], "local path or s3://"),
        (["tiny-checkpoint", "."], "not empty"),
        (["demo", "."], "not empty"),
        (["run"], "Missing argument"),
    ],
)
def test_a_wrong_call_exits_with_2_and_no_traceback(project, arguments, message):
    done = project.cli(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_installed_program_exits_with_that_status_too(project):
    done = project.program("run", "nowhere.yaml")
    assert (done.returncode, done.stderr.startswith("error: nowhere.yaml")) == (2, True)


def test_a_failed_run_exits_with_1_and_file_names_stay_text(project):
    project.add("[red]\x1b[2J{x}", frames=2)
    done = project.cli("plan", project.file)
    assert done.returncode == 1
    assert "[red]\\x1b[2J{x}.mp4: 0.08 s long" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    report = json.loads(project.cli("run", project.file, "--json").stdout)
    assert (report["state"], report["rejected"][0]["reason"]) == ("failed", "too_short")


@pytest.mark.parametrize(
    ("code", "banned"),
    [
        ("import latentprep_dags.datasets", "torch transformers diffusers av"),
        ("import latentprep.cli", "torch transformers diffusers av airflow boto3 pyarrow"),
        ("from latentprep import collate, glyph_text", "transformers diffusers av airflow"),
        ("from latentprep.encoders.hunyuan_video_vae import streaming", "diffusers av boto3 airflow"),
    ],
)
def test_heavy_libraries_are_imported_only_by_what_needs_them(project, monkeypatch, code, banned):
    monkeypatch.setenv("LATENTPREP_DATASETS", str(project.folder))
    script = f"import sys; {code}; print(sorted(sys.modules.keys() & {banned.split()}))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["[]"], done.stderr


@pytest.mark.parametrize("imported", [False, True])
def test_a_refresh_that_finds_no_change_does_not_import_torch(project, imported):
    if imported:
        pq.write_table(pa.Table.from_pylist([make_row("a")]), project.source / "a.parquet")
    else:
        project.add_three()
    project.run()
    script = "import sys; sys.modules['torch'] = None; import latentprep.__main__"
    done = subprocess.run([sys.executable, "-c", script, "run", project.file], capture_output=True, text=True)
    assert "Nothing has changed" in done.stdout, done.stderr
