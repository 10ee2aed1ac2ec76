"""The speech service: it hears, speaks, and joins daemons to sessions."""
