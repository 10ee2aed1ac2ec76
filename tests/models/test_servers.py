"""What is peculiar to one server, with the shapes and words that it really uses."""

import json

import pytest

from kthulu import KthuluError, events
from kthulu.config.settings import ModelSettings, ServerSettings
from kthulu.models import discovery, openai
from kthulu.models.failures import failure
from kthulu.models.profiles import profile_for
from kthulu.protocol.errors import ContextOverflowError
from kthulu.protocol.messages import Image, Message, ToolCall
from kthulu.protocol.model import Profile, Request
from kthulu.runtime.http import endpoint
from tests.support.server import Answer, call, frame, refuse, say

DONE = {"message": {"content": "Done."}, "done": True, "done_reason": "stop"}


def as_ollama(server, *names, remote=()):
    server.routes["/v1/models"] = {"data": [{"id": name} for name in (*remote, *names)]}
    server.routes["/api/ps"] = {"models": []}
    tags = [{"name": name, "remote_host": "https://cloud.example"} for name in remote]
    server.routes["/api/tags"] = {"models": tags + [{"name": name} for name in names]}
    server.routes["/api/show"] = {"capabilities": ["completion", "tools"]}
    server.otherwise = Answer([DONE])


def as_lm_studio(server):
    """With one model, which the first request loads."""

    def models():
        loaded = [{"id": "m", "config": {"context_length": 8192, "parallel": 4}}]
        return {"models": [{"key": "m", "loaded_instances": loaded if server.requests else []}]}

    server.routes |= {"/v1/models": {"data": [{"id": "m"}]}, "/api/v1/models": models}


async def profile(opened, **options):
    async with opened(**options) as session:
        return (await session.connect()).profile


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("However, the model is loaded with context length of only 7866 tokens, which is", 7866),
        ("Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)", 7424),
        ("Reached context length of 4096 tokens with model (arch: gpt-oss) that does not", 4096),
        ("Input length (11680) exceeds model's maximum context length (4096).", 4096),
        ("max_tokens must be at least 1, got -7584. (parameter=max_tokens, value=-7584)", None),
    ],
)
def test_overflow_in_the_words_of_lm_studio_and_vllm(message, window):
    error = failure("http://x", {"error": {"message": message}}, 400)
    assert isinstance(error, ContextOverflowError)
    assert error.window == window


def test_too_little_memory_for_ollama_names_the_window():
    said = "model requires more system memory (40 GiB) than is available (30 GiB)"
    assert "--context-window" in str(failure("http://x", {"error": said}, 500))


@pytest.mark.parametrize(
    "answer",
    [
        Answer(
            [{"error": "XML syntax error on line 9: element <parameter> closed by </function>"}]
        ),
        refuse(500, 'error parsing tool call: raw=\'{"content": "the prompt is too long'),
        refuse(500, "The model produced output that does not match the expected peg-native format"),
        refuse(500, "tool 'Git' not found"),
        refuse(500, r"invalid character '\n' in string literal"),
        refuse(500, 'incomplete GLM tool call: required argument "content" is missing'),
        refuse(500, "mismatched arg_key and arg_value counts: 2 keys, 1 values"),
        Answer([{"error": {"message": 'unexpected tokens remaining in message header: ["to="]'}}]),
        Answer([{"error": {"message": "Unexpected token 13 while expecting start token 200006"}}]),
    ],
)
async def test_a_call_the_server_cannot_read_is_sampled_again_and_then_told(turn, server, answer):
    (result,) = await turn(answer, answer)
    assert "the server could not read it" in result
    assert server.requests[0] == server.requests[1] and len(server.requests) == 3


@pytest.mark.parametrize("limit", ["output", "window"])
async def test_a_call_that_a_limit_ended_never_runs_whatever_the_finish_reason(
    opened, server, configure, project, limit
):
    configure('[models."*"]\nmax_output_tokens = 50')
    exhausted = (100, 50) if limit == "output" else (server.window - 40, 40)
    usage = dict(zip(("prompt_tokens", "completion_tokens"), exhausted, strict=True))
    closed = call("Write", file_path="a.txt", content="half")
    server.will(Answer([*closed.parts, {"choices": [], "usage": usage}, b"data: [DONE]\n\n"]))
    seen = []
    async with opened(on_event=seen.append) as session:
        await session.submit("go")
    assert "cut off" in next(e.content for e in seen if isinstance(e, events.ToolResult))
    assert not (project / "a.txt").exists()


