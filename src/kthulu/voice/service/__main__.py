"""The service that a session starts. Its argument is the descriptor of its listening socket."""

import asyncio
import os
import socket
import sys
import time

from kthulu.protocol.errors import KthuluError
from kthulu.voice.service import local
from kthulu.voice.service.server import serve

if __name__ == "__main__":
    for _ in range(1000):  # whoever started it publishes its key once they know its number
        if (me := local.running()) and me.pid == os.getpid():
            break
        time.sleep(0.01)
    else:
        sys.exit("Whoever started it is gone")
    with socket.socket(fileno=int(sys.argv[1])) as listening:
        try:
            asyncio.run(serve(listening, me))
        except KthuluError as error:
            sys.exit(str(error))
