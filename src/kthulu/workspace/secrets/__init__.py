"""Defines what counts as a secret, where secrets are kept, and how they are masked."""
