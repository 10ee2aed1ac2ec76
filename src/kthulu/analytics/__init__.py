"""Computes the session statistics that `kthulu stats` and the dashboard show."""
