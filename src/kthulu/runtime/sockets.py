"""The socket that one of Kthulu's services listens on."""

import socket

from kthulu.protocol.errors import UsageError

LOOPBACK = "127.0.0.1"
BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0].lower()
        raise UsageError(
            f"Cannot listen on {host}:{port}: {cause}. Change --host or --port."
        ) from None
    # Each token is a small write, which must not wait for the last to be acknowledged. A client
    # inherits this as it connects, which may be long before the service answers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    """Return the host and port at which this machine reaches the listener, for a URL."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
