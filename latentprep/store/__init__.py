"""Everything that is kept under a dataset's `output`. docs/reference/store.md describes the layout."""
