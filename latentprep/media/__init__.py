"""Turns files into frames and sound. Only `windows` and `treatments` can be imported without av."""

# Part of every clip's input key. Raise it only if all files would give other pixels. If some would, add a Treatment.
DECODER_REVISION = 2
