"""Trains a LoRA on each new version of the Wan dataset `signs`.

Put this file and train.py in Airflow's DAG folder, and set LORA_FOLDER and TRAIN_OPTIONS in the worker's environment.
The version is pinned first, so that no clean-up takes it from the job. Unpin it when its model is retired.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from airflow.sdk import Asset, dag, task

DATASET = "signs"


@dag(schedule=Asset(name=DATASET, uri=f"latentprep://datasets/{DATASET}", group="dataset"), max_active_runs=1)
def train_signs() -> None:
    @task
    def train(triggering_asset_events: Any = None) -> None:
        # Several versions may have been published while the last job ran.
        published = [event.extra for events in triggering_asset_events.values() for event in events]
        if not published:
            raise ValueError(f"This DAG starts by itself when {DATASET} has a new version.")
        newest = max(published, key=lambda extra: extra["version"])
        output, version = newest["output"], str(newest["version"])
        subprocess.run([sys.executable, "-m", "latentprep", "pin", output, version], check=True)
        # A retry finds its checkpoint in the version's folder, and goes on from there.
        folder = Path(os.environ.get("LORA_FOLDER", "loras"), f"{DATASET}-{version}")
        job = [sys.executable, str(Path(__file__).with_name("train.py")), output, str(folder), "--version", version]
        subprocess.run([*job, *shlex.split(os.environ.get("TRAIN_OPTIONS", ""))], check=True)

    train()


train_signs()
