"""What the history says is to be done, and what can be told from the user's words alone."""

import re
from collections.abc import Sequence
from copy import copy
from itertools import accumulate
from typing import Literal

from kthulu.protocol.messages import Message, ToolCall

Intent = Literal["change", "question", "command", "chat"]
LONGEST_PROMPT, MOST_RULES = 4000, 600
_CHANGE = re.compile(
    r"\b(?:add|append|insert|create|write|make|implement|fix|correct|repair|change|set|update"
    r"|rename|move|replace|remove|delete|drop|refactor|increase|decrease|raise|lower|bump|turn|switch"
    r"|give|skip|enable|disable|convert|should|must|instead|get rid|needs?|put"
    r"|i'd like|i want|let|supposed to|call it)\b",
    re.IGNORECASE,
)
FAULT = r"wrong|is off|crash\w*|lost|missing|broken|ends? up|only get|shows as|nothing|\w+Error"
_QUESTION = re.compile(
    r"\s*(?:what|why|how|where|which|who|when (?:is|do|does)|is|are|does|do (?:we|i|you)|explain"
    r"|describe|summari[sz]e|tell|review)\b",
    re.IGNORECASE,
)
_COMMAND = re.compile(
    r"(?:^|[.,;]\s+|\b(?:and|then|please)\s+)(?:(?:run|execute|install|compile|commit)\b"
    r"|(?:delete|remove|rename|move)\s+(?:the\s+)?(?:file|folder|directory)\b)",
    re.IGNORECASE,
)
_FILE = re.compile(r"[\w./-]*\w\w\.[A-Za-z]\w{0,5}|(?:[\w.-]+/)*(?:\.\w{3,}|[A-Z][a-z]+file)")
_MAKING = (
    r"\b(?:create|write|new|make|generate|add|in|into|to|called|named|no|needs?)\b(?: \w+){0,4}"
)
_USUAL = re.compile(
    r".*\.(?:py|m?js|tsx?|jsx|go|rs|rb|java|c|h|cpp|cs|sh|md|txt|json|toml|ya?ml|ini|cfg|html|css"
    r"|sql|csv|xml|example)|\.?\w+"
)
"""Tells a new file's name from `os.path`."""


def instructions(history: Sequence[Message]) -> str:
    """The start of the project's instruction files: more would cost a small model its way."""
    said = "\n".join(message.content for message in history if message.role != "assistant")
    files = re.findall(r'(?s)<instructions-file path="(.*?)".*?>\n(.*?)\n</instructions-f', said)
    lines = [line for text in dict(files).values() for line in text.splitlines() if line.strip()]
    sizes = accumulate(len(line) + 1 for line in lines)
    return "\n".join(line for line, size in zip(lines, sizes, strict=True) if size < MOST_RULES)


class Task:
    def __init__(self, history: Sequence[Message]) -> None:
        at = max(n for n, message in enumerate(history) if message.role == "user")
        asked = next((m for m in reversed(history) if m.prompt), history[at])
        self.text = (asked.prompt or asked.content)[:LONGEST_PROMPT]
        self.said = history[at].content
        """The prompt with the notes around it."""
        calls = {call.id: call for message in history for call in message.calls}
        results = [(n, calls[m.call_id], m) for n, m in enumerate(history) if m.call_id in calls]
        self.done: list[tuple[ToolCall, Message]] = [(c, m) for n, c, m in results if n > at]
        """The calls since then, with their results."""
        earlier = [call.arguments.get("file_path") for n, call, _ in results if n < at]
        self.recent = [path for path in earlier[-2:] if isinstance(path, str)]
        """What "it" may mean."""
        attempts = re.findall(r"\n\nAttempt (\d{1,3})\.", self.said)
        self.attempt = int(attempts[-1]) - 1 if attempts else 0
        failing = re.search(r"(?:^|\n\n)Failing checks:\n(.*)", self.said, re.DOTALL)
        self.failing = failing[1].partition(f"\n\n{self.text}")[0] if failing else ""
        self.words: list[str] = re.findall(r"[\w$]+", self.text)

    @property
    def intent(self) -> Intent | None:
        """None when the words do not show it; these rules know only English."""
        if _QUESTION.match(self.text):
            return "change" if _CHANGE.search(self.text.partition("?")[2]) else "question"
        if self.failing or _CHANGE.search(_COMMAND.sub(" ", self.text)):
            return "change"
        if self.wants_command:
            return "command"
        return "change" if self.says(FAULT) and "?" not in self.text else None

    @property
    def wants_command(self) -> bool:
        return bool(_COMMAND.search(self.text))

    def says(self, pattern: str) -> bool:
        return bool(re.search(rf"\b(?:{pattern})\b", self.text, re.IGNORECASE))

    def about(self, name: str, names: Sequence[str]) -> str:
        """The part of the prompt that is meant for one of several definitions."""
        parts, current = dict[str, str](), names[0]
        for clause in re.split(r"(?<=[.;]) |,? and (?:then )?(?=\w+ )", self.text):
            named = [each for each in names if each in re.findall(r"[\w$]+", clause)]
            current = next((each for each in named if each not in parts), current)
            parts[current] = f"{parts.get(current, '')} {clause}".strip()
        own = parts.get(name, "")
        # "too", "it" and the like lean on what came before.
        leans = name != names[0] and re.search(r"\b(?:too|it|one|same|also|that|them)\b", own)
        return self.text if leans or len(parts) < len(names) else own[:1].upper() + own[1:]

    def part(self, text: str) -> "Task":
        """The same, as though only this had been said."""
        part = copy(self)
        part.text, part.words = text, re.findall(r"[\w$]+", text)
        return part

    def as_code(self, name: str) -> bool:
        """The name stands in the prompt, and is no ordinary word there."""
        if name not in self.words:
            return False
        word = re.escape(name)
        marked = rf"`{word}\b|\b{word}\(|\w\.{word}\b|\b{word} (?:function|method|class|helper)\b"
        marked += rf"|\b(?:function|method|class|helper|called|named) {word}\b"
        shaped = re.search(r"_|[a-z][A-Z]", name) or (
            name[0].isupper() and name not in self.words[:1]
        )
        return bool(shaped or re.search(marked, self.text))

    def files(self, existing: Sequence[str]) -> tuple[list[str], list[str]]:
        """The files that it names, and what it names like a file that is none yet."""
        named, new = list[str](), list[str]()
        for written in dict.fromkeys(re.findall(r"[\w./+-]*\w", self.text)):
            word = written.removeprefix("./")
            ends = [f for f in existing if f.endswith(f"/{word}")] if _FILE.fullmatch(word) else []
            if word in existing or ends:
                named += [word] if word in existing else ends[:2]
            elif _FILE.fullmatch(word) and re.search(
                rf"{_MAKING}:? [`'\"]?{re.escape(written)}(?![\w(])", self.text, re.IGNORECASE
            ):
                new.append(word)
        known = {file.rpartition(".")[2] for file in existing}
        likely = (w for w in new if w.rpartition(".")[2] in known or _USUAL.fullmatch(w))
        return named, list(likely)
