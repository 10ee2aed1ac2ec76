"""Settings for safety. Every list here adds up across sources. `docs/safety.md` has the rest."""

from typing import Annotated

from msgspec import Meta

from kthulu.config.kinds import Section

Port = Annotated[int, Meta(ge=1, le=65535)]


class SandboxSettings(Section, frozen=True):
    network: bool = False
    ports: tuple[Port, ...] = ()
    """Ports of this machine's loopback that commands may reach, such as a database's."""
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    """Paths that would be hidden: a credential file, a socket, something in /tmp."""
    hidden: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """Variables that are passed on although they are not plainly harmless; `*` is a wildcard."""
    unmasked: tuple[str, ...] = ()
    """Names in `.env` files whose values the model may see; `*` is a wildcard."""


class PermissionSettings(Section, frozen=True):
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
