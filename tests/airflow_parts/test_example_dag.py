import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

from latentprep.store.marks import Marks
from latentprep_dags.factory import build_dags
from tests.support.project import Project
from tests.support.recipes import with_recipe
from tests.support.scripts import python_in_this_process


def test_the_example_dag_trains_on_the_newest_version_that_the_asset_names(
    project, tiny_checkpoints, database, capfd, monkeypatch
):
    from tests.support.dag_runs import DagResult

    signs = with_recipe(Project(project.folder / "signs", None), "wan-2.1", tiny_checkpoints("wan-2.1"))
    signs.file.rename(project.file)
    events = [SimpleNamespace(extra=extra) for _, extra in DagResult("signs", "refresh", {}).events]
    dag = runpy.run_path(str(Path(__file__).parents[2] / "examples/train_dag.py"))["train_signs"]()
    assert [dag.timetable.asset_condition] == build_dags()["signs_refresh"].get_task("publish").outlets

    monkeypatch.setattr(subprocess, "run", python_in_this_process)
    monkeypatch.setenv("LORA_FOLDER", str(project.folder))
    monkeypatch.setenv("TRAIN_OPTIONS", "--tiny --steps 2 --workers 0")
    older = SimpleNamespace(extra=events[0].extra | {"version": 0})
    dag.get_task("train").python_callable({"signs": [*events, older]})
    assert "version 1, step 2 of 2: loss" in capfd.readouterr().out
    assert (project.folder / "signs-1/pytorch_lora_weights.safetensors").exists()
    assert Marks(signs.store, "pinned").numbers() == {1}
