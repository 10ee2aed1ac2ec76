"""The built-in hooks that protect files and block secrets."""

from collections.abc import Callable, Iterator, Sequence

from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.workspace.files import read_bytes
from kthulu.workspace.secrets.patterns import find_secrets

MatchingRule = Callable[[Sequence[str], ToolCall, Action], str]
"""This returns the first of some permission rules that a call matches or may match."""


def protected(
    patterns: Sequence[str], call: ToolCall, action: Action, matching_rule: MatchingRule
) -> str:
    rules = [f"Edit({each})" for each in patterns if each.strip()]
    if action.effect == "read" or not (rule := matching_rule(rules, call, action)):
        return ""
    what = rule[5:-1] if rule in rules else "what it may change"
    return f"The user has protected {what}. Tell them what to change there."


def secret_in_call(call: ToolCall, action: Action) -> str:
    """Returns why the call is blocked, ignoring secrets that the file already holds."""
    if action.effect == "read" and not action.command:
        return ""
    texts = _strings({key: value for key, value in call.arguments.items() if key != "old_string"})
    found = {
        text[leak.start : leak.end]: leak.kind for text in texts for leak in find_secrets(text)
    }
    if found and action.effect == "write":
        for path in filter(lambda path: path.is_file(), action.paths):
            held = (read_bytes(path) or b"").decode("utf-8", "replace").replace("\r\n", "\n")
            found = {secret: kind for secret, kind in found.items() if secret not in held}
    kind = next(iter(found.values()), "")
    return kind and f"It holds {kind}. Read it from a variable, or write a placeholder."


def secret_in_prompt(prompt: str) -> str:
    found = find_secrets(prompt)
    if not found:
        return ""
    line = prompt.count("\n", 0, found[0].start) + 1
    return (
        f"The prompt was not sent: line {line} holds {found[0].kind}. "
        "Take it out, or turn hooks.block_secrets off."
    )


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
