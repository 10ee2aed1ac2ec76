"""Stores sessions in SQLite or PostgreSQL for `kthulu serve`; it needs the `server` extra."""
