"""The file that Airflow parses. To add latentprep to an existing Airflow, copy it into the DAG folder."""

from latentprep_dags.factory import build_dags

globals().update(build_dags())
