"""The boss that starts by itself. Its argument is the descriptor of its listening socket."""

import asyncio
import sys
import traceback

from kthulu.boss import local
from kthulu.boss.service.server import serve
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line

if __name__ == "__main__":
    listener, me = local.BOSS.inherit()
    with listener:
        try:
            asyncio.run(serve(listener, me))
        except Exception as error:  # said before the socket closes, which is when clients look
            if not isinstance(error, KthuluError):
                traceback.print_exc()
            print(f"{local.FAILED}{one_line(str(error), 500)}", file=sys.stderr, flush=True)
            local.withdraw()
            sys.exit(1)
