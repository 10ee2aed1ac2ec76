"""Makes a suite from a repository's own commits."""
