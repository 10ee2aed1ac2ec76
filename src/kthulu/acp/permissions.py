"""Sends a session's approval requests to the editor, where only a chosen option allows anything."""

from contextlib import suppress

from acp import RequestError, helpers, schema
from acp.connection import Connection
from pydantic import ValidationError

from kthulu.acp import diffs
from kthulu.acp.markdown import code_content
from kthulu.acp.updates import KINDS, UpdateSender, locations_of, title_of
from kthulu.protocol import events as ev
from kthulu.protocol.text import printable


class PermissionPrompt:
    def __init__(self, request: ev.ApprovalRequest, updates: UpdateSender) -> None:
        """Attach the request to its tool call, or to a new one since the protocol needs a call."""
        self.request, self._updates = request, updates
        calls = updates.calls.values()
        call = next((c for c in calls if request.question == f"Allow {c.name} {c.summary}?"), None)
        self._standalone = call is None
        content = diffs.proposed(request.diff, updates.folder)
        content += code_content(request.detail)
        if call is not None:
            self._tool_call = schema.ToolCallUpdate(
                tool_call_id=call.call_id,
                title=title_of(call),
                kind=KINDS.get(call.name, "other"),
                locations=locations_of(call, updates.folder),
                raw_input=call.arguments,
            )
        else:
            if request.question.endswith("this plan?"):
                steps = enumerate(updates.plan.steps, 1)
                content += code_content("\n".join(f"{n}. {step.text}" for n, step in steps))
            kind: schema.ToolKind = "edit" if request.diff else "other"
            kind = "switch_mode" if request.question.startswith("Leave plan mode") else kind
            id = updates.card(request.question, kind, "pending")
            self._tool_call = schema.ToolCallUpdate(
                tool_call_id=id, title=printable(request.question)
            )
        self._tool_call.status, self._tool_call.content = "pending", content
        updates.rename_paths(self._tool_call)
        id = self._tool_call.tool_call_id
        updates.send(helpers.update_tool_call(id, status="pending", content=content))

    async def ask(self, connection: Connection, session_id: str) -> ev.Approval | None:
        """Ask the editor, and return None if it cancels or picks an option that was not offered."""
        options = _options(self.request)
        asked = schema.RequestPermissionRequest(
            session_id=session_id, tool_call=self._tool_call, options=options
        )
        with suppress(RequestError, ValidationError, ConnectionError):
            answer = await connection.send_request(
                "session/request_permission", asked.model_dump(by_alias=True, exclude_none=True)
            )
            outcome = schema.RequestPermissionResponse.model_validate(answer).outcome
            chosen = outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else ""
            if chosen in (option.option_id for option in options):
                always = chosen == "allow_always" and bool(self.request.always)
                return ev.Approval(self.request.id, chosen.startswith("allow"), always)
        return None

    def close(self, *, allowed: bool) -> None:
        """Update the call's status, leaving a real tool call to be finished by its result."""
        id = self._tool_call.tool_call_id
        if self._standalone:
            status: schema.ToolCallStatus = "completed" if allowed else "failed"
            self._updates.send(helpers.update_tool_call(id, status=status))
        elif allowed and id in self._updates.calls:
            self._updates.send(helpers.update_tool_call(id, status="in_progress"))


def _options(request: ev.ApprovalRequest) -> list[schema.PermissionOption]:
    names: dict[schema.PermissionOptionKind, str] = {"allow_once": "Allow"}
    if request.always:
        names["allow_always"] = f"Always allow {printable(request.always)} in this project"
    names["reject_once"] = "Reject"
    if request.kind == "trust":  # either answer is remembered
        names = {"allow_always": "Trust these settings", "reject_always": "Ignore these settings"}
    return [schema.PermissionOption(option_id=k, name=name, kind=k) for k, name in names.items()]
