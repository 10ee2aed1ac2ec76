"""The record of sessions, for reading and counting: in the logs themselves, or in a database."""
