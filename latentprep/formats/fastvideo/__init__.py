"""FastVideo's parquet schema, which the video recipes share."""
