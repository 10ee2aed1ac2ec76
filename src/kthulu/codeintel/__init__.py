"""Finds things in a project's code: symbols, the repo map, search and language servers."""
