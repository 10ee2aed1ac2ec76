import json
import socket
import threading

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kthulu import events
from kthulu.config.settings import ServerSettings
from kthulu.models.call_assembler import CallAssembler
from kthulu.models.failures import failure
from kthulu.models.frames import Framer
from kthulu.protocol.errors import ContextOverflowError, UsageError
from kthulu.runtime.http import endpoint
from tests.support.server import Answer, call, frame, refuse

STREAM = (
    b'\xef\xbb\xbf: ping\r\n\r\nevent: message\ndata:{"a": "\xc3\xa9\xe2\x80\xa8"}\r\n\r\n'
    b'data: {"b":\ndata: {"c": 1}\ndata: }\n\n{"bare": 1}\nerror: {"message": "no"}\n{"last": 1}'
)


@given(st.lists(st.integers(1, len(STREAM) - 1), unique=True).map(sorted))
def test_any_split_of_the_bytes_gives_the_same_frames(cuts):
    framer = Framer()
    chunks = [STREAM[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert [each for chunk in [*chunks, b""] for each in framer.feed(chunk)] == [
        {"a": "é\u2028"},
        {"b": {"c": 1}},
        {"bare": 1},
        {"error": {"message": "no"}},
        {"last": 1},
    ]


TWO = [("Read", {"file_path": "a}{"}), ("Read", {"file_path": "b"}), ("Glob", {"pattern": "{x}"})]


@given(
    size=st.integers(1, 40),
    index=st.sampled_from(["counted", "zero", "missing"]),
    id=st.sampled_from(["first", "repeated", "fresh", "missing"]),
    names_repeat=st.booleans(),
    twice=st.booleans(),
)
@example(size=1, index="zero", id="first", names_repeat=False, twice=True)
def test_fragments_make_the_same_calls_however_they_are_labelled(
    size, index, id, names_repeat, twice
):
    fragments = CallAssembler()
    for n, (name, arguments) in enumerate(TWO):
        text = json.dumps(json.dumps(arguments) if twice else arguments)
        for at in range(0, len(text), size):
            ids = {"first": None if at else f"c{n}", "repeated": f"c{n}", "fresh": f"c{n}.{at}"}
            function = {"name": name * (names_repeat or not at), "arguments": text[at : at + size]}
            fragment = {"index": {"counted": n, "zero": 0}.get(index), "id": ids.get(id)}
            fragments.add(fragment | {"function": function})
    assert [(each.name, each.arguments) for each in fragments.calls()] == TWO


@pytest.mark.parametrize(
    ("detail", "window"),
    [
        ({"error": {"type": "exceed_context_size_error", "message": "x", "n_ctx": 4096}}, 4096),
        ({"message": "This model's maximum context length is 8192 tokens. You asked 9000"}, 8192),
        ({"error": "The number of tokens is greater than the context length"}, None),
        ({"error": "the input length exceeds the context length"}, None),
    ],
)
def test_each_servers_overflow_is_known(detail, window):
    error = failure("http://x", detail, 400)
    assert isinstance(error, ContextOverflowError)
    assert error.window == window


@pytest.mark.parametrize(
    "written",
    ["box:80", "http://box:80/", "http://me:pw@box:80/v1/chat/completions", " box:80/v1 "],
)
def test_addresses_are_read_as_people_type_them(written):
    assert endpoint(written, None, ServerSettings()).url == "http://box:80/v1"


@pytest.mark.parametrize(
    "written", ["ftp://box", "http://", "box:port", "http://a b", "http://[::"]
)
def test_what_is_no_address_is_refused(written):
    with pytest.raises(UsageError, match="HOST:PORT"):
        endpoint(written, None, ServerSettings())


async def test_a_broken_reply_is_asked_for_again_and_runs_once(opened, server, project):
    step = call("Write", file_path="a.txt", content="a")
    server.will(refuse(503, "Loading model"), Answer(step.parts[:-1]), step)
    seen = []
    async with opened(on_event=seen.append) as session:
        assert not (await session.submit("go")).is_error
    assert [e.type for e in seen if e.type in ("retry", "tool_result")] == [
        *("retry", "retry", "tool_result")
    ]


@pytest.mark.parametrize(
    "line",
    [
        b'data: {"error": {"message": "no VRAM"}}',
        b'error: {"message": "no VRAM"}',
        b"error: no VRAM",
    ],
)
async def test_an_error_inside_a_stream_is_reported(opened, server, configure, line):
    configure("server.retries = 1")
    server.otherwise = Answer([frame(content="Hi"), line + b"\n\n"])
    async with opened() as session:
        result = await session.submit("go")
    assert result.is_error and "no VRAM" in result.result
    assert len(server.requests) == 2


async def test_a_model_that_failed_to_load_is_not_waited_for(opened, server, configure):
    configure("server.retries = 0")
    server.otherwise = refuse(500, "error loading model: unknown architecture")
    async with opened() as session:
        assert "unknown architecture" in (await session.submit("go")).result
    assert len(server.requests) == 1


async def test_a_refused_key_is_not_retried_or_logged(opened, server, monkeypatch, home):
    monkeypatch.setenv("KTHULU_API_KEY", "sesame")
    server.otherwise = refuse(401, "bad key")
    async with opened() as session:
        assert "KTHULU_API_KEY" in (await session.submit("go")).result
    assert len(server.requests) == 1
    assert server.headers[-1]["Authorization"] == "Bearer sesame"
    assert "sesame" not in next(home.glob("sessions/*.jsonl")).read_text()


async def test_a_stall_names_its_setting(opened, server, configure):
    configure("server.stall_seconds = 0.2")
    release = threading.Event()
    server.will(Answer([frame(content="Hi"), release.wait]))
    async with opened() as session:
        assert (
            "0.2 s. Check the server, or raise stall_seconds" in (await session.submit("go")).result
        )
    release.set()


async def test_a_server_that_is_down_is_named(opened):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        async with opened(base_url=address) as session:
            assert f"Cannot reach http://{address}" in (await session.submit("go")).result


@pytest.mark.parametrize("odd", [{"choices": "x"}, {"choices": [{"delta": {"content": 5}}]}])
async def test_frames_of_another_shape_are_an_error_not_a_crash(opened, server, odd):
    server.will(Answer([odd]))
    async with opened() as session:
        assert "chat API" in (await session.submit("go")).result


@pytest.mark.parametrize("count", [-1, 10**30, "many"])
async def test_a_count_that_cannot_be_is_left_out(opened, server, count):
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": count}}
    server.will(Answer([frame("stop", content="Yes."), usage, b"data: [DONE]\n\n"]))
    async with opened() as session:
        exhausted = (await session.submit("go")).usage
    assert (exhausted.prompt_tokens, exhausted.completion_tokens) == (9, 0)


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
async def test_reasoning_streams_under_any_name(opened, server, key):
    server.will(Answer([frame(**{key: "Hm."}), frame("stop", content="Yes.")]))
    seen = []
    async with opened(on_event=seen.append) as session:
        assert (await session.submit("go")).result == "Yes."
    assert [e.text for e in seen if isinstance(e, events.Thinking)] == ["Hm."]


async def test_settings_beat_the_makers_sampling(opened, server, configure):
    configure('[models."qwen3"]\ntop_k = 5\nreasoning = "off"\nmax_output_tokens = 99')
    async with opened() as session:
        await session.submit("go")
    sent = server.requests[0]
    assert (sent["temperature"], sent["top_p"], sent["top_k"], sent["max_tokens"]) == (
        1,
        0.95,
        5,
        99,
    )
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}
