"""The dataset file as its author wrote it. Nothing here knows a recipe."""
