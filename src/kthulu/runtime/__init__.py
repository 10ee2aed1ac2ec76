"""Plumbing that any program needs: HTTP, daemons, child processes, file locks and tokens."""
