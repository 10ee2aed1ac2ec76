"""Figures about sessions: what `kthulu stats` and the dashboard show."""
