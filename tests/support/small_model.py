"""The scripted server as a llama-server whose template drops calls, as SmolLM3's does."""

import json


def as_llama_server(server, *, shows_calls=False, template="{{ tools }} <think></think>"):
    caps = {"supports_tools": True, "supports_tool_calls": shows_calls}
    server.routes["/v1/models"] = {"data": [{"id": "smollm3-3b", "owned_by": "llamacpp"}]}
    server.routes["/props"] = {
        "chat_template": template,
        "chat_template_caps": caps,
        "default_generation_settings": {"n_ctx": server.window},
    }
    server.routes["/apply-template"] = {"prompt": "kthulu_trial kthulu_result"}


def action(name, *targets, **others):
    """Returns a small model's answer to which action a prompt asks for."""
    return {"action": name, "target": list(targets), **others}


def removing(noun):
    """Returns its answer to what a prompt wants removed."""
    return json.dumps({"words": noun, "noun": noun})


def define(path, code):
    return f"<tool_call>Define\nfile_path: {path}\ncode:\n```python\n{code}\n```\n</tool_call>"


def solving(*bodies, name="", tests=()):
    """Answers the solver: each request for the function gets the next body, the last for ever."""
    bodies, tests = list(bodies), list(tests)

    def answer(request):
        begun = request["messages"][-1]["content"]
        if "test_reported_bug" in begun and tests:
            return "\n" + tests.pop(0)
        if "Here is the fixed function" in begun and f"def {name}" in begun:
            return "\n" + (bodies.pop(0) if bodies[1:] else bodies[0])
        return "?"

    return answer
