"""How Kthulu's services run: uvicorn on a given socket, a log, and signals."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from kthulu.runtime.sockets import BACKLOG


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, **options: Any) -> None:
        options |= {"http": "h11", "lifespan": "off", "log_config": None, "backlog": BACKLOG}
        super().__init__(uvicorn.Config(app, access_log=False, proxy_headers=False, **options))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals alone: uvicorn would raise one again before cleanup has finished."""
        yield


def handle_log_and_signals(log: logging.Logger, stop: Callable[[], object]) -> None:
    """Set up logging, and call `stop` on a signal. Under nohup, SIGHUP stays ignored."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%F %T")
    log.setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop)
