"""Settings for checkpoints."""

from kthulu.config.kinds import Count, Section


class CheckpointSettings(Section, frozen=True):
    enabled: bool = True
    turns: Count = 100
    days: Count = 30
    largest_file_mib: Count = 1024
    most_new_mib: Count = 2048
    most_files: Count = 300_000
