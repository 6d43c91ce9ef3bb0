"""`latentprep doctor`: tries all that a run needs, and reports everything that is wrong at once."""

from collections.abc import Iterator
from pathlib import Path

from latentprep.config.runners import Docker, Kubernetes
from latentprep.doctor.data import Data
from latentprep.doctor.engine import Engine
from latentprep.doctor.findings import Finding, attempt
from latentprep.doctor.machine import examine_machine
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError
from latentprep.store.temporary import temporary_folder


def examine(file: Path) -> Iterator[Finding]:
    """Gives each finding as soon as it is made. No weights are downloaded, and no file is left in the output."""
    try:
        dataset = Dataset.load(file)
    except SettingsError as error:
        yield Finding(subject="dataset file", state="problem", detail=str(error))
        return
    if dataset.aws_conn_id or dataset.hub_conn_id:
        detail = "Only Airflow can read its connections. These trials use boto3's own settings and HF_TOKEN."
        yield Finding(subject="connections", state="not tried", detail=detail)

    with temporary_folder() as scratch:
        data = Data(dataset, scratch)
        yield from attempt("output", data.try_output)
        yield from attempt("conditional writes", data.try_conditional_writes)
        yield from attempt("source", data.try_source)
        yield from attempt("checkpoint", data.try_checkpoint)
        yield from attempt("disk", data.try_disks)

    if isinstance(dataset.runner, Docker):
        yield from Engine(dataset, dataset.runner).examine(data.weight_bytes())
    elif isinstance(dataset.runner, Kubernetes):
        detail = "The encoders run in pods, whose device, memory and image cannot be seen from here."
        yield Finding(subject="runner", state="not tried", detail=detail)
    else:
        yield from examine_machine(dataset, data.weight_bytes())
