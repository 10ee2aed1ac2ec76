"""The OpenAI chat API, as local servers speak it."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from kthulu.models import forms
from kthulu.models.dialects.scanner import END_OF_THOUGHT
from kthulu.protocol.encoding import encoded
from kthulu.protocol.messages import Json, Message, ToolDefinition, Usage
from kthulu.protocol.model import Profile, Reasoning, Request
from kthulu.runtime.http import Endpoint

BUDGET_SPENT = "\n\nI have thought about this for long enough, so I will now act on what I have.\n"
"""This ends reasoning that has used its budget. Models do far worse after a bare cut."""
# Their templates drop earlier reasoning at each user message, and the server's cache is lost.
_KEEP_REASONING = (
    (r"qwen3[._]6", {"preserve_thinking": True}),
    (r"glm", {"clear_thinking": False}),
)


class Delta(Struct):
    """The part of a reply that one frame of a stream carries."""

    text: str = ""
    reasoning: str = ""
    calls: list[Json] = field(default_factory=list)
    finish: str = ""
    usage: Usage | None = None
    read: tuple[int, int] | None = None
    """This is how many of the prompt's tokens the server has read, and their total."""


def token_count(value: object) -> int:
    """Return a server's token count, or 0 if it is implausible, since it is summed and stored."""
    return int(value) if isinstance(value, int | float) and 0 < value < 1 << 31 else 0


def url(to: Endpoint) -> str:
    return f"{to.url}/chat/completions"


def encode_messages(profile: Profile, messages: Sequence[Message]) -> list[Json]:
    ordered = arrange(profile, messages)
    if profile.vision and profile.server in ("lmstudio", "openai", "mlx"):
        ordered = _images_from_the_user(ordered)
    return [_message(each, profile) for each in ordered]


def fitted(profile: Profile, request: Request) -> Profile:
    """Return the profile to encode by. A request without tools needs no examples of calls."""
    return profile if request.tools else replace(profile, text_calls=False)


def payload(profile: Profile, request: Request, messages: Sequence[object] = ()) -> Json:
    """Return the request's body. This is pure, so a log says what the server received."""
    body: Json = {
        "model": profile.name,
        "messages": messages or encode_messages(fitted(profile, request), request.messages),
        "stream": True,
        "stream_options": {"include_usage": True},
        **profile.sampling,
    }
    method = forms.method(profile, request)
    if request.tools and not profile.text_calls:
        body["tools"] = tool_list(request.tools)
        # Told "none", SGLang leaves the tools out of the prompt, which then misses its cache.
        forbidden = request.tool_choice == "none" and profile.server != "sglang"
        if forbidden or method == "tool_choice":
            body["tool_choice"] = "required" if method else "none"
    if method == "grammar":
        from kthulu.models import text_calls

        key = "ebnf" if profile.server == "sglang" else "grammar"
        grammar = {key: text_calls.grammar(profile, request)}
        body |= {"structured_outputs": grammar} if profile.server == "vllm" else grammar
        if profile.reasoning == "off":  # SmolLM3 often ends an answer so, as if it were reasoning
            body["stop"] = [END_OF_THOUGHT]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.stop:
        body["stop"] = list(request.stop)
    if (wanted := forms.schema(request) if method == "schema" else request.schema) is not None:
        schema = {"name": "reply", "schema": wanted}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    limit = request.max_tokens or profile.max_output_tokens
    if request.max_tokens or _sends_limit(profile, body, limit):
        body["max_tokens"] = limit
    return body | _reasoning(profile, request) | _extensions(profile, request, body)


def tool_list(tools: Sequence[ToolDefinition]) -> list[Json]:
    functions = (
        {"name": t.name, "description": t.description, "parameters": t.input_schema} for t in tools
    )
    return [{"type": "function", "function": each} for each in functions]


def tool_call(id: str, name: str, arguments: object) -> Json:
    function = {"name": name, "arguments": encoded(arguments).decode()}
    return {"id": id, "type": "function", "function": function}


def arrange(profile: Profile, messages: Sequence[Message]) -> Iterator[Message]:
    """Yield the messages as the template takes them: as text, or with one call in each."""
    if profile.text_calls:
        from kthulu.models.text_calls import as_text

        yield from as_text(profile, messages)
        return
    waiting: dict[str, Message] = {}
    for message in messages:
        if message.calls and profile.one_call_per_message:
            # gpt-oss refuses a call that has both text and reasoning.
            first = replace(message, reasoning="") if message.content else message
            waiting = {
                call.id: replace(Message("assistant", "") if n else first, calls=(call,))
                for n, call in enumerate(message.calls)
            }
            continue
        if message.call_id in waiting:
            yield waiting.pop(message.call_id)
        yield message


