"""Finds the passwords in ordinary settings files, such as `config/database.yml`.

Nearly all in such a file is harmless, so only a secret's name or a URL marks a value.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kthulu.workspace.secrets.patterns import is_made_up, is_rare
from kthulu.workspace.secrets.values import is_usual_password
from kthulu.workspace.secrets.variables import SECRET_NAME, URL_PASSWORD, is_harmless, random_words

MAX_VALUES = 200
_WORDS = ("pass", "pw", "secret", "token", "key", "cred")
"""The names that count end in one of these, or nearly. They are quick to search for."""
_ASSIGNED = (
    rf"(?:{'|'.join(_WORDS)})[a-z_]{{0,9}}(?P<sign>[\"']?[ \t]{{0,40}}[:=][ \t]{{0,40}})"
    r"(?=\"(?P<a>(?:[^\"\\\n]|\\.){0,500})\"|'(?P<b>[^'\n]{0,500})'|(?P<bare>[^\n]{1,500}))"
)
_NAME = rf"(?:{SECRET_NAME})$|^(?i:pass|pwd)$"
_NOT_A_VALUE = (
    r"^(?:[\[{(<|>]|[&*][a-z_]+$|!\w+ |\$[A-Z_]+$|%\w+%$|@\S+@$|\W*$|[~^=]*\d+\.[\d.x*]+(?:-|$))"
    r"|[$%][{(]|\{\{|<%|^(?:#\{.*\}|\$[a-z]+_[a-z_]+|\.{0,2}/[a-z._-]+/[a-z._/-]+|string)$"
    r"|^(?:(?:workspace|catalog|npm|github|file|link):|(?:[~^]\d{1,3}|\d|latest)$)"
    r"|^[a-z_]+(?:\.[a-z_]+)+:[a-z_]+$"
)
"""A nested value, a reference, a placeholder, nothing, a path, a type, a package's version or
source, or an entry point."""
_OTHER_MEANING = (
    r"(?i)(?:^|[_.-])(?:reset|forgot|change|update|show|hide|hash|generate|prompt|enter|require"
    r"|validate|existing|render)[_.-]?(?:pass|secret)|(?:by|com)pass$"
)
"""Such a name is that of a script, a label or an option, unless its value looks like a secret."""
_LABEL = r"\s|^/|^[A-Z][a-z]+$|(?i:pass(?:w|phrase)\D*$|^(?:str|string|bool|boolean|text)$)"
_FIXTURES = r"/_*(?:tests?|specs?|fixtures|testdata|mocks|examples?)_*/"


class Password(NamedTuple):
    name: str
    text: str
    lead: str
    """This stands before it in the file."""

    @property
    def may_be_made_up(self) -> bool:
        """Returns True for a label, a type or an example, which published settings are full of."""
        name, text, _ = self
        if re.search(_LABEL, text) or is_usual_password(text) or is_made_up(text):
            return True
        # As in `existingSecret: db-login`, a word under another name only refers to a secret.
        return not (is_rare(text) or (_is_password_name(name) and text.isascii()))


def is_fixture(path: str) -> bool:
    return bool(re.search(_FIXTURES, path))


def passwords_in(text: str) -> list[Password]:
    return list(dict.fromkeys([*_named(text), *_in_urls(text)]))[:MAX_VALUES]


def _named(text: str) -> Iterator[Password]:
    # Lowering bytes keeps each position, and makes the search several times faster.
    lowered = text.encode("ascii", "replace").lower().decode()
    for found in re.finditer(_ASSIGNED, lowered):
        line = text[max(found.start() - 200, 0) : found.start("sign")].rpartition("\n")[2]
        name = re.split(r"[^\w.-]", line)[-1]
        if not re.search(_NAME, name) or line.endswith(f"${{{name}"):
            continue
        start, end = found.span(found.lastgroup or 0)
        value = text[start:end]
        if re.search(_NOT_A_VALUE, value):
            continue
        if found["bare"]:
            is_inline = re.search(r"[\[{\"';?&]", line)
            value = re.split(r"[\s,;&\"'\]}]" if is_inline else r"(?:^|\s)#", value)[0].rstrip()
        is_address = re.match(r"https?://", value) and not random_words(value)
        if is_address or (found["bare"] and re.search(_NOT_A_VALUE, value)):
            continue
        if re.search(_OTHER_MEANING, name) and not is_rare(value):
            continue
        is_token = (is_rare(value) and random_words(value)) or (
            name.lower().endswith("secret") and not re.search(r"\s", value)
        )
        if (_is_password_name(name) or is_token) and not is_harmless(name, value):
            yield Password(name, value, name + text[found.start("sign") : start])


def _in_urls(text: str) -> Iterator[Password]:
    for found in re.finditer(URL_PASSWORD, text):
        if not re.search(_NOT_A_VALUE, found["it"]):
            yield Password("password", found["it"], text[found.start() : found.start("it")])


def _is_password_name(name: str) -> bool:
    return bool(re.search(r"(?i)pass|pw", name))
