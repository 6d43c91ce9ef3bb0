"""Turns folders, manifests and existing parquet into samples. Start with `scanning`, and then `kinds`."""
