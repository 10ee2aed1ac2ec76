"""Validates one source of settings, accepting keys in any case and with `-` or `_`."""

from functools import cache
from typing import Any

import msgspec
from msgspec import inspect as types

from kthulu.config import secret
from kthulu.config.settings import HookSettings, Section, Settings
from kthulu.config.spelling import closest_name, plain
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line

_type_info = cache(types.type_info)
_SCALARS: dict[type, tuple[Any, str]] = {
    types.BoolType: (bool, "true or false"),
    types.IntType: (int, "a whole number"),
    types.FloatType: (float, "a number"),
    types.StrType: (str, "text in quotes"),
}


def validate(values: Json, source: str, schema: type[msgspec.Struct] = Settings) -> Json:
    """Return the values under the schema's own keys, or raise UsageError."""
    try:
        return checked(values, schema)
    except ValueError as error:
        raise UsageError(f"In {source}: {error}") from None


def checked(values: Json, schema: type[msgspec.Struct]) -> Json:
    """Return the values under the schema's own keys, or raise ValueError."""
    return dict(_value(values, _type_info(schema), ""))


def _value(value: Any, kind: types.Type, key: str) -> Any:
    if isinstance(kind, types.AnyType):
        return value
    if isinstance(kind, types.UnionType):  # "X or unset", or a size: a number or text
        kinds = [each for each in kind.types if not isinstance(each, types.NoneType)]
        kind = types.StrType() if len(kinds) > 1 and isinstance(value, str) else kinds[0]
    if isinstance(kind, types.StructType | types.DictType):
        if not isinstance(value, dict):
            raise _type_error(key, value, f"a table, [{key}]")
        if isinstance(kind, types.StructType):
            value = _nest_hook_events(value) if key == "hooks" else value
            return _table(value, kind, f"{key}." if key else "")
        return {name: _value(value[name], kind.value_type, f'{key}."{name}"') for name in value}
    if isinstance(kind, types.VarTupleType):
        items = value if isinstance(value, list | tuple) else [value]
        return [_value(item, kind.item_type, key) for item in items]
    if isinstance(kind, types.LiteralType):
        choices = {str(choice): choice for choice in kind.values}
        word = {"true": "on", "false": "off"}.get(word := str(value).strip().lower(), word)
        if word in choices:
            return choices[word]
        if key == "version":
            raise ValueError(f"version {value} is from a newer Kthulu. Upgrade to read it.")
        raise _type_error(key, value, "one of " + ", ".join(choices))
    return _scalar(value, kind, key)


def _table(values: Json, kind: types.StructType, prefix: str) -> Json:
    fields = {plain(field.encode_name): field for field in kind.fields}
    result: Json = {}
    for written, value in values.items():
        if not (field := fields.get(plain(written))):
            raise ValueError(f"there is no setting {prefix}{written}. {_hint(written, kind)}")
        if (name := field.encode_name) in result:
            raise ValueError(f"{prefix}{name} is set twice. Remove one.")
        result[name] = _value(value, field.type, prefix + name)
    return result


def _nest_hook_events(table: Json) -> Json:
    """Move the keys of `[hooks]` that name events into its `events` table."""
    events = {
        key: value
        for key, value in table.items()
        if isinstance(value, list | tuple | dict | str)
        and key.strip().lower().replace("-", "_") not in HookSettings.__struct_fields__
    }
    rest = {key: value for key, value in table.items() if key not in events}
    given = rest.get("events", {})
    return rest | {"events": given | events} if events and isinstance(given, dict) else rest


def _scalar(value: Any, kind: types.Type, key: str) -> Any:
    python_type, expected = _SCALARS[type(kind)]
    try:
        result = msgspec.convert(
            value.strip() if isinstance(value, str) else value, python_type, strict=False
        )
    except msgspec.ValidationError:
        raise _type_error(key, value, expected) from None
    if isinstance(kind, types.IntType | types.FloatType):
        if kind.gt is not None and not result > kind.gt:
            raise _type_error(key, value, f"{expected} above {kind.gt}")
        if kind.ge is not None and not result >= kind.ge:
            raise _type_error(key, value, f"{expected} of at least {kind.ge}")
        if kind.le is not None and not result <= kind.le:
            raise _type_error(key, value, f"{expected} of at most {kind.le}")
    return result


def _hint(name: str, within: types.StructType) -> str:
    places: dict[str, str] = {}
    siblings = [field.name for field in within.fields]
    top = _type_info(Settings) if issubclass(within.cls, Section) else within
    assert isinstance(top, types.StructType)
    for field in top.fields:
        table, kind = field.name, field.type
        if isinstance(kind, types.DictType):
            table, kind = f'{table}."NAME"', kind.value_type
        if isinstance(kind, types.StructType):
            places |= {inner.name: f"{inner.name} under [{table}]" for inner in kind.fields}
    places |= {field.name: f"{field.name}, above the first [table]" for field in top.fields}
    places |= {sibling: sibling for sibling in siblings}
    if near := closest_name(name, places, 0.6):
        return f"Did you mean {places[near]}?"
    return f"The settings here are {', '.join(siblings)}."


def _type_error(key: str, value: Any, expected: str) -> ValueError:
    shown = "that" if key.endswith(secret.KEYS) else one_line(repr(value), 60)
    return ValueError(f"{key} must be {expected}, not {shown}.")
