"""The extensions that a program passed to `open_session`. Sub-agents borrow the same ones."""

from kthulu.protocol.extension import Extension
from kthulu.services import Services
from kthulu.services.sharing import Borrowed


def create(services: Services) -> list[Extension]:
    given = services.top.caller_extensions
    return [Borrowed(each) for each in given] if services.parent else list(given)