async def test_an_adapter_on_vllm_has_the_window_of_its_base(opened, server):
    adapter = {"id": "tuned", "max_model_len": None, "parent": "base"}
    server.routes["/v1/models"] = {"data": [{"id": "base", "max_model_len": 90_000}, adapter]}
    assert (await profile(opened, model="tuned")).window == 90_000


async def test_a_cloud_model_of_ollamas_is_used_only_by_its_whole_name(opened, server):
    as_ollama(server, "llama3.1:8b", remote=["qwen3-coder:480b-cloud"])
    assert (await profile(opened)).name == "llama3.1:8b"
    with pytest.raises(KthuluError, match="has no model"):
        await profile(opened, model="qwen3-coder")
    assert (await profile(opened, model="qwen3-coder:480b-cloud")).server == "ollama"


async def test_ollamas_cached_tokens_are_counted(opened, server):
    as_ollama(server, "m")
    counts = {"prompt_eval_count": 21, "eval_count": 3, "prompt_eval_cached_count": 16}
    server.will(Answer([DONE | counts]))
    async with opened() as session:
        usage = (await session.submit("go")).usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens) == (21, 3, 16)


@pytest.mark.parametrize(
    ("abilities", "think"), [(["tools"], None), (["tools", "thinking"], "low")]
)
async def test_ollama_is_asked_to_think_only_with_a_model_that_can(
    turn, server, configure, abilities, think
):
    configure('[models."*"]\nreasoning = "low"')
    as_ollama(server, "m")
    server.routes["/api/show"] = {"capabilities": abilities}
    await turn()
    assert server.requests[0].get("think") == think


async def test_lm_studio_loads_a_model_before_its_window_is_taken(opened, server):
    as_lm_studio(server)
    found = await discovery.probe(endpoint(server.url, None, ServerSettings()))
    assert (await discovery.describe(found, found.choose(None), load=False)).window is None
    assert not server.requests
    loaded = await profile(opened)
    assert (loaded.window, loaded.window_known, loaded.slots) == (8192, True, 4)


async def test_lm_studio_is_told_not_to_reason_in_its_own_words(turn, server, configure):
    configure('[models."*"]\nreasoning = "off"')
    as_lm_studio(server)
    await turn()
    assert server.requests[-1]["reasoning_effort"] == "none"


@pytest.mark.parametrize(
    ("kind", "holder"),
    [("lmstudio", "user"), ("openai", "user"), ("llama.cpp", "tool"), ("vllm", "tool")],
)
def test_a_results_image_goes_where_the_server_takes_one(kind, holder):
    messages = (
        Message("user", "Look."),
        Message("assistant", "", calls=(ToolCall("Read", {}, "a"), ToolCall("Read", {}, "b"))),
        Message("tool", "A picture.", call_id="a", images=(Image("image/png", "AAAA"),)),
        Message("tool", "A text.", call_id="b"),
    )
    seeing = Profile(name="m", window=9000, server=kind, vision=True)
    sent = openai.payload(seeing, Request(messages))["messages"]
    assert [each["role"] for each in sent if "AAAA" in json.dumps(each)] == [holder]
    assert [each.get("tool_call_id") for each in sent[2:4]] == ["a", "b"]


@pytest.mark.parametrize(("times", "smaller"), [(1, False), (2, True)])
async def test_a_cache_that_other_slots_filled_once_costs_no_window(opened, server, times, smaller):
    server.will(*[refuse(500, "Context size has been exceeded.")] * times)
    async with opened() as session:
        assert not (await session.submit("go")).is_error
        assert (session.state.profile.window < server.window) == smaller


def sent_to(kind, name, **settings):
    chosen = profile_for(discovery.ServedModel(name), kind, "", ModelSettings(**settings))
    return openai.payload(chosen, Request((Message("user", "Hi"),)))


@pytest.mark.parametrize(
    ("name", "level", "effort"),
    [
        ("mistralai/Devstral-Small-2-24B-Instruct-2512", "off", None),
        ("mistralai/Devstral-Small-2-24B-Instruct-2512", "high", None),
        ("mistralai/Mistral-Medium-3.5-128B", "off", "none"),
        ("mistralai/Mistral-Medium-3.5-128B", "medium", "high"),
    ],
)
def test_vllm_gets_no_template_arguments_for_mistrals_models(name, level, effort):
    sent = sent_to("vllm", name, reasoning=level)
    assert "chat_template_kwargs" not in sent and sent.get("reasoning_effort") == effort


