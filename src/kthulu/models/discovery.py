"""Asks a server what it is, which models it has, and what window one of them is loaded with."""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from kthulu.models.failures import error_from_response
from kthulu.models.openai import token_count, tool_call, tool_list
from kthulu.protocol.errors import ModelError, UsageError
from kthulu.protocol.messages import Json, ToolDefinition
from kthulu.protocol.model import ServerKind
from kthulu.runtime import http
from kthulu.runtime.http import Endpoint

TIMEOUT_SECONDS = 10
OLLAMA_WINDOW = 32_768
MLX_DEFAULT = "default_model"
"""`mlx_lm.server` gives this name to the model and adapter that it was started with."""
_NOT_FOR_CHAT = re.compile(r"embed|rerank|whisper|minilm|\bbge\b|\btts\b", re.IGNORECASE)
_FOR_CODE = re.compile(r"coder|devstral|codestral|gpt-oss|glm", re.IGNORECASE)


class ServedModel(Struct, frozen=True):
    """A model as its server reports it. A field is None if the server does not say."""

    name: str
    window: int | None = None
    loaded: bool = False
    tools: bool | None = None
    vision: bool = False
    template: str = ""
    slots: int = 0
    thinks: bool | None = None
    """Ollama refuses a request for reasoning from a model that has none."""
    remote: bool = False
    """The server passes its requests on to another machine, as Ollama does for a cloud model."""
    source: str = ""
    """The file or repository behind the model tells its family when the name is an alias."""
    parallel_calls: bool | None = None
    shows_calls: bool | None = None
    """The model's template renders the history's calls and their results."""


class Server(Struct, frozen=True):
    endpoint: Endpoint
    kind: ServerKind
    models: tuple[ServedModel, ...]
    is_boss: bool = False

    def named(self, name: str) -> ServedModel | None:
        by_name = {each.name.lower(): each for each in reversed(self.models)}
        return by_name.get(name.lower()) or by_name.get(f"{name.lower()}:latest")

    def choose(self, wanted: str | None) -> ServedModel:
        """Return the model that `wanted` means, or else prefer a loaded one made for code.

        Only its whole name means a remote one, so that no code leaves the machine by a guess.
        """
        chat = [m for m in self.models if not (m.remote or _NOT_FOR_CHAT.search(m.name))]
        if wanted is None:
            if not chat:
                raise ModelError(
                    f"{self.endpoint.url} lists no chat model. Load one, or name it with --model."
                )
            return max(chat, key=lambda each: (each.loaded, bool(_FOR_CODE.search(each.name))))
        if exact := self.named(wanted):
            return exact
        near = [each for each in chat if wanted.lower() in each.name.lower()]
        if len(near) == 1:
            return near[0]
        if self.kind in ("openai", "mlx") and not self.is_boss:  # it may know unlisted names
            return ServedModel(wanted)
        if self.kind == "llama.cpp" and len(chat) == 1:  # it answers to any name
            return replace(chat[0], name=wanted)
        names = ", ".join(each.name for each in (near or chat)[:12]) or "none"
        problem = "has several models like" if near else "has no model"
        cure = f"Give --model one of: {names}; or correct the setting that names it."
        raise UsageError(f"{self.endpoint.url} {problem} {wanted!r}. {cure}")


async def probe(to: Endpoint) -> Server:
    listing = await _get(to, f"{to.url}/models", required=True)
    entries = [e for e in _objects(listing.get("data")) if isinstance(e.get("id"), str)]
    by_name = {entry["id"]: entry for entry in entries}
    models = tuple(_listed(e, by_name.get(str(e.get("parent")), e)) for e in entries)
    if "kthulu_boss" in listing:
        return Server(to, "openai", models, is_boss=True)
    if any(entry.get("owned_by") == "llamacpp" for entry in entries):
        return Server(to, "llama.cpp", models)
    if any(entry.get("owned_by") == "sglang" for entry in entries):
        return Server(to, "sglang", models)
    if any("max_model_len" in entry for entry in entries):
        return Server(to, "vllm", models)
    routes = ("api/ps", "api/v1/models", "props")
    running, studio, props = await asyncio.gather(*(_get(to, f"{to.root}/{r}") for r in routes))
    if "models" in running:
        tags = await _get(to, f"{to.root}/api/tags", required=True)
        return Server(to, "ollama", _ollama_models(models, running, tags))
    if "models" in studio:
        return Server(to, "lmstudio", _studio_models(studio) or models)
    if "default_generation_settings" in props:
        return Server(to, "llama.cpp", models)
    # mlx_lm.server does not name itself, but it alone leaves out `owned_by` and has this route.
    is_bare = entries and all(e.keys() == {"id", "object", "created"} for e in entries)
    if is_bare and await _get(to, f"{to.root}/health") == {"status": "ok"}:
        return Server(to, "mlx", _mlx_models(models))
    return Server(to, "openai", models)


