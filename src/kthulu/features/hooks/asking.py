"""A prompt hook: the model is asked aside, at the end of the conversation that it has cached."""

import json

from msgspec.structs import replace

from kthulu.core.history import PAUSE
from kthulu.core.prompts import read_prompt
from kthulu.features.hooks.answers import of_model
from kthulu.features.hooks.hook import Answer, Hook
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Json, Message
from kthulu.protocol.text import well_formed

_PLUMBING = (
    "session_id",
    "transcript_path",
    "agent_transcript_path",
    "agent_id",
    "tool_use_id",
    "cwd",
    "permission_mode",
)
_CHANGES = {
    "UserPromptSubmit": "updatedPrompt",
    "PreToolUse": "updatedInput",
    "PostToolUse": "updatedToolOutput",
    "PostToolUseFailure": "updatedToolOutput",
}
_VALUES = {
    "updatedPrompt": '"the whole new prompt"',
    "updatedInput": '{"each argument to change": "its new value"}',
    "updatedToolOutput": '"the whole new result"',
}
_SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["ok", "reason"],
    "additionalProperties": False,
}


async def ask(context: Context, hook: Hook, given: Json) -> Answer:
    state = context.state
    request, guided = state.request(), state.profile.driver == "guided"
    facts = json.dumps({k: v for k, v in given.items() if k not in _PLUMBING}, ensure_ascii=False)
    half = min(state.profile.window // 6, 12_000)
    # What it saw only the ends of, it would give back without its middle.
    key = "" if guided or len(facts) > 2 * half else _CHANGES.get(hook.event, "")
    if len(facts) > 2 * half:
        facts = f"{facts[:half]}…{facts[-half:]}"
    check = hook.text if "$ARGUMENTS" in hook.text else f"{hook.text}\n\n$ARGUMENTS"
    text = read_prompt(__file__, "ask", check=check.replace("$ARGUMENTS", facts))
    if key:
        text += " " + read_prompt(__file__, "modify", key=key, value=_VALUES[key])
    question = Message("user", well_formed(text))
    messages = list(request.messages)
    if guided:  # its steps share no prefix, and a small model is distracted by the rest
        del messages[1:]
    elif "tool_name" in given:  # calls that have no result yet would read as interrupted
        while messages[-1].role == "tool":
            messages.pop()
        if messages[-1].calls:
            messages.pop()
    messages += [question] if messages[-1].role in ("assistant", "system") else [PAUSE, question]
    most = 120 if guided else min(state.profile.window // 8, state.profile.max_output_tokens, 4096)
    schema = _SCHEMA if guided else None  # a grammar would keep a capable model from thinking
    request = replace(request, messages=tuple(messages), max_tokens=most, schema=schema)
    return of_model((await context.aside(request)).text, key)
