"""HunyuanImage-3's rows and batches."""
