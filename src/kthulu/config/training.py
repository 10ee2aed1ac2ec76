"""`[training]`: what is collected, trained and deployed."""

from kthulu.config.kinds import Section


class TrainingSettings(Section, frozen=True):
    pass
