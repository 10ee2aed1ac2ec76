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
    calc, model = project / "calc.py", "HuggingFaceTB/SmolLM3-3B:Q4_0"
    (project / "hint.txt").write_text("The word is tangerine.\n")

    async def gives(session, prompt, tool, words):
        """Whether a call that the model wrote itself gave these words."""
        start = len(session.state.events)
        await session.submit(prompt)
        since = session.state.events[start:]
        replies = (e for e in since if isinstance(e, events.AssistantMessage) and not e.relayed)
        own = {call.id for reply in replies for call in reply.calls}
        ran = (e for e in since if isinstance(e, events.ToolResult) and e.call_id in own)
        return any(e.name == tool and words in e.content and not e.is_error for e in ran)

    async def edits(session, prompt):
        calc.write_text("def add(a, b):\n    return a - b\n")
        return (
            await gives(session, "Use the Read tool on hint.txt.", "Read", "tangerine")
            and await gives(session, prompt, "Edit", "calc.py")
            and runpy.run_path(str(calc))["add"](2, 3) == 5
        )

    async def runs(session, prompt):
        (project / "main.py").write_text("from calc import add\n\nprint(add(20, 22))\n")
        return await gives(session, prompt, "Bash", "42")

    async def with_any(step, *prompts):
        """The date and the folder sway its answers, and it repeats a mistake within a session."""
        for prompt in prompts:
            async with opened(base_url=None, model=model, max_turns=3) as session:
                if await step(session, prompt):
                    return session.state.profile.driver
        return None

    fixes = "Make add return the sum.", "Change add in calc.py to a + b.", "add should add."
    assert await with_any(edits, *fixes) == "native"
    commands = "Run python3 main.py", "Run main.py with python3.", "Execute `python3 main.py`"
    assert await with_any(runs, *commands) == "native"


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
