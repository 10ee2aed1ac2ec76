"""Runs a prompt hook by asking the model, outside the conversation."""

import json

from msgspec.structs import replace

from kthulu.core.history import PAUSE
from kthulu.core.prompts import read_prompt
from kthulu.features.hooks.hook import Hook, HookAnswer
from kthulu.features.hooks.output_parsing import parse_model_reply
from kthulu.protocol.extension import Context, State
from kthulu.protocol.messages import Json, Message
from kthulu.protocol.model import Request
from kthulu.protocol.text import well_formed

_CHANGES = {
    "UserPromptSubmit": ("updatedPrompt", '"the whole new prompt"'),
    "PreToolUse": ("updatedInput", '{"each argument to change": "its new value"}'),
    "PostToolUse": ("updatedToolOutput", '"the whole new result"'),
    "PostToolUseFailure": ("updatedToolOutput", '"the whole new result"'),
}
_SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["ok", "reason"],
    "additionalProperties": False,
}


async def ask(context: Context, hook: Hook, given: Json) -> HookAnswer:
    state = context.state
    facts = json.dumps({"hook_event_name": hook.event} | given, ensure_ascii=False)
    half = min(state.profile.window // 6, 12_000)
    key, value = _CHANGES.get(hook.event, ("", ""))
    if len(facts) > 2 * half:  # it could not give back the middle, so it may change nothing
        facts, key = f"{facts[:half]}…{facts[-half:]}", ""
    check = hook.text if "$ARGUMENTS" in hook.text else f"{hook.text}\n\n$ARGUMENTS"
    text = well_formed(read_prompt(__file__, "ask", check=check.replace("$ARGUMENTS", facts)))
    if not state.profile.supports("conversation"):
        return parse_model_reply((await context.aside(_standalone(state, text))).text)
    if key:
        text += " " + read_prompt(__file__, "modify", key=key, value=value)
    request = _in_conversation(state, text, during_call="tool_name" in given)
    return parse_model_reply((await context.aside(request)).text, key)


def _standalone(state: State, question: str) -> Request:
    """Builds a short request with no history, whose answer is held to a schema."""
    request = state.request()
    messages = (request.messages[0], Message("user", question))
    return replace(request, messages=messages, max_tokens=120, schema=_SCHEMA)


def _in_conversation(state: State, question: str, *, during_call: bool) -> Request:
    """Appends the question with no schema, which would keep a capable model from thinking."""
    request, asked = state.request(), Message("user", question)
    messages = list(request.messages)
    if during_call:  # calls that have no result yet would read as interrupted
        while messages[-1].role == "tool":
            messages.pop()
        if messages[-1].calls:
            messages.pop()
    messages += [asked] if messages[-1].role in ("assistant", "system") else [PAUSE, asked]
    most = min(state.profile.window // 8, state.profile.max_output_tokens, 4096)
    return replace(request, messages=tuple(messages), max_tokens=most)
