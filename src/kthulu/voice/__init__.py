"""Talking to the agent: sound is captured and played where the user sits, and processed here."""
