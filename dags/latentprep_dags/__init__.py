"""The DAGs, built from the dataset files in $LATENTPREP_DATASETS."""
