"""Reads Markdown with front matter: skills, agents and rules.

PyYAML rejects much of what people write there (`description: Use when: …`, `argument-hint: [a]
[b]`, `paths: *.py`), and importing it would slow every start. So each field is kept as text until
it is asked for as some type, and PyYAML only decodes a quoted string that has escapes.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.config.project import read_text
from kthulu.config.rules import parse_rule
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import one_line, well_formed

MAX_LENGTH = 64_000
_OPENING = re.compile(r"(?m)(?P<title>(?:\s*+(?:#|<!--).*+\n){0,11})(?P<indent>\s*+)---+[^\S\n]*$")
_USUAL_KEY = re.compile(r"(?i)\s*(?:name|description|paths|(?:allowed.)?tools)\s*:")
_FIELD = re.compile(r"""["']?([^\W\d][\w.-]*(?: [\w-]+){0,2})["']?\s*:(?!//)(.*)""")
_BLOCK_HEADER = re.compile(r"\s*([|>])[-+\d]{0,2}[ \t]*(?:#.*)?\n")
_QUOTED = re.compile(r"""(?s)"(?>(?:[^"\\]++|\\.)*)"|'(?>(?:[^']++|'')*)'|“[^”]*+”|‘[^’]*+’""")
_TRUE, _FALSE = ("true", "yes", "on", "y", "1"), ("false", "no", "off", "n", "0")


class _Field(Struct):
    key: str
    line: int
    value: str


class Document:
    """Gives typed access to the fields, whose keys match in any case, with `-`, `_` or neither.

    An accessor takes a key and its synonyms, treats an empty field as absent, and raises a
    UsageError that names the file and line.
    """

    def __init__(self, path: Path, body: str, fields: Sequence[_Field] = ()) -> None:
        self.path, self.body, self._fields = path, body.strip(), fields
        self._read_keys: set[str] = set()

    def text(self, *keys: str) -> str:
        """Read prose, in which `#12` is not a comment."""
        return _scalar(self._field(keys).value, comment=r"(?<!\S)#(?!\S).*")

    def word(self, *keys: str) -> str:
        return _scalar(self._field(keys).value, comment=r"(?<!\S)#.*")

    def choice(self, key: str, options: Sequence[str]) -> str:
        value, known = self.word(key), {_normalize(each): each for each in ("", *options)}
        if _normalize(value) not in known:
            raise self._invalid((key,), " or ".join(options))
        return known[_normalize(value)]

    def flag(self, *keys: str, default: bool = False) -> bool:
        if (value := self.word(*keys).lower()) not in ("", *_TRUE, *_FALSE):
            raise self._invalid(keys, "true or false")
        return value in _TRUE if value else default

    def count(self, *keys: str) -> int | None:
        found = re.fullmatch(r"\+?0*([1-9][0-9]{0,8})(?:\.0)?", value := self.word(*keys))
        if value and not found:
            raise self._invalid(keys, "a whole number from 1")
        return int(found[1]) if found else None

    def items(self, *keys: str, spaces: bool = True) -> tuple[str, ...] | None:
        """Read a YAML list, or text separated by commas and, with `spaces`, by spaces."""
        # Without comments, though a `#` in a rule's parentheses is not one.
        text = re.sub(r"(\([^)\n]*\)?)|(?<!\S)#.*", r"\1", self._field(keys).value)
        # Without bullets and block headers.
        text = re.sub(r"(?m)^[ \t]*(?:[-*•][ \t]|-(?=\w)|[|>][-+\d]{0,2}[ \t]*$)", "", text).strip()
        inner = text[1:-1] if text[:1] + text[-1:] == "[]" else text
        try:
            return tuple(_split_list(inner, ",;\n" + " \t" * spaces)) if text else None
        except ValueError as error:
            raise self.error(keys, str(error)) from None

    def rules(self, *keys: str) -> tuple[str, ...] | None:
        """Read a list of tool names and permission rules such as `Bash(git diff:*)`."""
        for each in (rules := self.items(*keys)) or ():
            if each.endswith(":"):
                raise self.error(keys, "it must be a list, like Read, Bash(git diff *).")
            try:
                parse_rule(each)
            except ValueError as error:
                raise self.error(keys, str(error)) from None
        return rules

    def ignore(self, *keys: str) -> None:
        """Leave these keys out of `unread`."""
        self._read_keys.update(map(_normalize, keys))

    def unread(self) -> dict[str, str]:
        """Map each field that no accessor has read to its label, such as `key (line 3)`."""
        fields = (each for each in self._fields if _normalize(each.key) not in self._read_keys)
        return {each.key: f"{each.key} (line {each.line})" for each in fields}

    def error(self, keys: str | Sequence[str], problem: str) -> UsageError:
        """Build an error that names the file and the field's line."""
        field = self._field((keys,) if isinstance(keys, str) else keys)
        where = f"line {field.line}, {field.key}" if field.key else "line 1"
        return UsageError(f"{self.path}, {where}: {problem}")

    def _invalid(self, keys: Sequence[str], expected: str) -> UsageError:
        value = one_line(self.word(*keys), 40)
        return self.error(keys, f"{value!r} is not allowed. Write {expected}.")

    def _field(self, keys: Sequence[str]) -> _Field:
        self._read_keys |= (wanted := set(map(_normalize, keys)))
        found = [each for each in self._fields if _normalize(each.key) in wanted]
        for each in found[1:]:
            if each.value.split() != found[0].value.split():
                problem = f"{each.key} is also on line {found[0].line}. Keep one."
                raise UsageError(f"{self.path}, line {each.line}: {problem}")
        return found[0] if found else _Field("", 1, "")


def read(path: Path) -> Document:
    """Read a file, which is all body if it has no front matter."""
    text = read_text(path).lstrip("\ufeff")
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    opening = _OPENING.match(text)
    # After a title or a comment, `---` is more often a horizontal rule.
    if not opening or (opening["title"] and not _USUAL_KEY.match(text, opening.end())):
        return Document(path, text)
    line, rest = opening[0].count("\n") + 1, text[opening.end() + 1 :]
    indent = len(opening["indent"].rpartition("\n")[2])
    closing = re.search(rf"(?m)^[^\S\n]{{0,{indent + 1}}}(?:---+|\.\.\.)[^\S\n]*$", rest)
    front = rest[: closing.start()] if closing else rest
    if closing is None or len(front) > MAX_LENGTH:
        limit = f" within {MAX_LENGTH:,} characters" if len(front) > MAX_LENGTH else ""
        problem = f"the front matter does not end{limit}. Put a line of --- after it."
        raise UsageError(f"{path}, line {line}: {problem}")
    lines = front.replace("\xa0", " ").replace("\u200b", "").split("\n")
    return Document(path, rest[closing.end() :], _split_fields(path, lines, line + 1))


def _split_fields(path: Path, lines: list[str], first_line: int) -> list[_Field]:
    fields: list[_Field] = []
    margin, in_example = 0, False
    for at, line in enumerate(lines):
        text, indent = line.strip(), len(line) - len(line.lstrip())
        margin = margin if fields else indent
        if not text or (text[0] == "#" and indent <= margin):
            continue
        if indent <= margin and not in_example and (found := _FIELD.fullmatch(text)):
            fields.append(_Field(found[1], first_line + at, f"{found[2]}\n"))
        elif fields and (indent > margin or in_example or _continues(fields[-1], text)):
            fields[-1].value += f"{text}\n"
        else:
            problem = f"{one_line(text, 40)!r} is not a field. Write it as `key: value`."
            raise UsageError(f"{path}, line {first_line + at}: {problem}")
        # Generated descriptions hold dialogues, whose `user:` lines are not fields.
        if tags := re.findall("</?example>", text):
            is_closed = any("</example>" in each for each in lines[at + 1 : at + 201])
            in_example = tags[-1] == "<example>" and is_closed
    return fields


def _continues(field: _Field, text: str) -> bool:
    """Tell a list item or more of a description from a key that lacks its colon."""
    prose = text[0] == "<" or not re.match(r"[\w-]+\s*=|\w*[-_A-Z]\w[\w-]*\s+\S", text[1:200])
    prose = prose and not re.match(r"(?i)(?:name|tools|model|context|agent)\s+\S+(?:,|$)", text)
    return text[0] in "-]" or (_normalize(field.key) == "description" and prose)


def _normalize(key: str) -> str:
    return re.sub(r"[-_ ]", "", key).lower()


def _scalar(value: str, comment: str) -> str:
    if header := _BLOCK_HEADER.match(value):
        return value[header.end() :].strip().replace("\n", " " if header[1] == ">" else "\n")
    folded = value.replace("\n", " ").strip()
    if (quoted := _QUOTED.match(folded)) and folded[quoted.end() :].lstrip()[:1] in ("", "#"):
        return _unquote(quoted[0]).strip()
    text = " ".join(filter(None, map(str.strip, re.sub(comment, "", value).split("\n"))))
    return "" if text.lower() in ("~", "null") else text


def _unquote(quoted: str) -> str:
    if quoted[0] == '"' and "\\" in quoted:
        import yaml

        with suppress(yaml.YAMLError, ValueError, OverflowError):  # a Windows path or a regex
            return well_formed(str(yaml.safe_load(quoted)))
    return quoted[1:-1].replace("''", "'") if quoted[0] == "'" else quoted[1:-1]


def _split_list(text: str, separators: str) -> Iterator[str]:
    """Split outside brackets, whether quotes enclose each item or the whole list."""
    item, depth, at, text = "", 0, 0, f"{text}\n"
    while at < len(text):
        character, at = text[at], at + 1
        if not item and character in "\"'“‘":
            if not (quoted := _QUOTED.match(text, at - 1)):
                raise ValueError("a quote is left open. Close it.")
            yield from _split_list(_unquote(quoted[0]), separators)
            at = quoted.end()
        elif depth > 0 or character not in separators or text[at - 1 : at + 1] == " (":
            item = (item + character).lstrip()  # `Bash (ls)` is one rule
            depth += (character in "({") - (character in ")}")
        elif item:
            yield item.strip()
            item, depth = "", 0
    if item:
        raise ValueError(f"a bracket in {one_line(item, 40)!r} is left open. Close it.")
