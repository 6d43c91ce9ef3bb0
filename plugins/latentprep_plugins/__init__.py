"""The Airflow plugin, registered by the `airflow.plugins` entry point."""

from airflow.plugins_manager import AirflowPlugin


def newest_version(name: str) -> int:
    """For templates in other DAGs: `{{ macros.latentprep.newest_version("signs") }}`."""
    from latentprep.errors import SettingsError
    from latentprep.store.versions import Versions
    from latentprep_operators.connections import opener_for
    from latentprep_operators.datasets import read_datasets

    datasets = {dataset.name: dataset for dataset in read_datasets()[0].values()}
    if name not in datasets:
        raise SettingsError(f"No dataset file has the name {name!r}. There are: {', '.join(datasets)}.")
    return Versions(opener_for(datasets[name])(datasets[name].output)).get().number


class LatentprepPlugin(AirflowPlugin):
    name = "latentprep"
    macros = [newest_version]  # noqa: RUF012 (Airflow's own declaration)
