"""Holds snapshots of a project, the journal of what each turn changed, and undo.

`history` reads and undoes what was recorded, and `recorder` records it. `store` holds the copies.
"""
