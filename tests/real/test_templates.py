"""Requests against the makers' own chat templates."""

import json
import re
import threading
from itertools import pairwise

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kthulu import events
from kthulu.config.settings import ModelSettings
from kthulu.models.discovery import ServedModel
from kthulu.models.openai import payload
from kthulu.models.profiles import profile_for
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Request
from tests.support.machine import CACHE, need
from tests.support.server import Answer, call, calls, frame, say

pytestmark = pytest.mark.real
TEMPLATES = {
    "qwen3_coder_next": "qwen3-coder-next",
    "mistral_large_4": "mistral",
    "mistral_medium_3_5": "mistral",
    "gptoss": "gpt-oss-20b",
    "gemma4": "gemma-4",
    "llama3_1": "llama-3.1-8b",
    "qwen3_5_think": "qwen3.5",
    "qwen3_6": "qwen3.6-35b-a3b",
    "glm4_7": "glm-4.7-flash",
}


def render(template, body, prompt=True):
    def refuse(message):
        raise AssertionError(message)

    path = CACHE / f"trl/trl/chat_templates/{template}.jinja"
    need(path.exists(), "the chat templates")
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.globals |= {"raise_exception": refuse, "strftime_now": lambda _: "today"}
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **options)
    messages = json.loads(json.dumps(body["messages"]))
    for each in (made for message in messages for made in message.get("tool_calls", ())):
        each["function"]["arguments"] = json.loads(each["function"]["arguments"])  # as servers do
    for each in messages:
        if "reasoning_content" in each and template == "gptoss":
            each["thinking"] = each["reasoning_content"]
    source = re.sub(r"\{%-? *(?:end)?generation *-?%\}", "", path.read_text())  # marks for training
    return jinja.from_string(source).render(
        messages=messages,
        tools=body.get("tools"),
        add_generation_prompt=prompt,
        bos_token="<s>",
        eos_token="</s>",
        **body.get("chat_template_kwargs", {}),
    )


async def rough_session(opened, server, name):
    """Parallel, broken and cut-off calls, a nudge, steering, an interrupt and a mode change."""
    server.routes["/v1/models"] = {"data": [{"id": name, "owned_by": "llamacpp"}]}
    both = calls(("Glob", {"pattern": "first*"}), ("Glob", {"pattern": "second*"}), text="Both.")
    release = threading.Event()
    server.will(
        Answer([frame(reasoning_content="Hm."), *both.parts]),
        say('<tool_call>{"name": "Write", "arguments": {"content": "ha', finish="length"),
        "",
        call("Read", file_path="steer"),
        call("no such tool", x=None),
        Answer([frame(content="Stop"), release.wait]),
    )
    async with opened() as session:

        def interfere(event):
            if isinstance(event, events.ToolStarted) and event.summary == "steer":
                session.steer("Use tabs")
            elif isinstance(event, events.Token) and event.text == "Stop":
                session.cancel()

        session.subscribe(interfere)
        await session.submit("one")
        release.set()
    async with opened(continue_latest=True, mode="plan") as session:
        await session.submit("two")
    assert len(server.requests) == 7
    return server.requests


@pytest.mark.parametrize("template", TEMPLATES)
async def test_every_request_renders_and_keeps_every_call(opened, server, template):
    bodies = await rough_session(opened, server, TEMPLATES[template])
    last = [render(template, body) for body in bodies][-1]
    assert all(words in last for words in ("first*", "second*", "Use tabs", "two"))


async def test_the_target_models_rendered_prompt_only_grows(opened, server):
    bodies = await rough_session(opened, server, "qwen3-coder-next")
    for before, after in pairwise(render("qwen3_coder_next", body) for body in bodies):
        assert after.startswith(before)


@pytest.mark.parametrize("template", ["qwen3_6", "glm4_7"])
async def test_a_new_prompt_leaves_earlier_reasoning_in_place(opened, server, template):
    bodies = await rough_session(opened, server, TEMPLATES[template])
    before, last = (render(template, bodies[n], prompt=False) for n in (1, -1))
    assert "Hm." in before and last.startswith(before)


@pytest.mark.parametrize("level", ["off", "on", "low", "medium", "high"])
@pytest.mark.parametrize(("template", "name"), [("qwen3_8", "qwen3.8"), ("gptoss", "gpt-oss")])
def test_every_level_of_reasoning_renders(template, name, level):
    profile = profile_for(ServedModel(name), "llama.cpp", "", ModelSettings(reasoning=level))
    assert "Hello" in render(template, payload(profile, Request((Message("user", "Hello"),))))


@pytest.mark.parametrize("template", ["gemma3", "mistral_v2"])
async def test_a_template_without_tools_is_guided(opened, server, configure, project, template):
    configure('[models."*"]\ndriver = "guided"')
    (project / "a.txt").write_text("a\n")
    server.will("b")
    async with opened() as session:
        await session.submit("Change a.txt")
        await session.submit("What is in a.txt?")
    assert "What is in a.txt?" in [render(template, body) for body in server.requests][-1]
