"""Airflow operators: one step of the core each."""
