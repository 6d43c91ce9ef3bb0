"""Row layouts. Each builds rows from features, checks them, and collates them into batches."""
