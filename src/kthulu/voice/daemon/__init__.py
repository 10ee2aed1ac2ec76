"""The workstation's end: microphone, speaker and hotkey. It imports no model library."""
