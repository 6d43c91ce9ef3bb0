"""HunyuanImage-3's encoders: its VAE, its ViT's patches and its token layout. None of the model's code is run."""
