"""What a training job uses. Needs none of Airflow, diffusers, transformers or av."""
