"""Anthropic's Messages and OpenAI's Responses through the gateway, with the official clients."""

import json

import anthropic
import openai
import pytest

from kthulu.boss import local
from kthulu.runtime.tokens import api_token
from tests.support import boss, toy_gguf
from tests.support.boss import HELLO
from tests.support.server import MODEL, Answer, call, calls, frame, refuse, say

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
THINKING = Answer(
    [frame(reasoning_content="Hm."), *calls(("read", {"path": "é"}), text="So.").parts]
)
CUT_OFF = Answer([*call("read", path="half").parts[:-1], frame("length")])
BROKEN = Answer(say("Half an answer").parts[:-1])
PICTURE = "data:image/png;base64,AAAA"


@pytest.fixture(autouse=True)
def upstream(configure, server):
    configure(f'[[boss.upstreams]]\nmodel = "{MODEL}"\nurl = "{server.url}"')


def roles(request):
    return [each["role"] for each in request["messages"]]


async def test_anthropics_client(server):
    url = (await local.started()).url.removesuffix("/v1")
    tools = [{"name": "read", "input_schema": SCHEMA}, {"type": "web_search_1", "name": "search"}]
    stamp = {"type": "text", "text": "x-anthropic-billing-header: cch=a5145;"}
    asked = {"model": MODEL, "max_tokens": 99, "tools": tools, "messages": HELLO}
    asked["system"] = [stamp, {"type": "text", "text": "Be brief."}]
    async with anthropic.AsyncAnthropic(base_url=url, api_key=api_token(), max_retries=0) as client:
        server.will(THINKING, "It is blue.", CUT_OFF, BROKEN)
        async with client.messages.stream(**asked) as stream:
            first = await stream.get_final_message()
        thought, text, used = first.content
        assert (thought.thinking, text.text, used.input) == ("Hm.", "So.", {"path": "é"})
        assert first.stop_reason == "tool_use" and first.usage.input_tokens > 0
        source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
        shown = [{"type": "image", "source": source}]
        result = {"type": "tool_result", "tool_use_id": used.id, "content": shown}
        later = [
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": [result, {"type": "text", "text": "Go on."}]},
        ]
        second = await client.messages.create(**asked | {"messages": HELLO + later})
        assert (second.content[0].text, second.stop_reason) == ("It is blue.", "end_turn")
        sent = server.requests[-1]
        assert roles(sent) == ["system", "user", "assistant", "tool", "user"]
        system, _, reply, answer, _ = sent["messages"]
        assert (system["content"], reply["reasoning_content"]) == ("Be brief.", "Hm.")
        assert reply["tool_calls"][0]["id"] == answer["tool_call_id"]
        assert answer["content"][0]["image_url"]["url"] == PICTURE
        assert [each["function"]["name"] for each in sent["tools"]] == ["read"]

        cut = await client.messages.create(**asked)
        assert (cut.content, cut.stop_reason) == ([], "max_tokens")
        with pytest.raises(anthropic.APIStatusError, match="before it was finished"):
            async with client.messages.stream(**asked) as stream:
                await stream.get_final_message()
        server.will(refuse(400, "This model's maximum context length is 8192 tokens."))
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as refused:
            await client.messages.create(**asked)
        assert refused.value.body["type"] == "error"
        linked = {"type": "image", "source": {"type": "url", "url": f"{server.url}/a.png"}}
        for content, said in (
            ([linked], "fetches nothing"),
            ([{"type": "x"}], "'x' block"),
            (5, "content"),
        ):
            with pytest.raises(anthropic.BadRequestError, match=said):
                await client.messages.create(
                    **asked | {"messages": [{"role": "user", "content": content}]}
                )
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            await client.with_options(api_key="wrong").messages.create(**asked)


async def test_openais_client(server):
    function = {"type": "function", "name": "read", "parameters": SCHEMA}
    spaced = {"type": "namespace", "name": "files", "description": "", "tools": [function]}
    tools = [function, spaced, {"type": "custom", "name": "patch"}, {"type": "web_search"}]
    told = [{"role": "developer", "content": "Be exact."}, *HELLO]
    asked = {"model": MODEL, "instructions": "Be brief.", "input": told, "tools": tools}
    url = (await local.started()).url
    async with openai.AsyncOpenAI(base_url=url, api_key=api_token(), max_retries=0) as client:
        server.will(THINKING, calls(("files__read", {}), ("patch", {"input": "+a"})), "Blue.")
        async with client.responses.stream(**asked) as stream:
            first = await stream.get_final_response()
        thought, _, used = first.output
        assert (thought.content[0].text, first.output_text) == ("Hm.", "So.")
        assert json.loads(used.arguments) == {"path": "é"} and first.usage.input_tokens > 0
        inner, custom = (await client.responses.create(**asked)).output
        assert (inner.namespace, inner.name, custom.input) == ("files", "read", "+a")
        made = [each.model_dump(exclude_none=True) for each in (*first.output, inner, custom)]
        results = [
            {"type": f"{each['type']}_output", "call_id": each["call_id"], "output": "ok"}
            for each in made[2:]
        ]
        later = [*told, *made, *results, {"role": "developer", "content": "Hurry."}]
        assert (await client.responses.create(**asked | {"input": later})).output_text == "Blue."
        sent = server.requests[-1]
        assert roles(sent) == ["system", "user", "assistant", *["tool"] * 3, "user"]
        assert sent["messages"][0]["content"] == "Be brief.\n\nBe exact."
        names = [each["function"]["name"] for each in sent["messages"][2]["tool_calls"]]
        assert names == [each["function"]["name"] for each in sent["tools"]]

        server.will(CUT_OFF, BROKEN)
        cut = await client.responses.create(**asked)
        assert (cut.output, cut.status) == ([], "incomplete")
        events = [each async for each in await client.responses.create(**asked, stream=True)]
        assert "before it was finished" in events[-1].response.error.message
        linked = [{"type": "input_image", "image_url": f"{server.url}/a.png"}]
        for wrong, said in (
            ({"input": [{"role": "user", "content": linked}]}, "fetches nothing"),
            ({"previous_response_id": "resp_1"}, "stores no responses"),
            ({"input": []} | {"instructions": None}, "at least one"),
        ):
            with pytest.raises(openai.BadRequestError, match=said):
                await client.responses.create(**asked | wrong)
    assert (await boss.status())["models"][0]["name"] == MODEL


async def test_both_share_one_engine_and_its_cache(configure, tmp_path):
    configure(f'[boss.models.toy]\nmodel = "{toy_gguf.model(tmp_path / "toy.gguf")}"')
    url, options = (await local.started()).url, {"api_key": api_token(), "max_retries": 0}
    asked = {"model": "toy", "messages": [{"role": "user", "content": "word " * 50}]}
    async with anthropic.AsyncAnthropic(base_url=url.removesuffix("/v1"), **options) as client:
        counted = (await client.messages.count_tokens(**asked)).input_tokens
        assert (await client.messages.create(**asked, max_tokens=1)).usage.input_tokens == counted
    async with openai.AsyncOpenAI(base_url=url, **options) as client:
        reply = await client.responses.create(model="toy", input="word " * 50, max_output_tokens=1)
    assert reply.usage.input_tokens_details.cached_tokens == counted - 1
    assert len((await boss.status())["leases"]) == 1