async def describe(
    server: Server, model: ServedModel, *, load: bool = True, window_is_set: bool = False
) -> ServedModel:
    """Add what takes further requests to learn. Some servers must load the model to tell."""
    to = server.endpoint
    if server.kind == "llama.cpp":  # a router loads the model to answer this
        url = f"{to.root}/props?model={quote(model.name, safe='')}" + "&autoload=false" * (not load)
        model = _llama_model(model, await _get(to, url, seconds=to.limits.loading_seconds))
        in_doubt = "tools" in model.template and not (model.tools and model.shows_calls)
        return await _probe_template(to, model) if in_doubt else model
    if server.kind == "ollama":
        shown = await _get(to, f"{to.root}/api/show", {"model": model.name})
        window = await _ollama_window(to, model, shown, load=load and not window_is_set)
        return _ollama_model(replace(model, window=window), shown)
    if server.kind == "lmstudio" and load and not model.loaded:
        # A first request loads it as its user set it up, often with a window of 4k or 8k.
        first = {"model": model.name, "messages": [{"role": "user", "content": "Hi"}]}
        url, timeout = f"{to.url}/chat/completions", to.limits.loading_seconds
        await _get(to, url, first | {"max_tokens": 1}, seconds=timeout)
        listed = _studio_models(await _get(to, f"{to.root}/api/v1/models"))
        return next((each for each in listed if each.name == model.name), model)
    return model


async def find_servers(candidates: list[Endpoint]) -> list[Server]:
    """Return the candidates that are servers with a chat model, in the order given."""

    async def one(to: Endpoint) -> Server | None:
        with suppress(ModelError, TimeoutError):
            async with asyncio.timeout(to.limits.connect_seconds):
                server = await probe(to)
            server.choose(None)
            return server
        return None

    return [server for server in await asyncio.gather(*map(one, candidates)) if server]


async def _probe_template(to: Endpoint, model: ServedModel) -> ServedModel:
    """Check tool support by rendering a call: llama-server misjudges some, as GLM-5.3's."""
    parameters = {"type": "object", "properties": {"text": {"type": "string"}}}
    offered = tool_list([ToolDefinition("kthulu_trial", "", parameters)])
    call = tool_call("kthulu123", "kthulu_trial", {"text": "kthulu_argument"})
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "kthulu_result", "tool_call_id": "kthulu123"},
    ]

    async def rendered(count: int) -> str:
        asked = {"model": model.name, "messages": messages[:count], "tools": offered}
        return str((await _get(to, f"{to.root}/apply-template", asked)).get("prompt") or "")

    opening, history = await asyncio.gather(rendered(1), rendered(3))
    shows = "kthulu_argument" in history and "kthulu_result" in history
    tools = model.tools or "kthulu_trial" in opening
    return replace(model, tools=tools, shows_calls=shows if history else model.shows_calls)


def _listed(entry: Json, base: Json) -> ServedModel:
    """Read an entry of /v1/models. For a vLLM adapter, `base` is its base model's entry."""
    sizes = (each.get(key) for each in (entry, base) for key in ("max_model_len", "context_length"))
    window = next(filter(None, map(token_count, sizes)), None)
    loaded = _object(entry.get("status")).get("value") == "loaded"
    return ServedModel(entry["id"], window, loaded, source=str(base.get("root") or ""))


def _llama_model(model: ServedModel, props: Json) -> ServedModel:
    template = str(props.get("chat_template") or "")
    tools = "tools" in template
    if caps := _object(props.get("chat_template_caps")):  # a template may name them to refuse
        tools = bool(caps.get("supports_tools") or caps.get("supports_tool_calls"))
    shows_calls = caps.get("supports_tool_calls", "tool_calls" in template or None)
    return replace(
        model,
        window=token_count(_object(props.get("default_generation_settings")).get("n_ctx")) or None,
        tools=tools if template else None,
        vision=bool(_object(props.get("modalities")).get("vision")),
        template=template,
        slots=token_count(props.get("total_slots")),
        source=re.split(r"[/\\]", str(props.get("model_path") or ""))[-1],
        parallel_calls=bool(caps.get("supports_parallel_tool_calls", True)) if tools else None,
        shows_calls=shows_calls if tools else None,
    )


