"""Checks on parquet files of rows, shared by the DAG's two check steps and by `latentprep validate`."""
