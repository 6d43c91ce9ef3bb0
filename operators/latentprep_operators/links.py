"""Where the plugin's pages are, and the link from each task to its run's report."""

from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from airflow.sdk import BaseOperator, BaseOperatorLink, conf

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey

PAGES = "/latentprep"
DATASETS_VIEW = "/plugin/datasets"  # Airflow's page that has ours in a frame
REPORT_TAB = "latentprep-report"


def ui_path(path: str) -> str:
    """Puts the prefix that Airflow is served under, if any, before a path."""
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/") + path


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: BaseOperator, *, ti_key: "TaskInstanceKey") -> str:
        return ui_path(f"/dags/{ti_key.dag_id}/runs/{quote(ti_key.run_id, safe='')}/plugin/{REPORT_TAB}")
