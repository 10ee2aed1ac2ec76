"""A reply that is held to a form, on each server; and calls for a template that drops them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kthulu import events
from kthulu.models import ollama, openai
from kthulu.models.dialects.reply_parser import ReplyParser
from kthulu.protocol.messages import Message, ToolCall, ToolDefinition
from kthulu.protocol.model import Profile, Reply, Request
from tests.support.server import call, refuse
from tests.support.small_model import as_llama_server

TOOL = ToolDefinition("Glob", "", {"type": "object", "properties": {"pattern": {"type": "string"}}})
STRAY = '{"name": "Write", "arguments": {"file_path": "a", "content": "x"}}\nCreated a. All done.'


def body(server, form, **profile):
    wire = ollama if server == "ollama" else openai
    request = Request((Message("user", "Hi"),), (TOOL,), form=form)
    return wire.payload(Profile(name="m", window=4096, server=server, **profile), request)


@pytest.mark.parametrize(
    ("server", "form", "text_calls", "added"),
    [
        ("llama.cpp", "step", False, {"response_format"}),
        ("llama.cpp", "call", False, {"tool_choice"}),
        ("llama.cpp", "step", True, {"grammar"}),
        ("vllm", "call", False, {"tool_choice"}),
        ("vllm", "call", True, {"structured_outputs"}),
        ("lmstudio", "step", True, {"response_format"}),
        ("ollama", "call", False, {"format"}),
        ("openai", "call", False, set()),
    ],
)
def test_each_server_is_asked_by_its_own_means(server, form, text_calls, added):
    held, free = (body(server, each, text_calls=text_calls) for each in (form, "free"))
    assert held.keys() - free.keys() == added
    assert ("tools" in held) != text_calls


async def test_a_call_with_an_invented_result_is_asked_for_again_under_a_schema(
    opened, server, project
):
    server.will(STRAY, STRAY.partition("\n")[0], "Made.")
    async with opened() as session:
        result = await session.submit("Go.")
    assert (result.result, (project / "a").read_text()) == ("Made.", "x")
    assert ["response_format" in each for each in server.requests] == [False, True, False]


async def test_an_answer_under_the_schema_is_shown_without_it(opened, server):
    server.will(STRAY, json.dumps({"answer": "That was\nan example."}))
    shown = []
    async with opened(on_event=shown.append) as session:
        assert (await session.submit("Go.")).result == "That was\nan example."
    assert [e.text for e in shown if isinstance(e, events.Token)][-1] == "That was\nan example."


async def test_calls_that_never_run_are_never_done(opened, server, project):
    server.otherwise = STRAY
    async with opened() as session:
        result = await session.submit("Go.")
    assert result.outcome == "failed" and "did not run" in result.result
    assert not (project / "a").exists()


async def test_a_refused_schema_is_left_out(opened, server, project):
    server.will(STRAY, refuse(400, "anyOf is not supported"), call("Glob", pattern="*"))
    async with opened() as session:
        assert (await session.submit("Go.")).outcome == "done"
    assert ["response_format" in each for each in server.requests] == [False, True, False, False]


@pytest.mark.parametrize(
    ("caps", "rendered", "text_calls"),
    [
        (False, "kthulu_trial kthulu_result", True),
        (False, "kthulu_trial kthulu_argument", True),
        (False, "kthulu_trial kthulu_argument kthulu_result", False),
        (True, "", False),
    ],
)
async def test_what_a_template_renders_decides(opened, server, caps, rendered, text_calls):
    as_llama_server(server, shows_calls=caps)
    server.routes["/apply-template"] = {"prompt": rendered}
    async with opened() as session:
        assert (await session.connect()).profile.text_calls == text_calls


@given(st.lists(st.sampled_from(["```", "````", "a: b", "</tool_call>", "", '  "\\n"', "x"])))
def test_a_call_in_the_history_reads_back_as_it_was(lines):
    text = "\n".join(lines)
    made = ToolCall("Edit", {"file_path": "a.md", "old_string": text, "new_string": "b\nc"})
    profile = Profile(name="m", window=4096, text_calls=True)
    (sent,) = openai.encode_messages(profile, [Message("assistant", "So.", calls=(made,))])
    parser = ReplyParser(lambda name: True)
    parser.text(sent["content"])
    reply = parser.finish(Reply(sent["content"]))[1]
    assert (reply.text, [each.arguments for each in reply.calls]) == ("So.", [made.arguments])
