"""Small checkpoints with random weights, in the real layouts and classes, for trials and tests."""
