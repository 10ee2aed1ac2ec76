"""Snapshots of folders, kept in a git directory of their own. `store.Store` is the way in."""
