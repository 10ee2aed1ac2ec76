"""Puts tool calls together from stream fragments, however the server numbers and names them."""

import json
from dataclasses import dataclass, field
from typing import Any

from kthulu.models.dialects.lenient import call_from, sole_value
from kthulu.protocol.messages import ToolCall


@dataclass
class _PartialCall:
    index: Any
    id: Any
    name: str = ""
    parts: list[str] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        if not self.parts or not self.parts[-1].rstrip().endswith(("}", '"')):
            return False
        return sole_value("".join(self.parts)) is not None


class CallAssembler:
    def __init__(self) -> None:
        self._partials: list[_PartialCall] = []

    @property
    def latest_name(self) -> str:
        return self._partials[-1].name if self._partials else ""

    def add(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or fragment
        name, part = str(function.get("name") or ""), function.get("arguments") or ""
        if not isinstance(part, str):
            part = json.dumps(part)
        index, id = fragment.get("index", function.get("index")), fragment.get("id")
        partial = next((each for each in reversed(self._partials) if each.index == index), None)
        if partial is None or _starts_another(partial, id, name, part):
            partial = _PartialCall(index, id)
            self._partials.append(partial)
        if name != partial.name and not (partial.name and partial.parts):
            partial.name = name if name.startswith(partial.name) else partial.name + name
        if partial.parts == ["{}"] and part.strip():  # a placeholder that some servers open with
            partial.parts.clear()
        if part.strip() or (part and partial.parts):
            partial.parts.append(part)

    def calls(self) -> tuple[ToolCall, ...]:
        calls: list[ToolCall] = []
        for before, partial in zip([None, *self._partials], self._partials, strict=False):
            # A closing fragment that repeats the name under a new id is not a call.
            echo = before and before.index == partial.index and before.name == partial.name
            if partial.parts or (partial.name and not echo):
                calls.append(call_from(partial.name, "".join(partial.parts)))
        return tuple(calls)


def _starts_another(partial: _PartialCall, id: Any, name: str, part: str) -> bool:
    if not name or not partial.name:
        return False
    if name != partial.name:
        return bool(partial.parts) or bool(id and id != partial.id)
    opens = part.lstrip().startswith(("{", '"')) or (not part and id != partial.id)
    return opens and partial.parts != ["{}"] and partial.whole
