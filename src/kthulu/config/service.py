"""`[service]`: the API, and where sessions are pushed."""

from kthulu.config.kinds import Seconds, Section


class ServiceSettings(Section, frozen=True):
    # What `kthulu serve` goes by.
    folders: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    idle_seconds: Seconds = 120
    # Where a session's record goes.
    push_url: str | None = None
    push_token: str | None = None
