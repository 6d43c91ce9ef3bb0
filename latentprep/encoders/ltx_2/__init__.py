"""LTX-2's encoders: of the picture, the sound and the caption."""
