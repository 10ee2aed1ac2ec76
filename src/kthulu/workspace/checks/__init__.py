"""Finding a project's tests and type checks, choosing among them, and reading their output."""
