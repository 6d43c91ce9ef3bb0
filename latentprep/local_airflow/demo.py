"""The demo: sample clips, a tiny checkpoint, and one run of the refresh DAG."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from pkgutil import resolve_name

from latentprep.local_airflow.home import Home, require_airflow
from latentprep.local_airflow.server import Processes
from latentprep.pipeline.report import Report, report_of
from latentprep.pipeline.run import Run
from latentprep.recipes import DEFAULT_RECIPE, get_recipe
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.store import runs
from latentprep.store.locations import open_backend

_DATASET_FILE = """\
# The demo's dataset. Its clips are from Big Buck Bunny: (c) Blender Foundation, www.bigbuckbunny.org, CC BY 3.0.
name: demo
source: clips
output: dataset
checkpoint: ./tiny-checkpoint  # random weights: remove this line to use the real model
precision: float32  # float16 convolutions are slow on a CPU
video:
  sizes: [224x128, 128x224]
  frames: [33, 17]
max_rejected: 0.2  # one clip is too short, to show a rejection
"""
_UNFINISHED = ".preparing"


def prepare(folder: Path, tell: Callable[[str], None]) -> Path:
    """Writes the demo, and gives its dataset file. An earlier demo is left as it is, with whatever was edited in it."""
    require_airflow()
    file, unfinished = folder / "demo.yaml", folder / _UNFINISHED
    if file.exists():
        return file
    if folder.exists() and not unfinished.exists() and (folder.is_file() or any(folder.iterdir())):
        raise SettingsError(f"{folder} is not empty, and is no earlier demo. Name a new folder.")
    from latentprep.local_airflow.footage import write_clips

    folder.mkdir(parents=True, exist_ok=True)
    unfinished.write_text(_DATASET_FILE, encoding="utf-8")
    tell(f"Cutting sample clips from Big Buck Bunny (Blender Foundation, CC BY 3.0) into {folder / 'clips'}")
    write_clips(folder / "clips")
    tell(f"Writing a tiny checkpoint with random weights into {folder / 'tiny-checkpoint'}")
    resolve_name(get_recipe(DEFAULT_RECIPE).tiny_checkpoint)(folder / "tiny-checkpoint", 0)
    return unfinished.rename(file)


def refresh(file: Path, tell: Callable[[str], None]) -> Report:
    """Runs the DAG once under `airflow dags test`, which needs no servers."""
    dataset, home = Dataset.load(file), Home(file.parent)
    dag_id = f"{dataset.name}_refresh"
    with Processes(home) as processes:
        tell("Setting up Airflow")
        processes.migrate()
        tell(f"Running the DAG {dag_id} (log: {home.log('demo')})")
        began = datetime.now(UTC)
        process, told = processes.start("demo", "dags", "test", dag_id), 0
        while True:
            status, tasks = process.poll(), _started_tasks(home, began)
            for task in tasks[told:]:
                tell(f"  {task}")
            told = len(tasks)
            if status is not None:
                break
            time.sleep(0.2)
    if status:
        raise home.failure("demo", f"The DAG {dag_id} failed{f' in {tasks[-1]}' if tasks else ''}.")
    store = open_backend(dataset.output)
    newest = max(
        (entry for entry in store.list(runs.FOLDER) if entry.key.endswith("/settings.json")), key=lambda e: e.modified
    )
    return report_of(Run.open(dataset.output, newest.key.split("/")[1], open_backend, Progress()))


def _started_tasks(home: Home, since: datetime) -> list[str]:
    """Asks Airflow's database, since `airflow dags test` starts no server."""
    query = "SELECT task_id FROM task_instance WHERE start_date >= ? AND try_number > 0 ORDER BY start_date"
    with closing(sqlite3.connect(home.folder / "airflow.db", timeout=60)) as database:
        return [task for (task,) in database.execute(query, [f"{since:%Y-%m-%d %H:%M:%S}"])]
