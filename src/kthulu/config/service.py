"""`[service]`: the API, and where sessions are pushed."""

from kthulu.config.kinds import Section


class ServiceSettings(Section, frozen=True):
    pass
