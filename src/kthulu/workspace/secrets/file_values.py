"""Reads the values of a secret file. Each counts as a secret unless it is plainly harmless.

The parsers are no loaders. They read every dialect at once, broken files and commented-out lines
too, and give each value as the file spells it, which python-dotenv and a YAML library do not.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kthulu.workspace.secrets.dotenv import FileKind
from kthulu.workspace.secrets.variables import (
    OWNERS,
    URL_PASSWORD,
    is_ordinary,
    is_plain,
    is_secret,
    is_secret_name,
    random_words,
)

_QUOTED = (
    r"\"\"\"(?P<a>(?s:.*?))\"\"\"|'''(?P<b>(?s:.*?))'''"
    r"|(?:\"(?P<c>(?>(?:[^\"\\]|\\[\s\S])*))\"|'(?P<d>[^']*+)'|`(?P<e>[^`]*+)`)"
)
_ASSIGNMENT = (
    r"(?m)(?:^[ \t#;-]*(?:(?:export|set|declare -x)[ \t]+)?|(?<=[{,])[ \t]*(?=\")|^//\S*/:)"
    r"[\"']?(?P<name>\d{0,3}[^\W\d][\w.-]{0,200})[\"']?[ \t]*(?:[:?]?=|:(?=[ \t\"]))[ \t]*"
    rf"(?:{_QUOTED}(?=[ \t]*(?:$|[#,;}}]))|(?=[\[{{][ \t]*(?:$|\"))|(?P<f>[^\n]*))"
)
_KEY_OR_COMMENT = (
    r"(?m)\s*+(?:(?:[#;]|//|<<:)[^\n]*|^\[+[\w. -]+\]+[ \t]*$|(?:-+|export)(?=\s)"
    r"|(?P<name>\"[^\"\n]{1,200}\"|'[^'\n]{1,200}'|[\w./@-]{1,200})"
    r"(?:[ \t]*:(?=\s)|(?<=\"):|[ \t]+=|=(?=[^=\s])|(?<=[a-z_]{6}|[A-Z_]{6})=$))"
)
_SCALAR = (
    r"(?m)\s*+(?:,|#(?= )[^\n]*|<<-?(?P<heredoc>\w+)$|\{\{[^\n]{0,200}?\}\}|[|>][+-]?$|&[a-z_]+$"
    r"|(?P<open>[\[{])|(?P<close>[\]}])"
    rf"|{_QUOTED}(?=[ \t]*(?:$|[#,\]}}]))|(?P<f>BARE))"
)
_BY_POSITION = {
    "config": r"https?://([\w-]{20,})@",  # git's
    ".pgpass": r"(?m)^(?:[^:\n]*:){4}(.+)",
    ".netrc": r"\bpassword\s+(\S+)",
}
_REFERENCE = r"\$\{\{?[\w .]+\}\}?|\$[A-Z_][A-Z0-9_]*|\$\([^()]*\)|\{\{[^{}]*\}\}|<%=[^%]*%>"
_USUAL_PATH = r"(?:(?:api|v\d\w{0,6}|graphql|o?auth2?|callback|login|token|simple|\d\d?)(?:/|$))*"
_GROUP = (
    r"(?m)^(?=\[+(?P<section>[\w. -]+)\]+[ \t]*$(?P<lines>(?:\n(?!\[).*)*))"
    r"|^(?=(?P<indent>[ \t]*+)[\"']?(?P<block>[\w.-]{1,200})[\"']?[ \t]*[:=][ \t]*[{\[]?[ \t]*$"
    r"(?P<indented>(?:\n(?:(?P=indent)[ \t-].*|$))*))"
    r"|(?<![\w.-])(?=(?P<key>[\w.-]{1,200})\"?[ \t]*[:=][ \t]*[{\[](?P<inline>[^}\n]{0,2000}))"
)
"""A section, block or inline table, with its name."""
_SHELL_LINE = r"(?:use|layout|dotenv\w*|source\w*|if|then|else|fi|set|unset|export|eval|\w+_\w+)\b"


class Value(NamedTuple):
    name: str
    text: str
    lead: str = ""
    """What stands before it in the file, if that is not its name."""
    is_ordinary: bool = False
    """Anywhere else it is taken for an ordinary word."""


def secrets_in(file_name: str, kind: FileKind, text: str) -> Iterator[Value]:
    if file_name.endswith(".pem") and "PRIVATE KEY" not in text:
        return
    label = file_name.strip(".")
    if kind == "data":
        in_secret_group = _secret_groups(text)
        for name, value, start in _scalars(text, label):
            found = _placed(name, value, text, start)
            literal = re.sub(_REFERENCE, "", value)
            yield from _unless_plain(
                Value(name, value) if in_secret_group[start] else found, literal
            )
            # Under `passwords:`, a key such as `database` says whose password it is.
            if (
                name.upper() in OWNERS
                and re.fullmatch(r"[\w -]+", value)
                and not is_plain("", value)
            ):
                yield found if value.isalpha() or not in_secret_group[start] else Value(name, value)
    for match in re.finditer(_ASSIGNMENT, text):
        if ".tfstate" in file_name and not is_secret_name(match["name"]):
            continue  # it is full of random ids
        name, value = match["name"], _value(match)
        is_comment = match[0].lstrip().startswith(("#", ";"))
        if len(name) > 30 and name.isalnum() and not value.strip("="):
            continue  # the last line of a key
        literal = value if match["d"] else re.sub(_REFERENCE, "", value)
        if kind == "settings" or (is_comment and "=" not in match[0]):
            if re.search(r"\w", literal) and is_secret(name, _without_empty_password(literal)):
                yield Value(name, value)
        elif kind == "env" or is_comment:
            start = text.index(value, match.end("name"))
            yield from _unless_plain(_placed(name, value, text, start), literal)
    yield from (Value(label, value) for value in _unnamed(file_name, kind, text))
    if kind != "settings":  # as in `# the old password was …`
        for note in re.finditer(
            r"(?m)(?:^|[ \t])(#.{0,200}?(?::| is| was) +)(\S{4,})[ \t]*$", text
        ):
            if not is_plain("", note[2]):
                yield Value(label, note[2], note[1], is_ordinary=note[2].strip(".").isalpha())


def _placed(name: str, value: str, text: str, start: int) -> Value:
    """Marks the value at `start` as ordinary, if it is and its place can be recognized."""
    if is_ordinary(name, value):
        before = text[max(start - 250, 0) : start]
        lead = before.rpartition("\n")[2][-30:].lstrip()
        if re.search(r"[\w-]", lead):
            return Value(name, value, lead, is_ordinary=True)
        if re.search(rf"{re.escape(name)}[\"']?[ \t]*[:=]\s*\[[^\]]*\Z", before):
            return Value(name, value, is_ordinary=True)
    return Value(name, value)


def _secret_groups(text: str) -> bytearray:
    """Marks each character that stands under a key such as `passwords:`."""
    marks = bytearray(len(text))
    for group in re.finditer(_GROUP, text):
        for key, body in (("section", "lines"), ("block", "indented"), ("key", "inline")):
            if (name := group[key]) and (is_secret_name(name) or is_secret_name(name.rstrip("sS"))):
                marks[group.start(body) : group.end(body)] = b"\1" * len(group[body])
    return marks


def _value(match: re.Match[str]) -> str:
    value = next(filter(None, match.group(*"abcdef")), "")
    return (re.split(r"(?:^|\s)#(?:\s|$)|\s#", value)[0] if match["f"] else value).strip()


def _scalars(text: str, name: str) -> Iterator[tuple[str, str, int]]:
    """Yields all in JSON, YAML, TOML, INI or HCL that is no key.

    Each value comes with the last key before it, and with its position.
    """
    if re.fullmatch(r"(?![A-Z_]+=|[\[{]\"|\{\})\S+\s*", text):  # the file is one password
        yield name, text.strip(), 0
        return
    keys = re.compile(_KEY_OR_COMMENT)
    outside, inside = (re.compile(_SCALAR.replace("BARE", b)) for b in (r"[^\n]+", r"[^\n,\]}]+"))
    at, depth, heredoc, follows_key = 0, 0, "", False
    while True:
        # On the rest of a key's line, `c2FsdA==` is no key, and `;x` is no comment.
        if not follows_key and (key := keys.match(text, at)):
            at, name = key.end(), (key["name"] or name).strip("\"'")
            follows_key = bool(key["name"] and text[at : at + 80].partition("\n")[0].strip())
        elif match := (inside if depth > 0 else outside).match(text, at):
            at, heredoc, follows_key = match.end(), match["heredoc"] or heredoc, False
            depth += bool(match["open"]) - bool(match["close"])
            if (value := _value(match)) and value != heredoc:
                yield name, value, text.index(value, match.start())
        else:
            return


def _unless_plain(found: Value, literal: str) -> Iterator[Value]:
    """`literal` is the value without its references to other variables."""
    name, value = found.name, found.text
    if re.search(r"\w", literal) or literal == value:
        if not is_plain(name, _without_empty_password(literal)):
            yield found
        yield from (part for part in _parts(name, value) if not re.search(_REFERENCE, part.text))


def _parts(name: str, value: str) -> Iterator[Value]:
    """Yields the parts of an address that can let someone in: its login, path and options."""

    def part(found: re.Match[str], *, is_ordinary: bool = False) -> Value:
        lead = value[max(found.start("it") - 30, 0) : found.start("it")]
        return Value(name, found["it"], lead, is_ordinary)

    login = r"(?:https?://(?=[^:/]+@)|(?:[\w+:]+://)?[\w.-]+:(?!/|\d+/)|\w+/)(?P<it>\S+)@"
    if not re.search(URL_PASSWORD, value) and (found := re.match(login, value)):
        yield part(found)
    for path in re.finditer(r"(?:http|ws)s?://[^/\s,]+/(?P<it>[^\s?,]*[^\s?,/])", value):
        if re.fullmatch(_USUAL_PATH, path["it"]):
            continue
        yield part(path, is_ordinary=path["it"].isalpha())
        if not re.fullmatch(rf"[A-Za-z.]+|{_USUAL_PATH}", last := path["it"].rpartition("/")[2]):
            yield Value(name, last, path[0].removesuffix(last))
    for option in re.finditer(r"(?<![^?&; ])(?P<name>\w+)=(?P<it>[^\s&;]+)", value):
        if not is_plain(option["name"], option["it"]):
            yield part(option, is_ordinary=is_ordinary(option["name"], option["it"]))


def _without_empty_password(literal: str) -> str:
    return re.sub(r"://[^/\s]*:@", "://", literal)  # it was a reference


def _unnamed(file_name: str, kind: FileKind, text: str) -> Iterator[str]:
    """Yields secrets outside assignments: a key's lines, a stray line, a token in a comment."""
    urls = re.finditer(URL_PASSWORD, text)
    yield from (url[0] for url in urls if not re.search(_REFERENCE, url["it"]))
    if pattern := _BY_POSITION.get(file_name):
        yield from re.findall(pattern, text)
    elif not file_name.endswith((".json", ".tfvars", ".tfstate", ".backup")):
        # The last line of a key ends in `=`, and so reads as an assignment.
        rest = re.sub(_ASSIGNMENT, lambda found: found[0] if found[0].endswith("=") else "", text)
        words = re.findall(r"[\w+/=.-]{16,}", re.sub(r"\w+://\S*", "", rest))
        yield from (word for word in words if random_words(word) and "=" not in word.rstrip("="))
        if kind == "env" and not file_name.endswith((".sh", "rc")):
            lines = re.findall(r"(?m)^\w[^\n=]{3,}$", rest)
            yield from (line.strip() for line in lines if not re.match(_SHELL_LINE, line))
