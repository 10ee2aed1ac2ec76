"""How to drive a model, from the user's settings, then its server, then its name."""

import re
from collections.abc import Mapping
from typing import NamedTuple, get_args

from kthulu.config.settings import ModelSettings
from kthulu.models.discovery import ServedModel
from kthulu.protocol.model import Profile, Reasoning, ServerKind

ASSUMED_WINDOW = 32_768
MIN_NATIVE_PARAMETERS = 3e9
"""Smaller models than this, when offered tools, repeat calls and invent results."""

# None reports it. Ollama runs one request by default; the others batch more than a session needs.
_USUAL_SLOTS = {"ollama": 1, "vllm": 8, "sglang": 8}
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repeat_penalty", "presence_penalty")


class Family(NamedTuple):
    pattern: str
    sampling: Mapping[str, int | float] = {}
    """The values are from the maker's model card. An unknown model gets its server's defaults."""
    one_call: bool = False
    levels: Mapping[Reasoning, Reasoning] = {}
    """This maps each reasoning level that the family lacks to the one to ask for instead."""
    patches: bool = False
    drops_calls: bool = False
    """The maker's template drops calls. This counts if the server does not show its output."""


_QWEN = {"temperature": 0.7, "top_p": 0.8, "top_k": 20}
_QWEN_REASONING = {"temperature": 0.6, "top_p": 0.95, "top_k": 20}
_NO_LEVELS: dict[Reasoning, Reasoning] = dict.fromkeys(get_args(Reasoning), "auto")
_FAMILIES = (
    Family(r"qwen3.?coder.?next", {"temperature": 1.0, "top_p": 0.95, "top_k": 40}),
    Family(r"qwen3.?coder", _QWEN | {"repeat_penalty": 1.05}),
    Family(r"qwen3.*instruct", _QWEN),
    Family(r"qwen3\.8", _QWEN_REASONING, levels={"high": "on"}),
    Family(r"qwen3", _QWEN_REASONING),
    Family(r"qwen2", _QWEN | {"repeat_penalty": 1.05}),
    Family(
        r"gpt.?oss",
        {"temperature": 1.0, "top_p": 1.0},
        one_call=True,
        levels={"off": "low"},
        patches=True,
    ),
    Family(r"devstral", {"temperature": 0.15}, levels=_NO_LEVELS),
    Family(r"mistral.?small", {"temperature": 0.15}),
    Family(r"glm", {"temperature": 0.7, "top_p": 1.0}),
    Family(r"gemma", {"temperature": 1.0, "top_p": 0.95, "top_k": 64}),
    Family(r"minimax", {"temperature": 1.0, "top_p": 0.95, "top_k": 40}),
    Family(r"llama.?3", {"temperature": 0.6, "top_p": 0.9}, one_call=True),
    Family(
        r"smollm3", {"temperature": 0.6, "top_p": 0.95}, levels={"auto": "off"}, drops_calls=True
    ),
    Family(r"smollm2", {"temperature": 0.2, "top_p": 0.9}),
)
"""The first family that matches is used."""


def profile_for(served: ServedModel, kind: ServerKind, url: str, own: ModelSettings) -> Profile:
    name = served.name.lower()
    size = _parameters(name) or MIN_NATIVE_PARAMETERS
    weak = served.tools is False or size < MIN_NATIVE_PARAMETERS
    driver = own.driver or ("guided" if weak else "native")
    clues = (name, served.source.lower()) if driver == "native" else (name,)
    matches = (each for clue in clues for each in _FAMILIES if re.search(each.pattern, clue))
    family = next(matches, Family(""))
    sampling = dict(family.sampling)
    if sampling and driver == "native" and kind in ("lmstudio", "ollama"):
        # An edit has to repeat code exactly. LM Studio and older Ollamas penalise that by 1.1,
        # and Ollama's own Qwen3.5 and Qwen3.6 come with a presence penalty of 1.5.
        sampling = {"repeat_penalty": 1.0, "presence_penalty": 0.0} | sampling
    sampling |= {key: getattr(own, key) for key in _SAMPLING if getattr(own, key) is not None}
    window = own.context_window or served.window
    if window and served.window and kind != "ollama":  # only Ollama loads what it is asked for
        window = min(window, served.window)
    level = own.reasoning if own.reasoning and served.thinks is not False else "auto"
    single = served.parallel_calls is False or "single tool-call" in served.template
    drops_calls = family.drops_calls if served.shows_calls is None else not served.shows_calls
    return Profile(
        name=served.name,
        window=window or ASSUMED_WINDOW,
        window_known=window is not None,
        server=kind,
        base_url=url,
        driver=driver,
        sampling=sampling,
        max_output_tokens=own.max_output_tokens or 16_384,
        limit_is_set=own.max_output_tokens is not None,
        reasoning=family.levels.get(level, level),
        one_call_per_message=family.one_call or single,
        vision=served.vision if own.vision is None else own.vision,
        slots=served.slots or _USUAL_SLOTS.get(kind, 0),
        thinks=served.thinks or "</think>" in served.template,
        least_reasoning="auto" if served.thinks is False else family.levels.get("off", "off"),
        patches=family.patches,
        text_calls=drops_calls and driver == "native",
    )


def _parameters(name: str) -> float | None:
    """Read the size in a name such as `x-1.7b` or `x:135m`, but not in `a3b` or `8x7b`."""
    sizes = re.findall(r"(?<![a-z0-9.])(\d+(?:\.\d+)?b|\d{3}m)(?![a-z0-9])", name.split("/")[-1])
    return max((float(s[:-1]) * (1e9 if s[-1] == "b" else 1e6) for s in sizes), default=None)
