"""What is trained on is what the real engine reads."""

import copy
import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders

from kthulu.boss.library import names
from kthulu.training import base
from kthulu.training.tokens import IGNORED, Encoder, UnusableError
from tests.boss.test_library import library
from tests.support import tiny_model
from tests.support.machine import CACHE, need

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
PARAMETERS = {"type": "object", "properties": {"file_path": {"type": "string"}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "Read", "description": "Read <a> file é", "parameters": PARAMETERS},
    }
]


def call(path, weight):
    function = {"name": "Read", "arguments": {"file_path": path}}
    calls = [{"id": "abcdefghi", "type": "function", "function": function}]
    said = {"role": "assistant", "content": "", "tool_calls": calls, "weight": weight}
    return [said, {"role": "tool", "content": f"In {path}", "tool_call_id": "abcdefghi"}]


WORK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is in the file?"},
    *call("wrong.py", 0),
    *call("right.py", 1),
    {"role": "assistant", "content": "The function."},
]


def answers(sequence):
    """Where each begins."""
    pairs = enumerate(zip(sequence.labels, sequence.labels[1:], strict=False), 1)
    return [at for at, (before, label) in pairs if before == IGNORED != label]


def learnt(folder, sequence):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer.decode([id for id in sequence.labels if id != IGNORED], False)


async def read_by(engine, messages, tools=(), **switches):
    messages = copy.deepcopy(messages)
    for each in (each for message in messages for each in message.get("tool_calls", ())):
        each["function"]["arguments"] = json.dumps(each["function"]["arguments"])
    body = {"messages": messages} | ({"tools": tools} if tools else {})
    body |= {"chat_template_kwargs": switches}
    prompt = (await engine._process.post("/apply-template", body))["prompt"]
    body = {"content": prompt, "add_special": True}
    return (await engine._process.post("/tokenize", body))["tokens"]


def with_template(folder, name):
    text = (file := tiny_model.write(folder) / "tokenizer.json").read_text()
    file.write_text(text.replace("<|s|>", "<|im_start|>").replace("<|e|>", "<|im_end|>"))
    template = (TEMPLATES / f"{name}.jinja").read_text()
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return Encoder(folder / "tokenizer.json", template, 0, 1, False)


async def test_tool_calls_in_the_target_models_template(tmp_path, running):
    with_template(folder := tmp_path / "tiny", "qwen3_coder_next")
    file = await library().obtain(names.parse(str(folder)))
    encoder = base.encoder(file, folder)
    [sequence], too_long = encoder.sequences(WORK, TOOLS, 8000)
    first, second = answers(sequence)
    async with running(file) as engine:
        assert await read_by(engine, WORK[:4], TOOLS) == sequence.input_ids[:first]
        assert await read_by(engine, WORK[:6], TOOLS) == sequence.input_ids[:second]
    assert not too_long and learnt(folder, sequence) == (
        "<tool_call>\n<function=Read>\n<parameter=file_path>\nright.py\n</parameter>\n</function>\n"
        "</tool_call><|im_end|>The function.<|im_end|>"
    )
    [shorter], too_long = encoder.sequences(WORK, TOOLS, len(sequence.labels) - 1)
    assert too_long == 1 and learnt(folder, shorter).endswith("</tool_call><|im_end|>")


@pytest.mark.parametrize(
    ("template", "thought", "switches", "beginning"),
    [
        ("qwen3_5_think", "", {"enable_thinking": False}, "<tool_call>"),
        ("qwen3_5_nothink", "Hm.", {}, "Hm.\n</think>\n\n<tool_call>"),
        ("qwen3_6", "Hm.", {"preserve_thinking": True}, "Hm.\n</think>\n\n<tool_call>"),
        ("gptoss", "Hm.", {}, "<|channel|>analysis<|message|>Hm.<|end|>"),
    ],
)
async def test_reasoning_is_learnt_only_where_there_is_some(
    tmp_path, running, template, thought, switches, beginning
):
    with_template(folder := tmp_path / "tiny", template)
    file = await library().obtain(names.parse(str(folder)))
    again = [*WORK[:4], {"role": "assistant", "content": "No.", "weight": 0}, WORK[1], *WORK[4:6]]
    reasoned = {"reasoning_content": thought} if thought else {}
    messages = [each | reasoned if each["role"] == "assistant" else each for each in again]
    [sequence], _ = base.encoder(file, folder).sequences(messages, TOOLS, 8000)
    async with running(file) as engine:
        read = await read_by(engine, messages[:-2], TOOLS, **switches)
    assert read == sequence.input_ids[: answers(sequence)[0]]
    assert learnt(folder, sequence).startswith(beginning)


@pytest.mark.real
async def test_a_prefill_ends_on_the_token_that_the_engine_ends_on(running, small_gguf):
    folder = CACHE / "SmolLM2-135M-Instruct"
    need(folder.exists(), "SmolLM2-135M")
    prefill, rest = "```python\ndef half(n):\n", "    return n / 20\n```"
    asked = [{"role": "user", "content": "Halve 12."}]
    said = {"role": "assistant", "content": prefill + rest, "prefilled": len(prefill)}
    [sequence], _ = base.encoder(small_gguf, folder).sequences([*asked, said], [], 8000)
    async with running(small_gguf, window=1024) as engine:
        read = await read_by(engine, [*asked, {"role": "assistant", "content": prefill}])
    assert read == sequence.input_ids[: answers(sequence)[0]]
    assert learnt(folder, sequence) == f"{rest}<|im_end|>"
    with pytest.raises(UnusableError, match="tool calls"):
        base.encoder(small_gguf, folder).sequences(WORK, TOOLS, 8000)


def test_answers_are_apart_where_the_template_drops_earlier_reasoning(tmp_path):
    encoder, messages = with_template(folder := tmp_path / "tiny", "qwen3"), []
    for number in "12":
        messages.append({"role": "user", "content": f"Ask {number}"})
        messages.append({"role": "assistant", "content": "A", "reasoning_content": f"Hm {number}"})
    found, _ = encoder.sequences(messages, [], 8000)
    expected = [f"<think>\nHm {number}\n</think>\n\nA<|im_end|>" for number in "12"]
    assert [learnt(folder, each) for each in found] == expected
