"""Holds Alembic's scripts, which `connection.py` runs when a database is opened."""
