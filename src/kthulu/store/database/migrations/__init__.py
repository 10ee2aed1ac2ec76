"""Alembic's scripts. `database.py` runs them when a store is opened."""
