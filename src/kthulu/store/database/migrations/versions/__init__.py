"""Holds one file for each revision. A released revision is never changed."""