@pytest.mark.parametrize(
    ("name", "level", "effort"), [("gpt-oss-20b", "off", "low"), ("Qwen3.8-27B", "high", None)]
)
def test_a_level_that_a_model_lacks_becomes_its_nearest(name, level, effort):
    switches = sent_to("llama.cpp", name, reasoning=level)["chat_template_kwargs"]
    assert switches["enable_thinking"] and switches.get("reasoning_effort") == effort


@pytest.mark.parametrize(
    ("kind", "name", "settings", "penalty"),
    [
        ("lmstudio", "zai-org/glm-4.7-flash", {}, 1),
        ("ollama", "qwen3-coder-next:latest", {}, 1),
        ("ollama", "qwen3-coder:30b", {}, 1.05),
        ("ollama", "devstral:24b", {"repeat_penalty": 1.2}, 1.2),
        ("ollama", "unheard-of", {}, None),
        ("ollama", "smollm2:1.7b", {}, None),
        ("vllm", "glm-4.7", {}, None),
    ],
)
def test_a_servers_own_repeat_penalty_is_turned_off(kind, name, settings, penalty):
    assert sent_to(kind, name, **settings).get("repeat_penalty") == penalty


@pytest.mark.parametrize(
    "routes",
    [
        {"/v1/models": {"data": [{"id": "m", "max_model_len": 9000, "root": "o/gpt-oss-20b"}]}},
        {
            "/v1/models": {"data": [{"id": "m", "owned_by": "llamacpp"}]},
            "/props": {"model_path": "C:\\glm\\gpt-oss-20b.gguf"},
        },
        {
            "/v1/models": {"data": [{"id": "m"}]},
            "/api/ps": {"models": []},
            "/api/tags": {"models": []},
            "/api/show": {"details": {"parent_model": "gpt-oss:20b"}},
        },
        {
            "/v1/models": {"data": [{"id": "m"}]},
            "/api/v1/models": {"models": [{"key": "gpt-oss", "loaded_instances": [{"id": "m"}]}]},
        },
    ],
)
async def test_the_family_is_known_behind_an_alias(opened, server, routes):
    server.routes |= routes
    found = await profile(opened)
    assert (found.name, found.sampling["temperature"], found.one_call_per_message) == ("m", 1, True)


@pytest.mark.parametrize("able", [True, False])
async def test_llama_server_is_asked_for_parallel_calls_only_if_its_template_can(
    turn, server, able
):
    caps = {"supports_tools": True, "supports_parallel_tool_calls": able}
    server.routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "llamacpp"}]}
    server.routes["/props"] = {"chat_template": "tools", "chat_template_caps": caps}
    await turn()
    assert server.requests[0]["parallel_tool_calls"] is able


async def test_lm_studios_call_without_a_function_is_none(opened, server):
    as_lm_studio(server)
    server.otherwise = Answer([frame("stop", content="Hi.", tool_calls=[{"id": "", "type": "x"}])])
    async with opened() as session:
        assert (await session.submit("go")).result == "Hi."


@pytest.mark.parametrize(("prompt", "driver"), [("[kthulu_trial] Hi", "native"), ("Hi", "guided")])
async def test_a_template_that_llama_server_misjudges_is_tried(opened, server, prompt, driver):
    caps = dict.fromkeys(("supports_tools", "supports_parallel_tool_calls"), False)
    server.routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "llamacpp"}]}
    server.routes["/props"] = {"chat_template": "{% if tools %}", "chat_template_caps": caps}
    server.routes["/apply-template"] = {"prompt": prompt}
    found = await profile(opened)
    assert (found.driver, found.one_call_per_message) == (driver, False)


@pytest.fixture
def nearby(opened, server):
    """Opens a session that has to find the server by itself."""

    def open_with(model):
        return opened(base_url=None, model=model, settings={"server": {"discover": [server.url]}})

    return open_with


