"""Voice input and output: sound is captured and played where the user sits, and processed here."""
