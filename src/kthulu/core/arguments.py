"""Brings a call's arguments to the names and types of the tool's schema, and only by it."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from kthulu.protocol.messages import Json

_ENVELOPES = ("arguments", "parameters", "args", "input")
_REMARKS = re.compile(
    r"description|explanation|reason(ing)?|justification|instructions?|summary|thoughts?|purpose"
    r"|requiresapproval|securityrisk|taskprogress|linecount|maxoutputtokens|prompt|element|block"
)
"""Other agents' tools take these, and they change nothing of what a call does."""
_AS_USUAL = re.compile(
    r"(dryrun|multiline|hidden|recursive|tty|login|dangerouslydisablesandbox"
    r"|withescalatedpermissions|shouldreadentirefile|noignore)=false"
    r"|(n|linenumbers?|showlinenumbers|isregexp?|createdirs|respectgitignore)=true"
    r"|encoding=utf8|sandboxpermissions=usedefault|shell=(bin)?bash"
)
"""These ask for what our tools do anyway."""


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
    result: Json = {}
    for key, value in arguments.items():
        name = key if key in declared else names.get(plain(key), key)
        clashes = (arguments | result).get(name, value) != value  # then it is refused as unknown
        result[key if clashes else name] = value
    return result


def unknown(arguments: Json, known: Collection[str]) -> list[str]:
    """Returns the names of the arguments that ask for something which the tool would not do."""
    return [
        key
        for key, value in arguments.items()
        if key not in known
        and value not in (None, "", [], {})
        and not _REMARKS.fullmatch(plain(key))
        and not _AS_USUAL.fullmatch(f"{plain(key)}={plain(str(value)[:20])}")
    ]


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
