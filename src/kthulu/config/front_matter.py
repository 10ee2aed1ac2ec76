"""Reads Markdown with front matter: skills, agents and rules.

People write much there that is not YAML, such as `description: Use when: …` or `paths: *.py`.
So PyYAML is given one field at a time, and a field that it rejects is taken as it is written.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from textwrap import dedent

from kthulu.config import tool_names
from kthulu.config.project import read_text
from kthulu.config.rules import parse_rule
from kthulu.config.spelling import plain
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import one_line, well_formed

MAX_LENGTH = 64_000
# After a title or a comment, `---` is a horizontal rule unless a usual field follows it.
_OPENING = r"\s*+---+[^\S\n]*\n|(?:\s*+(?:#|<!--).*+\n){1,11}\s*+---+\n(?=name|description|paths)"
# A field runs up to the next key. The `user:` lines of a description's examples are not keys.
_KEY = r"""["']?([^\W\d][\w.-]*+(?: [\w-]++){0,2})["']?(?: *[:=](?!//)|(?<=tools)(?= +[A-Z[]))"""
_FIELD = rf"(?ms)^{_KEY}((?:<example>(?:(?!<example>).)*?</example>|(?!^{_KEY}).)*)"
_TRUE, _FALSE = ("true", "yes", "on", "y", "1"), ("false", "no", "off", "n", "0")
_ITEM = r"(?>(?:\((?>(?:[^()\n]|\([^()\n]*\))*)\)|\{[^{}\n]*+\}| (?=\()|[^,;\n%s])+)"


class Document:
    """Gives typed access to the fields, whose keys match in any case, with `-`, `_` or neither.

    An accessor takes a key and its synonyms, treats an empty field as absent, and raises a
    UsageError that names the file and line.
    """

    def __init__(self, path: Path) -> None:
        self.path, text = path, read_text(path)
        self.body, self._fields, self._read = text.strip(), list[tuple[str, int, str]](), set[str]()
        if not (opening := re.match(_OPENING, text)):
            return
        closing = rf"(?m)^ {{0,{opening[0].count(' ') + 1}}}(?:---+|\.\.\.)[^\S\n]*$"
        front, *body = re.split(closing, text[opening.end() :], maxsplit=1)
        if not body or len(front) > MAX_LENGTH:
            problem = f"the front matter does not end within {MAX_LENGTH:,} characters"
            raise self.error((), f"{problem}. Put a line of --- after it.")
        self.body, front = body[0].strip(), dedent(front.replace("\xa0", " ").expandtabs(2))
        for found in re.finditer(_FIELD, front):
            line = opening[0].count("\n") + front.count("\n", 0, found.start()) + 1
            self._fields.append((found[1], line, found[2]))

    def text(self, *keys: str) -> str:
        text = " ".join(str(_decode(self._field(keys)[2], "\"'|>")).split())
        return "" if text.lower() in ("~", "null") else text

    def choice(self, key: str, options: Sequence[str]) -> str:
        found = [each for each in options if plain(each) == plain(self.text(key))]
        if self.text(key) and not found:
            raise self._invalid((key,), " or ".join(options))
        return "".join(found)

    def flag(self, *keys: str, default: bool = False) -> bool:
        if (value := self.text(*keys).lower()) not in ("", *_TRUE, *_FALSE):
            raise self._invalid(keys, "true or false")
        return value in _TRUE if value else default

    def count(self, key: str) -> int | None:
        if (value := self.text(key)) and not re.fullmatch(r"0*[1-9][0-9]{0,8}(\.0)?", value):
            raise self._invalid((key,), "a whole number from 1")
        return int(float(value)) if value else None

    def items(self, *keys: str, spaces: bool = True) -> tuple[str, ...] | None:
        """Read a YAML list, or text separated by commas and, with `spaces`, by spaces."""
        value = _decode(self._field(keys)[2], "\"'|>[-")
        text = value if isinstance(value, str) else ", ".join(map(str, value))
        text = re.sub(r"(?m)^ *(?:[-*•] |-(?=\w))", "", re.sub(r"(?s)^\[(.*)\]$", r"\1", text))
        found = (each.strip(" \"'“”‘’") for each in re.findall(_ITEM % (" " * spaces), text))
        return None if value == "" else tuple(filter(None, found))

    def rules(
        self, *keys: str, translate: Callable[[str], Sequence[str]] = tool_names.translate
    ) -> tuple[str, ...] | None:
        """Read a list of tool names and permission rules such as `Bash(git diff:*)`."""
        if (written := self.items(*keys)) is None:
            return None
        for each in (rules := tuple(dict.fromkeys(r for name in written for r in translate(name)))):
            if each.endswith(":"):
                raise self.error(keys, "it must be a list, like Read, Bash(git diff *).")
            try:
                parse_rule(each)
            except ValueError as error:
                raise self.error(keys, str(error)) from None
        return rules

    def unread(self, *ignored: str) -> dict[str, str]:
        """Map each field that no accessor has read to its label, such as `key (line 3)`."""
        read = self._read | set(map(plain, ignored))
        return {key: f"{key} (line {n})" for key, n, _ in self._fields if plain(key) not in read}

    def error(self, keys: Sequence[str], problem: str) -> UsageError:
        """Build an error that names the file and the field's line."""
        written, line, _ = self._field(keys)
        return UsageError(f"{self.path}, line {line}{written and ', '}{written}: {problem}")

    def _invalid(self, keys: Sequence[str], expected: str) -> UsageError:
        value = one_line(self.text(*keys), 40)
        return self.error(keys, f"{value!r} is not allowed. Write {expected}.")

    def _field(self, keys: Sequence[str]) -> tuple[str, int, str]:
        """Return the key as it is written, its line and its value."""
        self._read |= (wanted := set(map(plain, keys)))
        found = [each for each in self._fields if plain(each[0]) in wanted]
        first, *others = found or [("", 1, "")]
        for key, line, value in others:
            if value.split() != first[2].split():
                problem = f"{key} is also on line {first[1]}. Keep one."
                raise UsageError(f"{self.path}, line {line}: {problem}")
        return first


@lru_cache(maxsize=4096)
def _decode(written: str, openers: str) -> str | list[str]:
    """Decode a value as YAML if it starts with one of `openers`, so plain text needs no import."""
    text = re.sub(r"(?m)^#.*|(?<!\S)#(?!\S).*", "", written).strip()  # but `#12` is no comment
    if text.startswith(tuple(openers)):
        import yaml

        with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
            value = yaml.load(f"value: {written}", yaml.BaseLoader)["value"]
            if all(isinstance(each, str) for each in value):
                return well_formed(value) if isinstance(value, str) else [*map(well_formed, value)]
    return re.sub(r"""(?s)^["'“](.*)["'”]$""", r"\1", text)
