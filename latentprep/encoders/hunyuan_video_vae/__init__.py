"""HunyuanVideo 1.5's VAE encoder. Start with `streaming`."""
