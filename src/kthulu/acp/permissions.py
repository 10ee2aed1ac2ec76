"""Sends a session's approval requests to the editor, where only a chosen option allows anything."""

import asyncio
from contextlib import suppress

from acp import RequestError, helpers, schema
from acp.connection import Connection
from pydantic import ValidationError

from kthulu.acp import diffs
from kthulu.acp.markdown import code_content
from kthulu.acp.updates import UpdateSender, call_fields, ended
from kthulu.core.session import Session
from kthulu.protocol import events as ev
from kthulu.protocol.text import printable


async def ask_editor(
    request: ev.ApprovalRequest, session: Session, updates: UpdateSender, connection: Connection
) -> ev.Approval | None:
    """Return the editor's answer, or None if it cancels or picks an option that was not offered."""
    call = _shown_call(request, session, updates)
    id, options, chosen = call.tool_call_id, _options(request), ""
    updates.send(helpers.update_tool_call(id, status="pending", content=call.content))
    asked = schema.RequestPermissionRequest(session_id=session.id, tool_call=call, options=options)
    try:
        await asyncio.sleep(
            request.wait_seconds
        )  # or its buttons would take a double click's second
        with suppress(RequestError, ValidationError, ConnectionError):
            answer = await connection.send_request(
                "session/request_permission", asked.model_dump(by_alias=True, exclude_none=True)
            )
            outcome = schema.RequestPermissionResponse.model_validate(answer).outcome
            picked = outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else ""
            chosen = picked if picked in (option.option_id for option in options) else ""
    finally:
        allowed = chosen.startswith("allow")
        if id != request.call_id:
            updates.send(helpers.update_tool_call(id, status=ended(allowed)))
        elif allowed and id in updates.calls:  # its result will end it
            updates.send(helpers.update_tool_call(id, status="in_progress"))
    always = chosen == "allow_always" and bool(request.always)
    reason = _choices(request).get(chosen, "")
    return ev.Approval(request.id, allowed, always, reason) if chosen else None


def _shown_call(
    request: ev.ApprovalRequest, session: Session, updates: UpdateSender
) -> schema.ToolCallUpdate:
    """Return the request's tool call, or a new one, since the protocol asks only about calls."""
    content = [*diffs.proposed(request.diff, updates.folder), *code_content(request.detail)]
    if call := next(filter(request.is_about, updates.calls.values()), None):
        id, fields = call.call_id, call_fields(call, updates.folder)
    else:
        kind: schema.ToolKind = "edit" if request.diff else "other"
        if request.kind == "plan":
            steps = enumerate(updates.plan.steps, 1)
            content += code_content("\n".join(f"{n}. {step.text}" for n, step in steps))
            kind = "switch_mode" if session.state.mode == "plan" else kind
        id = updates.card(request.question, kind, "pending")
        fields = {"title": printable(request.question)}
    shown = schema.ToolCallUpdate(tool_call_id=id, status="pending", content=content, **fields)
    updates.rename_paths(shown)
    return shown


def _choices(request: ev.ApprovalRequest) -> dict[str, str]:
    return {f"allow_choice_{number}": each for number, each in enumerate(request.choices, 1)}


def _options(request: ev.ApprovalRequest) -> list[schema.PermissionOption]:
    option = schema.PermissionOption
    if request.kind == "question":
        choices = _choices(request).items()
        other = option(option_id="reject_once", name="Answer in a message", kind="reject_once")
        return [
            *(option(option_id=k, name=printable(c), kind="allow_once") for k, c in choices),
            other,
        ]
    names: dict[schema.PermissionOptionKind, str] = {"allow_once": "Allow"}
    if request.always:
        names["allow_always"] = f"Always allow {printable(request.always)} in this project"
    names["reject_once"] = "Reject"
    if request.kind == "trust":  # either answer is remembered
        names = {"allow_always": "Trust these settings", "reject_always": "Ignore these settings"}
    return [option(option_id=k, name=name, kind=k) for k, name in names.items()]
