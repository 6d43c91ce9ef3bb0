import pytest

from latentprep.store.locations import open_backend
from latentprep.store.versions import Versions


@pytest.mark.services
def test_the_demo_runs_the_dag_on_real_footage_and_says_that_its_weights_are_random(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", f"sqlite:///{project.folder}/someone-elses.db")
    done = project.program("demo")
    assert done.returncode == 0, done.stderr
    for said in ("Published version 1", "vae 5, qwen 5, byt5 3", "blink.mp4", "random weights", "What to try next"):
        assert said in done.stdout
    assert Versions(open_backend(str(project.folder / "latentprep-demo/dataset"))).get().made_with.stand_in
    assert not (project.folder / "someone-elses.db").exists()
