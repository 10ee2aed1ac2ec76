"""Reads a hook's exit status and output by Claude Code's protocol."""

import json
import re
from typing import Any, Literal

from kthulu.features.hooks.hook import HookAnswer
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line, well_formed

_CONTEXT_EVENTS = ("SessionStart", "UserPromptSubmit", "PreCompact")
"""At these events, a hook's plain output is meant for the model."""
_UPDATES = ("updatedInput", "updatedPrompt", "updatedToolOutput")
_DECISIONS: dict[str, Literal["", "allow", "ask", "deny"]] = {
    **dict.fromkeys(("", "proceed", "continue", "modify"), ""),
    **dict.fromkeys(("allow", "approve"), "allow"),
    **dict.fromkeys(("ask", "defer"), "ask"),
    **dict.fromkeys(("deny", "block"), "deny"),
}


def parse_command_output(event: str, status: int, out: str, err: str) -> HookAnswer:
    out, err = out.strip().removeprefix("\ufeff"), err.strip()
    values = _object(out)
    if status == 2:
        reason = err or (_answer(values).reason if values else out)
        return HookAnswer(decision="deny", reason=reason)
    if status:
        how = f"exit status {status}" if status > 0 else f"signal {-status}"
        return HookAnswer(failure=f"{how}: {one_line(err[-300:], 300)}" if err else how)
    if values is not None:
        return _answer(values)
    if event in _CONTEXT_EVENTS:
        return HookAnswer(context=out)
    if re.match(r'\{\s*"', out):
        return HookAnswer(failure=f"its output is not one JSON object: {one_line(out, 80)}")
    return HookAnswer()


def parse_model_reply(text: str, key: str = "") -> HookAnswer:
    """Reads a prompt hook's reply, which may object or change `key`, and never approves."""
    decoder = json.JSONDecoder(strict=False)
    for start in list(re.finditer(r'\{\s*"', text))[:50]:
        try:
            values = decoder.raw_decode(text, start.start())[0]
        except (ValueError, RecursionError):
            continue
        answer, ok = _answer(values), str(values.get("ok")).lower()
        if ok == "false" or (ok != "true" and answer.decision == "deny"):
            return HookAnswer(decision="deny", reason=answer.reason)
        if answer.decision == "ask":
            return HookAnswer(decision="ask", reason=answer.reason)
        changes = {name: values[name] for name in _UPDATES if values.get(name)}
        if changes.keys() - {key}:  # to go on unchanged would pass what the check is there for
            return HookAnswer(failure="the model answered with a change that it cannot make here")
        if changes or ok == "true" or answer.decision == "allow":
            return _answer(changes)
    if found := re.search(r'"ok"\s*:\s*(true|false)(?:\s*,\s*"reason"\s*:\s*"(.*))?', text):
        if found[1] == "false":
            return HookAnswer(decision="deny", reason=found[2] or "")
        if not any(name in text for name in _UPDATES):  # else its change was cut off
            return HookAnswer()
    return HookAnswer(failure=f"the model's answer cannot be read: {one_line(text, 80) or 'none'}")


def _answer(outer: Json) -> HookAnswer:
    inner = outer.get("hookSpecificOutput")
    values = outer | inner if isinstance(inner, dict) else outer

    if isinstance(asked := values.get("decision"), dict):  # as PermissionRequest hooks answer
        values = (
            values | asked | {"decision": asked.get("behavior"), "reason": asked.get("message")}
        )
        values |= {"continue": False} if asked.get("interrupt") is True else {}

    def text(*keys: str) -> str:
        return next((_text(values[key]) for key in keys if values.get(key)), "")

    word = text("permissionDecision", "decision").strip().lower()
    changed = values.get("updatedInput")
    if word not in _DECISIONS:
        failure = f"there is no decision {one_line(word, 40)}; use allow, ask or deny"
        return HookAnswer(failure=failure)
    if not isinstance(changed, dict | None) and _DECISIONS[word] != "deny":
        return HookAnswer(failure="its updatedInput is not an object")
    outputs = (values.get(key) for key in ("updatedToolOutput", "updatedMCPToolOutput"))
    return HookAnswer(
        decision=_DECISIONS[word],
        reason=text("permissionDecisionReason", "reason"),
        context=text("additionalContext"),
        message=text("systemMessage"),
        stop=text("stopReason") if values.get("continue") is False else None,
        input=changed if isinstance(changed, dict) else None,
        prompt=text("updatedPrompt") or None,
        output=next((_output(each) for each in outputs if each is not None), None),
    )


def _object(text: str) -> Json | None:
    try:
        return json.loads(text, strict=False, parse_constant=str) if text[:1] == "{" else None
    except (ValueError, RecursionError):
        return None


def _output(value: Any) -> str:
    """Returns the text of a replaced result, which comes in the shape of `tool_response`."""
    if isinstance(value, list):
        return "\n".join(map(_output, value))
    if isinstance(value, dict):
        keys = ("stdout", "stderr", "text", "content", "file", "result")
        if parts := [_output(value[key]) for key in keys if key in value]:
            return "\n".join(filter(None, parts))
    return _text(value)


def _text(value: Any) -> str:
    return well_formed(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
