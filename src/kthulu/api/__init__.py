"""Implements `kthulu serve`: the HTTP API, and the dashboard that it serves."""
