"""Encodes responses with msgspec, and adds their types to the OpenAPI document."""

from collections import defaultdict
from typing import Annotated, Any, Union

import msgspec
from starlette.responses import Response

from kthulu.protocol.encoding import encoded
from kthulu.protocol.events import Event
from kthulu.protocol.messages import Json

JSON, EVENTS = "application/json", "text/event-stream"
_SCHEMA_PATH = "#/components/schemas/"
_kinds: defaultdict[str, list[Any]] = defaultdict(list)

AnyEvent = Annotated[Any, msgspec.Meta(extra_json_schema={"$ref": f"{_SCHEMA_PATH}Event"})]
_ANY_EVENT = {
    "description": "A line of a log. KnownEvent has the kinds that this release writes.",
    "type": "object",
    "properties": {"type": {"type": "string"}, "seq": {"type": "integer"}},
    "required": ["type", "seq"],
    "additionalProperties": True,
}


def json(value: object, status: int = 200) -> Response:
    return Response(encoded(value), status, media_type=JSON)


def content(kind: type, prefix: str = "") -> Json:
    """Describes a JSON body; `prefix` separates its types from others of the same name."""
    _kinds[prefix].append(kind)
    return {"content": {JSON: {"schema": {"$ref": f"{_SCHEMA_PATH}{prefix}{kind.__name__}"}}}}


def returns(kind: type, status: int = 200, prefix: str = "") -> Json:
    """Returns the arguments that declare a response in a route's decorator."""
    return {"status_code": status, "responses": {status: content(kind, prefix)}}


def components() -> Json:
    found: Json = {"Event": _ANY_EVENT}
    known = Union[tuple(Event.__subclasses__())]  # type: ignore[valid-type]  # noqa: UP007
    for prefix, kinds in {**_kinds, "Event": [known]}.items():
        tops, named = msgspec.json.schema_components(
            kinds, ref_template=f"{_SCHEMA_PATH}{prefix}{{name}}"
        )
        found |= {prefix + name: schema for name, schema in named.items()}
    return found | {"KnownEvent": tops[0]}
