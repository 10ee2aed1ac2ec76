"""Implements `kthulu eval`, which measures how many tasks an agent solves and at what cost."""
