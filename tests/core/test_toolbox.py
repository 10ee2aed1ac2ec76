import re

import pytest
from msgspec import Struct

from kthulu.core.toolbox import Toolbox
from kthulu.protocol.errors import ToolError
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.model import Profile
from kthulu.protocol.tool import Tool, define


class Arguments(Struct):
    name: str
    times: int = 1


class Greet(Tool):
    definition = define("Greet", "Say hello.", Arguments)
    arguments = Arguments
    core = True
    aliases = ("say_hello",)


class Wave(Tool):
    definition = define("Wave", "Lift a hand. Then lower it.", Arguments)
    arguments = Arguments


def box(listing="auto"):
    return Toolbox([Greet(), Wave()], listing)


@pytest.mark.parametrize(
    ("listing", "window", "full"),
    [
        ("auto", 32_768, False),
        ("auto", 65_536, True),
        ("core", 65_536, False),
        ("full", 8192, True),
    ],
)
def test_a_tool_is_either_listed_or_in_the_catalogue(listing, window, full):
    system, tools = box(listing).prefix(Profile(name="m", window=window))
    assert [tool.name for tool in tools] == ["Greet", *["Wave"] * full, "Use"]
    assert system.endswith("\nWave(name, times): Lift a hand") != full


@pytest.mark.parametrize(
    "name", ["greet", "sayHello", "functions.Greet:0", "Greet<|channel|>x", " Greet()"]
)
def test_a_misspelt_call_is_put_right(name):
    call = box().canonical(ToolCall(name, {"Name": "a", "times": "2"}))
    assert (call.name, call.arguments, call.repaired) == ("Greet", {"name": "a", "times": 2}, True)


def test_a_correct_call_only_gets_an_id_of_its_own():
    first, second = (box().canonical(ToolCall("Wave", {"name": "a"}, "0")) for _ in range(2))
    assert re.fullmatch("[A-Za-z0-9]{9}", first.id) and first.id != second.id
    assert not first.repaired


@pytest.mark.parametrize("rest", [{"arguments": {"name": "a"}}, {"args": '{"name": "a"}'}])
def test_use_stands_for_the_call_inside(rest):
    outer = box().canonical(ToolCall("Use", {"tool": "wave"} | rest))
    inner = box().unwrapped(outer)
    assert (inner.name, inner.id) == ("Wave", outer.id)
    assert box().validated(inner)[1] == Arguments("a")


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (ToolCall("no such\nthing", {}), "No such tool: no_such_thing. The tools are Greet, Wave"),
        (ToolCall("Use", {}), "Use needs a tool's name"),
        (ToolCall("Use", {"tool": "Wave"}), '^Wave: Lift a hand.*\n.*"required":\\["name"\\]'),
        (ToolCall("Use", {"tool": "Wave", "arguments": [1]}), "must be a JSON object"),
        (ToolCall("Greet", {"name": "a", "times": "x"}), "Wrong arguments.*times"),
        (ToolCall("Greet", {"name": "a"}, fault="Cut off."), "Cut off"),
    ],
)
def test_a_call_that_cannot_run_says_how_to_make_it(call, said):
    with pytest.raises(ToolError, match=said):
        box().validated(box().unwrapped(box().canonical(call)))
