"""Brings a call's arguments to the names and types of the tool's schema, and only by it."""

import json
import re
from collections.abc import Mapping
from typing import Any

from kthulu.protocol.messages import Json

_ENVELOPES = ("arguments", "parameters", "args", "input")


def plain(name: str) -> str:
    """Normalizes a name, so that `file_path`, `filePath` and `File-Path` are equal."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def renamed(arguments: Json, schema: Json, aliases: Mapping[str, str]) -> Json:
    declared = schema.get("properties", {})
    if len(arguments) == 1:
        ((key, inner),) = arguments.items()
        if key in _ENVELOPES and key not in declared and isinstance(inner, dict):
            arguments = inner
    names = {plain(alias): name for alias, name in aliases.items()}
    names |= {plain(name): name for name in declared}
    result = {}
    for key, value in arguments.items():
        name = key if key in declared else names.get(plain(key), key)
        result[key if name in arguments else name] = value
    return result


def coerced(arguments: Json, schema: Json) -> Json:
    declared, required = schema.get("properties", {}), schema.get("required", ())
    result = {}
    for key, value in arguments.items():
        if isinstance(declared.get(key), dict):
            value = _value(value, declared[key])
        if value is not None or key in required:
            result[key] = value
    return result


def _value(value: Any, schema: Json) -> Any:
    kind = schema.get("type")
    if value is None or not isinstance(kind, str):
        return value
    if kind == "string":  # never reparsed: "123" and "null" are text here
        if isinstance(value, str):
            return next((c for c in schema.get("enum", ()) if c == value.strip().lower()), value)
        if isinstance(value, dict | list):  # the server parsed a JSON file's content
            return json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        return json.dumps(value)
    if isinstance(value, str):
        value = _parsed(value)
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    if kind == "boolean" and value in (0, 1):
        return bool(value)
    if kind == "object" and isinstance(value, dict) and "properties" in schema:
        return coerced(value, schema)
    if kind == "array" and value is not None and isinstance(schema.get("items"), dict):
        return [_value(v, schema["items"]) for v in (value if isinstance(value, list) else [value])]
    return value


def _parsed(text: str) -> Any:
    word = text.strip().lower()
    words = {"true": True, "false": False, "none": None, "null": None, "": None}
    if word in words:
        return words[word]
    try:
        return json.loads(text, strict=False, parse_constant=str)
    except (ValueError, RecursionError):
        pass
    import ast

    try:
        return json.loads(json.dumps(ast.literal_eval(text.strip())), parse_constant=str)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
