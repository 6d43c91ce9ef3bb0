"""Everything that is kept under a dataset's `output`. docs/store.md describes the layout."""