def _ollama_models(
    models: tuple[ServedModel, ...], running: Json, tags: Json
) -> tuple[ServedModel, ...]:
    loaded = _objects(running.get("models"))
    windows = {str(e.get("name")): token_count(e.get("context_length")) or None for e in loaded}
    remote = [each.get("name") for each in _objects(tags.get("models")) if each.get("remote_host")]
    return tuple(
        ServedModel(m.name, windows.get(m.name), m.name in windows, remote=m.name in remote)
        for m in models
    )


async def _ollama_window(to: Endpoint, model: ServedModel, shown: Json, *, load: bool) -> int:
    """Return the Modelfile's window, or else the one that Ollama chooses, if that is not small."""
    facts = _object(shown.get("model_info"))
    most = token_count(facts.get(f"{facts.get('general.architecture')}.context_length"))
    if own := re.search(r"^num_ctx\s+(\d+)", str(shown.get("parameters")), re.MULTILINE):
        return min(int(own[1]), most or int(own[1]))
    if load and most > OLLAMA_WINDOW and not (model.loaded or model.remote):
        # It chooses from 4k to 256k, by its memory and its user's settings, and only a loaded
        # model shows which. With another `shift` than a chat's, it would load the model anew.
        empty = {"model": model.name, "shift": False, "stream": False}
        await _get(to, f"{to.root}/api/generate", empty, seconds=to.limits.loading_seconds)
        (model,) = _ollama_models((model,), await _get(to, f"{to.root}/api/ps"), {})
    window = max(model.window or 0, OLLAMA_WINDOW)
    return min(window, most or window)


def _ollama_model(model: ServedModel, shown: Json) -> ServedModel:
    model = replace(model, source=str(_object(shown.get("details")).get("parent_model") or ""))
    if re.search(r"\btools\b", template := str(shown.get("template")), re.IGNORECASE):
        model = replace(model, shows_calls=bool(re.search(r"\.ToolCalls|\btool_calls", template)))
    if not isinstance(can := shown.get("capabilities"), list):
        return model
    return replace(model, tools="tools" in can, vision="vision" in can, thinks="thinking" in can)


def _mlx_models(listed: tuple[ServedModel, ...]) -> tuple[ServedModel, ...]:
    """Put the model that mlx was started with first, since asking for another would unload it.

    The list holds the whole hub cache, and marks that model only if it is a folder.
    """
    likely = [each for each in listed if each.name.startswith("/")] or listed
    source = likely[0].name if len(likely) == 1 else ""
    return ServedModel(MLX_DEFAULT, loaded=True, source=source), *listed


def _studio_models(listing: Json) -> tuple[ServedModel, ...]:
    models = []
    for entry in _objects(listing.get("models")):
        vision = bool(_object(entry.get("capabilities")).get("vision"))
        if entry.get("type") != "embedding" and "key" in entry:
            models += [
                ServedModel(
                    str(each.get("id")),
                    token_count(_object(each.get("config")).get("context_length")) or None,
                    loaded=True,
                    vision=vision,
                    slots=token_count(_object(each.get("config")).get("parallel")),
                    source=str(entry["key"]),
                )
                for each in _objects(entry.get("loaded_instances"))
            ] or [ServedModel(str(entry["key"]), vision=vision)]
    return tuple(models)


async def _get(
    to: Endpoint,
    url: str,
    body: Json | None = None,
    *,
    required: bool = False,
    seconds: float = TIMEOUT_SECONDS,
) -> Json:
    """Return a route's JSON, or {} if it is missing. Failures are raised only if `required`."""
    data = None if body is None else json.dumps(body).encode()
    try:
        async with asyncio.timeout(seconds), http.send(to, url, data) as response:
            if response.status in (404, 405, 501):
                return {}
            if response.status != 200:
                raise await error_from_response(response)
            return _object(json.loads(await response.body()))
    except (ValueError, RecursionError):
        pass
    except TimeoutError:
        if required:
            problem = f"{to.url} took the connection and said nothing for {seconds:g} s."
            raise ModelError(f"{problem} Check the server, or correct --base-url.") from None
    except ModelError:
        if required:
            raise
    return {}


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
