"""Recognises a comment that stands for code which the model did not write out."""

import re

from kthulu.protocol.errors import ToolError

_DOTS = r"(?:\.\.\.|…)"
_OLD = r"(?:rest|remainder|existing|previous|remaining|original|other|unchanged|same)\b"
_CODE = (
    r"(?:file|code|class(?:es)?|function|method|module|implementation|content|test|import|logic"
    r"|config(?:uration)?|line|body|definition|route|handler|case|field|propert(?:y|ies)|style"
    r"|setting|section|script|component|template|document|stuff)s?\b"
)
_KEPT = (
    r"(?:(?:is|are|remains?|stays?|goes|go|kept|left) )?"
    r"(?:unchanged|(?:the )?same(?: as (?:before|above))?|as before|as is|omitted|here)\b"
)
_NAMED = rf"{_OLD}(?: of)?(?: the| your)?(?: [\w.()]+){{0,2}} {_CODE}"
# Each form must be all that the comment says, or "Reuse the existing pool here" would be one.
_FORMS = (
    rf"{_DOTS}\W*(?:\w+ ){{0,3}}(?:{_OLD}|omitted).*",
    rf"(?:keep |all |the |your )*{_NAMED}\W*(?:{_KEPT}|{_DOTS})",
    rf"(?:the )?(?:rest|remainder) of (?:the |your )?(?:\w+ )?{_CODE}",
    rf"(?:the )?(?:rest|everything else|existing code)\W*(?:{_KEPT})?",
    rf"(?:{_CODE} )?(?:unchanged|same as (?:before|above)|no changes(?: \w+)?)(?: {_CODE})?",
    r".{0,60}\b(?:omitted|truncated) for brevity.*",
)
_PLACEHOLDER = (
    rf"(?i)(?:#+|//+|\{{?/\*+|<!--|--|;+|%+|\(|\[|(?={_DOTS}))[ (\[]*(?:{'|'.join(_FORMS)})\W*"
)


def refuse_elision(old: str, new: str) -> None:
    """Raise ToolError if a new placeholder, like `# rest unchanged`, stands in for lost lines."""
    before, after = ({line.strip() for line in text.split("\n")} for text in (old, new))
    found = sorted(line for line in after - before if re.fullmatch(_PLACEHOLDER, line[:200]))
    if found and len(before - after) >= max(2, len(after - before) // 2):
        raise ToolError(
            f"Nothing was changed: {found[0][:100]!r} is a placeholder, and the code that "
            "it stands for would be lost. Write it out in full, or Edit only what changes."
        )
