"""Holds the process that trains, which alone imports torch."""
