"""Wan's VAE encoder, which is also the 5B model's and Qwen-Image's, and Wan's image-to-video condition."""
