"""Looking after a published dataset: comparing, pinning, rolling back and cleaning up."""
