"""Fills in a skill's text. It takes one pass, so nothing that is put in is itself expanded."""

import re
import shlex
from bisect import bisect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

from kthulu.config.skill_files import COMMAND
from kthulu.features.skills import samples
from kthulu.protocol.errors import UsageError

MAX_COMMANDS = 20
_MARK = (
    r"\\?\$(?:ARGUMENTS\[(?P<index>\d{1,3})\]|(?P<digit>\d)(?![.,]?\d|[kKMB]\b|[-–]\d+[kKMB]\b)"
    r"|\{(?P<braced>\w+)\}|(?P<name>[A-Za-z_]\w*))"
)

_QUOTED = r"(?<![A-Za-z])'[^']*'"
_PRICE = r"\$\d(?:[-–.,]?\d|[kKMB]\b)"


class Template:
    def __init__(
        self,
        body: str,
        arguments: str,
        parameters: Sequence[str],
        variables: Mapping[str, str],
        *,
        declared: bool = False,
        is_command: bool = True,
    ) -> None:
        """What follows a blank line, as piped text does, is for reading and never for a command.

        With `declared`, the front matter says that the text takes arguments.
        """
        head, _, self._rest = arguments.partition("\n\n")
        self._body, self._arguments, self._words = body, head.strip(), _words(head)
        self._parameters, self._variables = list(parameters), variables
        self._marks = list(_marks(body, declared, is_command))
        # `$1` was the first in older commands. Newer ones begin at `$0`.
        written = " ".join(mark[0] for _, mark in self._marks)
        self._first = 0 if re.search(r"(?<!\\)\$(?:0|ARGUMENTS\[)", written) else 1
        self._used: set[int] = set()

    async def filled(self, run: Callable[[str], Awaitable[str]]) -> str:
        """Returns the text with its placeholders filled in. `run` gives a command's output."""
        if sum(bool(mark["script"] or mark["line"]) for _, mark in self._marks) > MAX_COMMANDS:
            raise UsageError(f"A skill may run {MAX_COMMANDS} commands. Put them in a script.")
        parts, at = [], 0
        for offset, mark in self._marks:
            parts.append(self._body[at : offset + mark.start()])
            if command := mark["script"] or mark["line"]:
                parts.append(await run(re.sub(_MARK, self._in_shell, command)))
            elif mark[0] in ("$ARGUMENTS", "${ARGUMENTS}") and self._rest and not self._arguments:
                parts.append(self._rest)
                self._rest = ""
            elif (value := self._value(mark)) is not None:
                parts.append(value)
            else:
                parts.append(mark[0])
            at = offset + mark.end()
        text = "".join(parts) + self._body[at:]
        all_used = self._used >= set(range(len(self._words)))
        unused = "" if all_used else f"ARGUMENTS: {self._arguments}"
        return "\n\n".join(filter(None, (text, unused, self._rest)))

    def _value(self, mark: re.Match[str]) -> str | None:
        """Returns None for what is no placeholder, as `$HOME`, or `$5` with four arguments."""
        name = mark["name"] or mark["braced"] or ""
        if mark[0][0] == "\\":
            ours = mark["index"] or mark["digit"] or name in ("ARGUMENTS", *self._parameters)
            return mark[0][1:] if ours else None
        if name == "ARGUMENTS":
            self._used.update(range(len(self._words)))
            return self._arguments
        if mark["index"] or name in self._parameters:
            at = int(mark["index"]) if mark["index"] else self._parameters.index(name)
        elif mark["digit"] and int(mark["digit"]) - self._first < len(self._words):
            at = int(mark["digit"]) - self._first
        else:
            return self._variables.get(name)
        self._used.add(at)
        return "".join(self._words[at : at + 1])

    def _in_shell(self, mark: re.Match[str]) -> str:
        """Quotes a value for where it stands, so that an argument never extends the command."""
        before = mark.string[: mark.start()]
        rest = re.sub(r"""(?s)\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(['"].*)""", r"\1", before)
        quote = "".join(re.findall("['\"]", rest)[:1])
        for_awk = quote == "'" and mark["digit"]
        if mark[0][0] == "\\" or for_awk or (value := self._value(mark)) is None:
            return mark[0]
        if quote == '"':
            return re.sub(r'[\\"$`]', r"\\\g<0>", value)
        if quote:
            return value.replace("'", "'\\''")
        if "ARGUMENTS" in (mark["name"], mark["braced"]):
            return shlex.join(self._words)
        return value and shlex.quote(value)


def _marks(body: str, declared: bool, is_command: bool) -> Iterator[tuple[int, re.Match[str]]]:
    """Yields each placeholder and command, with the offset of the part that it was found in.

    Only prose runs commands. In code, `$1` is an argument only if the text is known to take some.
    """
    parts = list(samples.split(body))
    prose = "".join(text for kind, text in parts if kind == "prose")
    numbered = any(mark["digit"] for mark in re.finditer(_MARK, prose))
    expected = declared or (numbered and not re.search(_PRICE, body))
    in_text = expected or is_command
    counts = {"prose": in_text, "span": in_text, "commands": expected, "sample": False}
    offset = 0
    for kind, text in parts:
        commands = COMMAND if kind == "prose" else "(?P<script>(?!))|(?P<line>(?!))"
        quoted = re.finditer(_QUOTED, text if kind != "prose" else "")
        quotes = [at for each in quoted for at in each.span()]
        for mark in re.finditer(f"(?ms){commands}|{_MARK}", text):
            # In code, single quotes hold another program's text, such as awk's.
            for_awk = bisect(quotes, mark.start()) % 2
            if not mark["digit"] or (counts[kind] and not for_awk):
                yield offset, mark
        offset += len(text)


def _words(arguments: str) -> list[str]:
    """Splits arguments at spaces outside quotes. Apostrophes and backslashes are literal."""
    found = re.findall(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""", arguments)
    return ["".join(each) for each in found]
