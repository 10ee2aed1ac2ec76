"""Collects examples from sessions and practice, then trains, compares and deploys an adapter."""
