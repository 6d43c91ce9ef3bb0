"""One file for each step. Any step can be run twice with the same result, so a scheduler may retry it."""
