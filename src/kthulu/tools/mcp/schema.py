"""A server's JSON schema, cut down to what a small model reads well and a grammar can hold."""

import re
from typing import Any

from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line

MAX_DEPTH = 6
MAX_NODES = 500
"""References can make a short schema stand for a huge one."""
_KEPT = ("type", "enum", "default", "minimum", "maximum")


def safe_name(name: str) -> str:
    """Return a name that permission rules and chat templates accept."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:128]


def simplified(schema: Json) -> Json:
    """Inline references and collapse nullable unions. The server still checks the rest."""
    left = MAX_NODES

    def part(node: Any, path: tuple[str, ...], depth: int) -> Json:
        nonlocal left
        left -= 1
        if not isinstance(node, dict) or depth > MAX_DEPTH or left < 0:
            return {}
        result: Json = {}
        if isinstance(reference := node.get("$ref"), str) and reference not in path:
            result = part(_target(schema, reference), (*path, reference), depth)
        for each in _list(node.get("allOf")):
            result = _merged(result, part(each, path, depth))
        options = [part(each, path, depth) for each in _list(node.get("anyOf", node.get("oneOf")))]
        result = _merged(result, _union([o for o in options if o.get("type") != "null"]))
        own = {key: node[key] for key in _KEPT if node.get(key) is not None}
        if isinstance(own.get("type"), list):
            kinds = [kind for kind in own["type"] if kind != "null"]
            own["type"] = kinds[0] if len(kinds) == 1 else kinds
        if "const" in node or "enum" in own:
            own["enum"] = [node["const"]] if "const" in node else _list(own["enum"])
        if isinstance(node.get("description"), str):
            own["description"] = one_line(node["description"], 300)
        if isinstance(properties := node.get("properties"), dict):
            own["properties"] = {k: part(v, path, depth + 1) for k, v in properties.items()}
        if required := [each for each in _list(node.get("required")) if isinstance(each, str)]:
            own["required"] = required
        if isinstance(node.get("items"), dict):
            own["items"] = part(node["items"], path, depth + 1)
        return _merged(result, own)

    return {"type": "object", "properties": {}} | part(schema, (), 0)


def _union(options: list[Json]) -> Json:
    if len(options) <= 1:
        return options[0] if options else {}
    if all("enum" in each and each.get("type") == options[0].get("type") for each in options):
        return options[0] | {"enum": [value for each in options for value in each["enum"]]}
    return {"anyOf": options}


def _merged(first: Json, second: Json) -> Json:
    both = first | second
    for key in first.keys() & second.keys():
        if key == "properties":
            both[key] = first[key] | second[key]
        elif key == "required":
            both[key] = list(dict.fromkeys(first[key] + second[key]))
    return both


def _target(node: Any, reference: str) -> Any:
    """Resolve a reference within the schema. An address is never fetched."""
    start, *keys = reference.split("/")
    for key in keys:
        key = key.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node if start == "#" else None


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
