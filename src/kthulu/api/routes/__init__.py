"""Holds the routes, with one module for each subject."""
