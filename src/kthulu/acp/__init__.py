"""Implements the front end for editors, over version 1 of the Agent Client Protocol."""
