"""Runs the service for a session, on the socket whose descriptor is its argument."""

import asyncio
import sys

from kthulu.protocol.errors import KthuluError
from kthulu.voice.service import local
from kthulu.voice.service.server import serve

if __name__ == "__main__":
    listening, me = local.SERVICE.inherit()
    with listening:
        try:
            asyncio.run(serve(listening, me))
        except KthuluError as error:
            sys.exit(str(error))