class Mlx:
    """It lists the hub's cache, holds one model, and ends a reply at 512 tokens unless told."""

    def __init__(self, server, *listed):
        self.loaded = "default_model"
        entries = [{"id": name, "object": "model", "created": 1} for name in listed]
        server.routes |= {"/v1/models": {"data": entries}, "/health": {"status": "ok"}}
        server.otherwise = self.answer

    def answer(self, body):
        self.loaded = body["model"]
        limit = body.get("max_tokens", 512)
        return say("word " * min(limit, 600), "length" if limit < 600 else "stop", size=500)


async def test_mlx_keeps_its_model_loaded_and_gives_whole_replies(opened, server):
    mlx = Mlx(server, "mlx-community/Qwen3-Coder-30B-4bit", "mlx-community/gemma-3-4b")
    async with opened() as session:
        assert len((await session.submit("go")).result.split()) == 600
    assert mlx.loaded == "default_model" and len(server.requests) == 1


@pytest.mark.parametrize(
    ("listed", "temperature"),
    [(["o/gemma-3", "/models/Devstral"], 0.15), (["o/gemma-3"], 1), (["o/gemma-3", "o/glm"], None)],
)
async def test_the_family_of_mlxs_model_is_known_if_the_list_tells(
    opened, server, listed, temperature
):
    Mlx(server, *listed)
    assert (await profile(opened)).sampling.get("temperature") == temperature


@pytest.mark.parametrize(("setting", "sent"), [("", None), ("max_output_tokens = 16384", 16384)])
async def test_with_an_unknown_window_only_the_users_own_limit_is_sent(
    turn, server, configure, setting, sent
):
    configure(f'[models."*"]\n{setting}')
    server.routes["/v1/models"] = {"data": [{"id": "m"}]}
    await turn()
    assert server.requests[0].get("max_tokens") == sent


async def test_a_hub_id_that_a_running_server_lists_is_not_downloaded(nearby, server):
    mlx = Mlx(server, "owner/name-4bit", "owner/other")
    async with nearby("Owner/Other") as session:
        assert not (await session.submit("go")).is_error
    assert mlx.loaded == "owner/other"
    async with nearby("owner/name") as session:
        assert "HF_HUB_OFFLINE" in (await session.submit("go")).result
    assert len(server.requests) == 1


async def test_a_hub_id_never_means_a_cloud_model(nearby, server):
    as_ollama(server, "local", remote=["owner/name:latest"])
    async with nearby("owner/name") as session:
        assert "HF_HUB_OFFLINE" in (await session.submit("go")).result


@pytest.mark.parametrize(
    ("default", "options", "window", "loads"),
    [
        (262_144, {}, 262_144, [262_144]),
        (32_768, {}, 32_768, [32_768]),
        (4096, {}, 32_768, [4096, 32_768]),
        (262_144, {"context_window": 20_000}, 20_000, [20_000]),
    ],
)
async def test_ollama_keeps_a_larger_window_of_its_own_choice(
    opened, server, default, options, window, loads
):
    seen = []

    def load(size, answer):
        seen.extend([size] * (seen[-1:] != [size]))
        return answer

    def running():
        return {"models": [{"name": "qwen3.6", "context_length": size} for size in seen[-1:]]}

    as_ollama(server, "qwen3.6")
    facts = {"general.architecture": "qwen35", "qwen35.context_length": 262_144}
    server.routes["/api/show"] |= {"model_info": facts, "parameters": "presence_penalty 1.5"}
    server.routes |= {"/api/generate": lambda: load(default, {}), "/api/ps": running}
    server.otherwise = lambda body: load(body["options"]["num_ctx"], Answer([DONE]))
    async with opened(**options) as session:
        await session.submit("go")
        assert (session.state.profile.window, seen) == (window, loads)
    assert server.requests[0]["options"]["presence_penalty"] == 0


def test_the_users_presence_penalty_stands():
    assert sent_to("ollama", "qwen3.6", presence_penalty=0.5)["presence_penalty"] == 0.5


async def test_a_side_request_on_sglang_has_the_conversations_prefix_and_makes_no_call(
    opened, server
):
    def prefix(body):
        return body["messages"][0], body["tools"] if body.get("tool_choice") != "none" else None

    entry = {"id": "m", "owned_by": "sglang", "max_model_len": server.window}
    server.routes["/v1/models"] = {"data": [entry]}
    server.will("Done.", call("Read", file_path="a"))
    async with opened() as session:
        await session.submit("go")
        assert not (await session.aside(session.state.request())).calls
    assert prefix(server.requests[0]) == prefix(server.requests[1])
