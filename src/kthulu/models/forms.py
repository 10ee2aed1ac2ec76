"""Holds a reply to its `Request.form`, by the best means that the server has."""

from typing import Literal

from kthulu.protocol.messages import Json
from kthulu.protocol.model import Profile, Request

Method = Literal["grammar", "tool_choice", "schema"]


def method(profile: Profile, request: Request) -> Method | None:
    """None when the reply is free, or nothing is known of what the server can do."""
    if request.form == "free" or not request.tools or profile.server == "openai":
        return None
    if profile.text_calls:
        return "grammar" if profile.server in ("llama.cpp", "vllm") else "schema"
    # The server's own grammar keeps the model's dialect, but has no place for an answer.
    return "tool_choice" if request.form == "call" and profile.server != "ollama" else "schema"


def schema(request: Request) -> Json:
    """One call as `{"name", "arguments"}`, or a final answer as `{"answer"}`."""
    choices = [
        _object({"name": {"enum": [tool.name]}, "arguments": tool.input_schema})
        for tool in request.allowed or request.tools
    ]
    answer = [_object({"answer": {"type": "string"}})] if request.form != "call" else []
    return {"anyOf": [*choices, *answer]}


def _object(properties: Json) -> Json:
    shape = {"type": "object", "properties": properties, "required": list(properties)}
    return shape | {"additionalProperties": False}
