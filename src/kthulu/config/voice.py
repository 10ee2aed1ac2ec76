"""`[voice]`: speech to text and back."""

from kthulu.config.kinds import Section


class VoiceSettings(Section, frozen=True):
    pass
