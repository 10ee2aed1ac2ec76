import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kthulu.models.dialects.formats import CLOSERS, READERS, THOUGHTS, WRAPPERS
from kthulu.models.dialects.lenient import sole_value
from kthulu.models.dialects.reply_parser import ReplyParser
from kthulu.protocol.events import Token
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.model import Reply

ARGUMENTS = {"file_path": "a.py", "content": "if a < b:\n    print({'x': 1})\n"}
JSON = json.dumps(ARGUMENTS)
CALL = json.dumps({"name": "Write", "arguments": ARGUMENTS})


def qwen(arguments=ARGUMENTS):
    values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<function=Write>\n{values}</function>\n</tool_call>"


def each(pattern, glue=""):
    return glue.join(pattern.format(*pair) for pair in ARGUMENTS.items())


def dsml(block, gap):
    values = each('<@parameter name="{}" string="true">{}</@parameter>\n')
    text = f'<@{block}>\n<@invoke name="Write">\n{values}</@invoke>\n</@{block}>'
    return text.replace("@", f"｜DSML｜{gap}")


DIALECTS = {
    "qwen": f"<tool_call>\n{qwen()}",
    "qwen without its opening tag": qwen(),
    "qwen without a closing tag": qwen().replace("a.py\n</parameter>", "a.py"),
    "hermes": f"<tool_call>\n{CALL}\n</tool_call>",
    "hermes without its last brace": f"<tool_call>\n{CALL[:-1]}\n</tool_call>",
    "hermes around a fence": f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>",
    "bare": CALL,
    "bare, name last": json.dumps({"arguments": ARGUMENTS, "name": "Write"}, indent=2),
    "fenced": f"```json\n{CALL}\n```",
    "openai": json.dumps({"type": "function", "function": {"name": "Write", "arguments": JSON}}),
    "llama": "<|python_tag|>" + json.dumps({"name": "Write", "parameters": ARGUMENTS}),
    "llama with a tag": f"<function=Write>{JSON}</function>",
    "glm": "<tool_call>Write\n"
    + each("<arg_key>{}</arg_key><arg_value>{}</arg_value>")
    + "</tool_call>",
    "mistral list": f"[TOOL_CALLS][{CALL}]",
    "mistral": f"[TOOL_CALLS]Write[ARGS]{JSON}",
    "mistral with an id": f"[TOOL_CALLS]Write[CALL_ID]abc123XYZ[ARGS]{JSON}",
    "gpt-oss": "<|channel|>commentary to=functions.Write <|constrain|>json<|message|>"
    + f"{JSON}<|call|>",
    "gpt-oss, name first": (
        f"<|start|>assistant to=functions.Write<|channel|>commentary json<|message|>{JSON}"
    ),
    "deepseek": (
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>Write<｜tool▁sep｜>{JSON}"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    ),
    "deepseek v4": dsml("tool_calls", ""),
    "deepseek v4.1": dsml("calls", " "),
    "kimi": (
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.Write:0"
        f"<|tool_call_argument_begin|>{JSON}<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "gemma": "<|tool_call>call:Write{" + each('{}:<|"|>{}<|"|>', ",") + "}<tool_call|>",
    "minimax": (
        '<minimax:tool_call>\n<invoke name="Write">'
        + each('<parameter name="{}">{}</parameter>')
        + "</invoke>\n</minimax:tool_call>"
    ),
}
PROSE = [
    "Models write `<tool_call>` before a call.",
    "Models write <tool_call> before a call, and ``a ` <function=Write>`` too.",
    'package.json:\n```json\n{"name": "demo", "arguments": {"a": 1}}\n```',
    f"It looks like this:\n```xml\n<tool_call>\n{qwen()}\n```\nSee?",
    f"For example {CALL} would write it.",
    f"```json\n{CALL}\n```\nis what I would send.",
    f"You would call it so:\n\n```json\n{CALL}\n```",
    'The schema is {"name": "Write"}',
    "a[0] < b and {x} to=y </function> ~~ `unclosed",
]


def read(*chunks, cut_off=False, native=()):
    parser = ReplyParser(lambda name: name.removeprefix("functions.").startswith("Write"))
    events = [event for chunk in chunks for event in parser.text(chunk)]
    last, reply = parser.finish(Reply(cut_off=cut_off, calls=native))
    return "".join(event.text for event in events + last if isinstance(event, Token)), reply


@pytest.mark.parametrize("before", ["", "I will write it.\n\n"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_call_is_read_and_its_markup_never_shows(dialect, before):
    shown, reply = read(*(before + DIALECTS[dialect]))
    assert [(call.arguments, call.fault) for call in reply.calls] == [(ARGUMENTS, "")]
    assert "Write" in reply.calls[0].name
    assert shown == reply.text == before.strip()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_two_calls_are_two(dialect):
    assert len(read(f"{DIALECTS[dialect]}\n{DIALECTS[dialect]}")[1].calls) == 2


@pytest.mark.parametrize("cut_off", [True, False])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_half_a_value_never_runs(dialect, cut_off):
    text = DIALECTS[dialect]
    for end in range(text.index("if a"), text.index("1})") + 3):
        assert all(call.fault for call in read(text[:end], cut_off=cut_off)[1].calls)


def test_a_call_that_the_server_closed_after_a_cut_never_runs():
    whole, healed = ToolCall("Write", ARGUMENTS), ToolCall("Write", {"content": "if a"})
    first, last = read("", cut_off=True, native=(whole, healed))[1].calls
    assert first == whole
    assert "cut off" in last.fault


@pytest.mark.parametrize("text", PROSE)
def test_talk_about_calls_is_prose(text):
    assert read(*text) == (text, Reply(text))


def test_prose_and_ordinary_code_stream_before_the_end():
    parser = ReplyParser(lambda name: True)
    text = "Use this:\n```python\nx = {'a': [1]}\n```\nThen run it."
    assert "".join(e.text for letter in text for e in parser.text(letter)) == text


@pytest.mark.parametrize(
    "content",
    ["\n\n  padded \n\n", "a </parameter> b", f"SAMPLE = '''\n<tool_call>\n{qwen()}\n'''", "123"],
)
def test_a_qwen_value_is_kept_exactly(content):
    arguments = {"content": content, "file_path": "a.py"}
    assert read(qwen(arguments))[1].calls[0].arguments == arguments


@pytest.mark.parametrize(("opener", "closer"), [*THOUGHTS.items(), ("", "</think>")])
def test_reasoning_is_kept_apart(opener, closer):
    reply = read(*f"{opener}\nMaybe so.\n{closer}\n\nYes.")[1]
    assert (reply.reasoning, reply.text) == ("Maybe so.", "Yes.")


@pytest.mark.parametrize(
    ("thought", "answer"),
    [
        ("<think>Easy.</think>", "It ends with\n</think>\nas always."),
        ("<think></think>", "Split at x.</think>y."),
        ("Easy.</think>", "Strip the tag.</think> Done."),
        ("", "Your parser keeps the </think> tag."),
        ("", 'It looks for "</think>" first.'),
        ("", "Drop <think>this</think> part."),
    ],
)
def test_an_answer_may_mention_the_closing_tag(thought, answer):
    assert read(thought + answer)[1].text == read(*thought, *answer)[1].text == answer


@pytest.mark.parametrize("opener", ["<think>", ""])
def test_a_call_in_reasoning_counts_only_when_there_is_nothing_else(opener):
    thought = f"{opener}Hm. {DIALECTS['qwen']}</think>"
    assert len(read(thought)[1].calls) == 1
    assert read(f"{thought}No need.")[1].calls == ()


PIECES = [*DIALECTS.values(), *PROSE, *READERS, *WRAPPERS, *CLOSERS, *THOUGHTS, *THOUGHTS.values()]
PIECES += ["```", "`", "\n", "\n\n", " ", "{", "[", '"', "~~~\n", "words", "```json\n"]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), st.data())
def test_any_chunking_reads_the_same(text, data):
    text = text[: data.draw(st.integers(0, len(text)) | st.just(len(text)))]
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=12)))
    chunks = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert read(*chunks) == read(*text) == read(text)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3, alphabet='ab"\\'), inner),
    max_leaves=8,
)


@given(VALUES)
@example("\N{SLIGHTLY SMILING FACE}")  # escaped as two halves
def test_lenient_json_reads_strict_json_as_it_is(value):
    assert sole_value(json.dumps({"a": value})) == {"a": value}


def test_lenient_json_forgives_slips_and_refuses_depth():
    assert sole_value('{\'a\': True, b: [1,], "c": "\\d\n",}') == {
        "a": True,
        "b": [1],
        "c": "\\d\n",
    }
    assert sole_value("[" * 5000 + "]" * 5000) is None