def reasoning_level(profile: Profile, request: Request) -> Reasoning:
    """Return the level to ask for. Without server support, a budget of 0 means the lowest."""
    if request.reasoning_tokens != 0 or profile.server in ("llama.cpp", "openai"):
        return profile.reasoning
    return profile.least_reasoning


def delta(frame: Json) -> Delta:
    choice = (frame.get("choices") or [{}])[0]
    message = choice.get("delta") or choice.get("message") or {}
    calls = message.get("tool_calls") or [message.get("function_call")]
    names = ("reasoning_content", "reasoning", "thinking")
    reasoning = next(filter(None, map(message.get, names)), "")
    result = Delta(
        _text(message.get("content")),
        _text(reasoning),
        [call for call in calls if call],
        choice.get("finish_reason") or "",
    )
    timings, usage = frame.get("timings") or {}, frame.get("usage") or {}
    if usage.get("prompt_tokens") is not None:
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        counts = usage["prompt_tokens"], usage.get("completion_tokens")
        result.usage = Usage(*map(token_count, (*counts, cached or timings.get("cache_n"))))
    if progress := frame.get("prompt_progress"):
        result.read = token_count(progress.get("processed")), token_count(progress.get("total"))
    return result


def _images_from_the_user(messages: Iterator[Message]) -> Iterator[Message]:
    """Move images from tool results to a user message, since LM Studio refuses them there."""
    for role, run in groupby(messages, lambda message: message.role):
        if role != "tool":
            yield from run
            continue
        results = list(run)
        yield from (replace(result, images=()) for result in results)
        if images := tuple(image for result in results for image in result.images):
            yield Message("user", "The images in the results above:", images=images)


def _text(content: Any) -> Any:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content or ""


def _message(message: Message, profile: Profile) -> Json:
    result: Json = {"role": message.role, "content": message.content}
    if message.images and profile.vision:
        urls = (f"data:{image.media_type};base64,{image.base64}" for image in message.images)
        result["content"] = [{"type": "text", "text": message.content}]
        result["content"] += ({"type": "image_url", "image_url": {"url": each}} for each in urls)
    if message.reasoning:
        result["reasoning_content"] = message.reasoning
        if profile.server == "vllm":
            result["reasoning"] = message.reasoning
    if message.calls:
        result["tool_calls"] = [tool_call(c.id, c.name, c.arguments) for c in message.calls]
    if message.call_id:
        result["tool_call_id"] = message.call_id
    return result


def _sends_limit(profile: Profile, body: Json, limit: int) -> bool:
    """Return whether to send `limit`, which some servers count against the window."""
    if profile.server in ("llama.cpp", "mlx"):  # without one, mlx ends a reply at 512 tokens
        return True
    if not profile.window_known:
        return profile.limit_is_set
    return len(encoded(body)) // 2 + limit <= profile.window


def _reasoning(profile: Profile, request: Request) -> Json:
    level, name = reasoning_level(profile, request), profile.name.lower()
    switches: Json = {}
    if request.tools and profile.server in ("llama.cpp", "vllm", "sglang", "mlx"):
        switches |= next((keep for known, keep in _KEEP_REASONING if re.search(known, name)), {})
    if level == "auto":
        return {"chat_template_kwargs": switches} if switches else {}
    if profile.server == "lmstudio":  # it gives a template no arguments
        return {"reasoning_effort": {"off": "none", "on": "medium"}.get(level, level)}
    if "istral" in name:  # Mistral's have two levels, and on vLLM no template to give arguments to
        return {"reasoning_effort": "none" if level == "off" else "high"}
    effort = {} if level in ("on", "off") else {"reasoning_effort": level}
    switches |= {"enable_thinking": level != "off", **effort}
    return {**effort, "chat_template_kwargs": switches}


def _extensions(profile: Profile, request: Request, body: Json) -> Json:
    extra: Json = {}
    if profile.server == "llama.cpp":
        extra["return_progress"] = True
        if "tools" in body:  # older builds default to one call a reply
            extra["parallel_tool_calls"] = not profile.one_call_per_message
        if (tokens := request.reasoning_tokens) is not None:
            extra["thinking_budget_tokens"] = tokens
            extra["reasoning_budget_message"] = BUDGET_SPENT if tokens else "\n\n"
    elif profile.server in ("vllm", "sglang", "mlx"):
        if "repeat_penalty" in body:
            extra["repetition_penalty"] = body["repeat_penalty"]
        if request.messages[-1].role == "assistant":
            extra |= {"continue_final_message": True, "add_generation_prompt": False}
    return extra
