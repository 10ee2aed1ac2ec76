"""Turns sessions and practice into training examples. It needs no extra."""
