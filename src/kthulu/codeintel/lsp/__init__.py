"""Talks to language servers, which run in the sandbox with a read-only project."""
