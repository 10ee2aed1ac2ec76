"""Constrains a reply to its `Request.form`, by the best method that the server has."""

from typing import Literal

from kthulu.protocol.messages import Json
from kthulu.protocol.model import Profile, Request

Method = Literal["grammar", "tool_choice", "schema"]


def method(profile: Profile, request: Request) -> Method | None:
    """Return how to constrain the reply, or None if it is free or the server has no way."""
    if request.form == "free" or not request.tools or profile.server in ("openai", "mlx"):
        return None
    if profile.text_calls:
        return "grammar" if profile.server in ("llama.cpp", "vllm", "sglang") else "schema"
    # The server's own grammar keeps the model's dialect, but has no place for an answer.
    return "tool_choice" if request.form == "call" and profile.server != "ollama" else "schema"


def schema(request: Request) -> Json:
    """Return the schema of one call, `{"name", "arguments"}`, or of an `{"answer"}`."""
    choices = [
        _object({"name": {"enum": [tool.name]}, "arguments": tool.input_schema})
        for tool in request.allowed or request.tools
    ]
    answer = [_object({"answer": {"type": "string"}})] if request.form != "call" else []
    return {"anyOf": [*choices, *answer]}


def _object(properties: Json) -> Json:
    shape = {"type": "object", "properties": properties, "required": list(properties)}
    return shape | {"additionalProperties": False}
