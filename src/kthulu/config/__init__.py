"""Loads settings, and locates Kthulu's state."""
