"""JSON for logs, pipes and servers."""

import msgspec

from kthulu.protocol.text import well_formed


def encoded(value: object) -> bytes:
    """A lone surrogate is replaced, since readers refuse one even as an escape."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_well_formed(value))


def _well_formed(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        return _well_formed(msgspec.to_builtins(value))
    if isinstance(value, dict):
        return {_well_formed(key): _well_formed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_well_formed(each) for each in value]
    return well_formed(value) if isinstance(value, str) else value
