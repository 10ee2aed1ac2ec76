"""Real models on the native driver."""

import runpy
import subprocess

import pytest

from kthulu import events
from kthulu.config.settings import ServerSettings
from kthulu.models.client import Client
from kthulu.models.dialects.model import Dialects
from kthulu.protocol.messages import Message, ToolDefinition
from kthulu.protocol.model import Profile, Request
from kthulu.runtime.http import endpoint
from tests.support.machine import CACHE, need
from tests.support.serving import llama_server, serving

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]
MODELS = CACHE / "home/models"


VALUES = ['say "ß"\n\tand \\', "```"]
ANSWERS = [[("Pick", {"value": each})] for each in VALUES]


async def held(url, profile, form):
    """The calls in a reply to a greeting, from a model that knows nothing of tools."""
    schema = {"properties": {"value": {"type": "string", "enum": VALUES}}, "required": ["value"]}
    pick = ToolDefinition("Pick", "", {"type": "object", **schema})
    request = Request((Message("user", "Hi"),), (pick,), form=form, temperature=0, max_tokens=400)
    model = Dialects(Client(endpoint(url, None, ServerSettings()), profile), "Pick".__eq__)
    reply = [chunk async for chunk in model.stream(request)][-1]
    return [(call.name, call.arguments) for call in reply.calls]


async def test_smollm3_reads_edits_and_runs(opened, home, project, configure):
    need(next(MODELS.glob("huggingfacetb--smollm3-3b-*/model.json"), None), "SmolLM3-3B")
    configure('[models."*"]\ntemperature = 0\nmax_output_tokens = 300')
    (home / "models").symlink_to(MODELS)
    (project / "calc.py").write_text("def add(a, b):\n    return a - b\n\n\nprint(add(20, 22))\n")
    (project / "hint.txt").write_text("The word is tangerine.\n")
    async with opened(base_url=None, model="HuggingFaceTB/SmolLM3-3B:Q4_0", max_turns=4) as session:

        async def gives(prompt, tool, words):
            """Its prompt holds the date and the folder, so it may stray and be asked again."""
            for _ in range(3):
                start = len(session.state.events)
                await session.submit(prompt)
                ran = (e for e in session.state.events[start:] if isinstance(e, events.ToolResult))
                if any(e.name == tool and words in e.content and not e.is_error for e in ran):
                    return
            pytest.fail(f"No call to {tool} for {prompt!r}: {session.state.events[start:]}")

        await gives("Use the Read tool on hint.txt.", "Read", "tangerine")
        await gives("add(2, 3) should give 5. Fix it.", "Edit", "calc.py")
        await gives("Run python3 calc.py", "Bash", "42")
        assert session.state.profile.driver == "native"
    assert runpy.run_path(str(project / "calc.py"))["add"](2, 3) == 5


async def test_llama_server_holds_even_a_tiny_model_to_a_call(llama_cpp, small_gguf):
    with serving(llama_server(llama_cpp, small_gguf), "/health") as (url, *_):
        profile = Profile(name="m", window=4096, server="llama.cpp", text_calls=True)
        assert await held(url, profile, "call") in ANSWERS


async def test_ollama_holds_even_a_tiny_model_to_a_call(ollama, small_gguf, tmp_path):
    (tmp_path / "Modelfile").write_text(f"FROM {small_gguf}\n")
    private = {"HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1"}
    with serving([ollama, "serve"], "/api/version", **private) as (url, environment, _):
        create = [ollama, "create", "m"]
        subprocess.run(create, cwd=tmp_path, env=environment, check=True, capture_output=True)
        profile = Profile(name="m", window=2048, server="ollama", text_calls=True)
        assert await held(url, profile, "call") in ANSWERS
