"""Tells the model where and when it is, which saves it a first call."""

import os
import sys
import time
from contextlib import suppress

from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.text import one_line, well_formed
from kthulu.services import Services
from kthulu.workspace.guard import Guard

MAX_LISTING_CHARACTERS = 400


def create(services: Services) -> list[Extension]:
    return [Environment(services.workspace.guard)]


class Environment(Extension):
    def __init__(self, guard: Guard) -> None:
        self._guard, self._root = guard, guard.root

    async def opening(self, context: Context) -> str:
        system = {"darwin": "macOS", "linux": "Linux"}.get(sys.platform, sys.platform)
        lines = [f"Project folder: {self._root} ({system}). Today is {time.strftime('%Y-%m-%d')}."]
        with suppress(OSError), os.scandir(self._root) as entries:
            names = sorted(e.name + "/" * os.path.isdir(e) for e in entries if e.name[0] != ".")
            listing = one_line(", ".join(names), MAX_LISTING_CHARACTERS)
            lines.append(f"It holds: {listing or 'nothing'}")
        if self._guard.is_sibling(top := self._guard.repository):
            lines.append(f"It is part of the repository {top}, all of which you may read.")
        if others := self._guard.roots[1:]:
            lines.append(f"You may also work in: {', '.join(map(str, others))}")
        return well_formed("\n".join(lines))
