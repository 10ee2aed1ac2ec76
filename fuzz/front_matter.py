"""Front matter is read, or refused by file and line; however the file was saved."""

import json
import re
import tempfile
from pathlib import Path

from kthulu.config import front_matter
from kthulu.protocol.errors import UsageError

SEEDS = [
    b"---\nname: x\ndescription: Use when: a #12\nmaxTurns: 3\nhidden: yes\n---\nBody\n---\nMore\n",
    b"\n---\ntools: [Read, 'Bash(git diff:*)']\npaths:\n  - \"*.py\" # code\n  - {a,b}/**\n...\n",
    b'# Title\n---\nname: "a\\tb\\u00e9"\ndescription: >-\n  One\n\n  two\nmodel: opus # big\n---',
    b"---\ndescription: Like <example>\nuser: hi\n</example>\nhooks:\n  name: inner\n---\n",
    "---\nallowed-tools: \u201cRead; Bash (ls # all)\u201d\nname: 'it''s'\n---".encode(),
]
_PIECES = [*"\n :-#'\"[](){},\\|>", "\n  ", "\n---\n", "\nname:", "<example>", "\\ud800", "\\x00"]
_KEYS = ("name", "description", "maxTurns", "hidden", "tools", "allowed-tools", "paths", "hooks")
_folder = tempfile.TemporaryDirectory()
_path = Path(_folder.name, "SKILL.md")


def check(data):
    _all_of(data)
    text = data.decode(errors="ignore").replace("\r", "").lstrip("\ufeff").replace("\0", "")
    plain = _all_of(text.encode())
    assert _all_of(text.replace("\n", "\r\n").encode("utf-8-sig")) == plain
    assert _all_of(text.encode("utf-16")) == plain
    _valid_yaml_means_what_it_says(text[:2000])


def mutate(data, chance):
    at = chance.randrange(len(data) + 1)
    piece = chance.choice(_PIECES) * chance.choice((1, 1, 1, 1, 2, 2000))
    return data[:at] + piece.encode() + data[at + chance.randrange(3) :]


def _read(data):
    _path.write_bytes(data)
    return front_matter.Document(_path)


def _all_of(data):
    try:
        document = _read(data)
    except UsageError as error:
        return _refusal(error)
    found = [document.body, document.unread()]
    ways = (document.text, document.flag, document.count, document.items)
    for key in _KEYS:
        for way in (*ways, document.rules):
            try:
                found.append(way(key))
            except UsageError as error:
                found.append(_refusal(error))
    json.dumps(found, ensure_ascii=False).encode()  # no half of a surrogate pair
    return found


def _refusal(error):
    assert re.match(rf"{re.escape(str(_path))}(, line \d+| is not UTF-8)", str(error)), error
    return str(error)


def _valid_yaml_means_what_it_says(text):
    """A JSON string is a YAML string."""
    document = _read(f"---\ndescription: {json.dumps(text)}\nname: x\n---\n{text}".encode())
    assert (document.text("description"), document.text("name")) == (" ".join(text.split()), "x")
    assert document.body == text.strip()
