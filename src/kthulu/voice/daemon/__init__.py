"""Runs the microphone, speaker and hotkey on the workstation, without any model library."""
