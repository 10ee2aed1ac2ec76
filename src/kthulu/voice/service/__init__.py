"""The speech service transcribes, synthesizes, and connects daemons to sessions."""
