"""The Airflow plugin, registered by the `airflow.plugins` entry point."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

from latentprep.schema.errors import SettingsError
from latentprep_operators import listener
from latentprep_operators.connections import opener_for
from latentprep_operators.links import PAGES, REPORT_TAB, ui_path


def newest_version(name: str) -> int:
    """For templates in other DAGs: `{{ macros.latentprep.newest_version("signs") }}`."""
    from latentprep.store.versions import Versions
    from latentprep_operators.datasets import read_datasets

    datasets = {dataset.name: dataset for dataset in read_datasets()[0].values()}
    if name not in datasets:
        raise SettingsError(f"No dataset file has the name {name!r}. There are: {', '.join(datasets)}.")
    return Versions(opener_for(datasets[name])(datasets[name].output)).get().number


class LatentprepPlugin(AirflowPlugin):
    name = "latentprep"
    listeners = [listener]  # noqa: RUF012
    macros = [newest_version]  # noqa: RUF012 (Airflow's own declaration)
    external_views = [  # noqa: RUF012
        {"name": "Datasets", "destination": "nav", "url_route": "datasets", "href": ui_path(f"{PAGES}/")},
        {
            "name": "Report",
            "destination": "dag_run",
            "url_route": REPORT_TAB,
            "href": ui_path(f"{PAGES}/report?dag_id={{DAG_ID}}&run_id={{RUN_ID}}"),
        },
    ]

    @property
    def fastapi_apps(self) -> list[dict[str, Any]]:  # type: ignore[override]
        """Imported when it is asked for. Every task loads the plugin, and only the API server needs the pages."""
        from latentprep_plugins.app import app

        return [{"name": "latentprep", "app": app, "url_prefix": PAGES}]
