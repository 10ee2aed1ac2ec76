"""Rewrites absolute paths of an original folder to those of its copy."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

# What may come before an absolute path. It rules out `src/app`, `~/app` and `http://app`.
_START = rb"""(?:(?<![^\s"'`=:;,(\[<>!])|(?<=//)|(?<=-[IL]))"""
_MAX_SHEBANG = 250
# The kernel takes neither a longer path nor one with a space. This is both shell and Python.
_LONG_SHEBANG = b"""#!/bin/sh\n"exec" "%b" "$0" "$@"\n"""


class Relocation:
    def __init__(self, moves: Mapping[Path, Path]) -> None:
        """`moves` gives each folder's new place. Where folders nest, the deepest decides."""
        self._moves = {os.fsencode(old): os.fsencode(new) for old, new in moves.items()}
        folders = b"|".join(map(re.escape, sorted(self._moves, key=len, reverse=True)))
        self._pattern = re.compile(rb"%b(?:%b)(?![\w.-])" % (_START, folders))

    def data(self, data: bytes) -> bytes:
        """Rewrite a file's content, unless it is binary."""
        if b"\0" in data or not any(old in data for old in self._moves):
            return data
        script = re.match(rb"#!(/\S+/python[\d.]*)\n", data)
        if script and not re.fullmatch(rb"\S{,%d}" % _MAX_SHEBANG, self.data(script[1])):
            data = _LONG_SHEBANG % script[1] + data[script.end() :]
        return self._pattern.sub(lambda found: self._moves[found[0]], data)

    def text(self, text: str) -> str:
        return os.fsdecode(self.data(os.fsencode(text)))

    def path(self, path: Path) -> Path:
        return Path(self.text(str(path)))
