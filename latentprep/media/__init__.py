"""Turns files into frames and sound. Only `windows` can be imported without av."""

# Part of every clip's input key: raise it whenever the same file and settings would give other pixels.
DECODER_REVISION = 2
