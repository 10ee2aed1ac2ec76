"""How much work a request looks like, from its words alone. It costs no model call."""

import re
from typing import Literal, NamedTuple

Level = Literal["simple", "moderate", "complex"]
MODERATE, COMPLEX = 0.3, 0.6

# Each sign: its pattern, the worth of each different match, and the most that it can add.
_SIGNS = (
    (  # work that reshapes a project
        r"\b(?:refactor|restructur|reorgani[sz]|redesign|re-?architect|architectur|migrat|overhaul"
        r"|rewrit|port(?= \w+ .*\bto\b)|from scratch|design(?= an? ))",
        0.3,
        0.45,
    ),
    (  # subjects that are hard to get right
        r"\b(?:concurren|race condition|deadlock|thread-?safe|memory leak|flaky|intermittent"
        r"|secur|auth(?:enti|ori[sz]|\b)|oauth|performance|optimi[sz]|schema|database|cach(?:e|ing)"
        r"|protocol|distributed|backwards? compat|transaction|async|root cause)",
        0.15,
        0.3,
    ),
    (  # reach
        r"\b(?:across|throughout|everywhere|end.to.end|codebase|(?:all|every|each|entire|whole)"
        r" (?:the |of the |our )?(?:\w+ )?(?:file|module|caller|endpoint|service|package|project))",
        0.2,
        0.3,
    ),
    (r"\b(?:implement|build|integrat|debug|investigat|feature|support for)", 0.2, 0.3),
    (  # several things to do
        r"\b(?:add|create|write|fix|update|change|remove|rename|move|split|extract|replace|document"
        r"|test)s?\b",
        0.05,
        0.2,
    ),
    (r"(?m)^\s*(?:\d+[.)]|[-*]) .{0,20}|\b(?:then|after that|finally|as well as)\b", 0.07, 0.3),
    (r"\b[\w/-]{2,80}\.[a-z]{1,4}\b", 0.04, 0.2),  # files
    (r"\b(?:typo|comment|docstring|one.lin|spelling|whitespace|bump)", -0.2, 0.2),
)
_QUESTION = r"\s*(?:what|where|which|who|when|why|how|is|are|does|explain|show|list)\b"


class Complexity(NamedTuple):
    score: float
    """From 0 to 1."""
    level: Level


def complexity(prompt: str) -> Complexity:
    # A pasted log or listing is material, not more to do.
    text = re.sub(r"(?s)```.*?(?:```|\Z)", " ", prompt[:8000]).lower()
    score = min(len(text.split()) / 400, 0.25)
    for pattern, worth, most in _SIGNS:
        score += max(min(len(set(re.findall(pattern, text))) * worth, most), -most)
    if re.match(_QUESTION, text):  # it may need a good model, and needs no plan
        score = min(score, COMPLEX - 0.01)
    score = round(min(max(score, 0), 1), 2)
    level: Level = "complex" if score >= COMPLEX else "moderate" if score >= MODERATE else "simple"
    return Complexity(score, level)
