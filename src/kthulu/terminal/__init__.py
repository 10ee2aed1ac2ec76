"""Implements the interactive front end."""
