"""An Airflow on one machine, for `latentprep demo` and `latentprep up`. It is run as a program, never imported."""
