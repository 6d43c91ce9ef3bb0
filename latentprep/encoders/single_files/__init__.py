"""Weights that come as one file, as ComfyUI and the makers of the models ship them."""
