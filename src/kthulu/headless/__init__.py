"""Implements the front end for scripts, which takes one prompt and prints an answer or events."""
