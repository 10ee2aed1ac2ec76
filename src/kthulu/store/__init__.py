"""Stores sessions as logs on disk, and finds, scores, indexes, pushes and deletes them."""
