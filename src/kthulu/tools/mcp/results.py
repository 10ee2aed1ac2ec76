"""Converts an MCP server's result to a tool's output."""

import base64
import json
import re

from mcp import types

from kthulu.protocol.messages import Image
from kthulu.protocol.text import size, well_formed
from kthulu.protocol.tool import Output
from kthulu.workspace.workspace import Workspace

MAX_IMAGES = 4
MAX_IMAGE_BYTES = 2 << 20


def output(result: types.CallToolResult, workspace: Workspace, *, vision: bool) -> Output:
    texts, images = [], list[Image]()
    for part in result.content:
        inner = part.resource if isinstance(part, types.EmbeddedResource) else part
        if isinstance(inner, types.TextContent | types.TextResourceContents):
            texts.append(inner.text)
        elif isinstance(inner, types.ResourceLink):
            texts.append(f"[{inner.name}]({inner.uri}) {inner.description or ''}".rstrip())
        else:
            encoded = inner.blob if isinstance(inner, types.BlobResourceContents) else inner.data
            kind, data = inner.mime_type or "application/bin", base64.b64decode(encoded)
            suffix = re.sub(r"\W", "", kind.rpartition("/")[2])[:10]
            path = workspace.new_output_file(suffix)
            path.write_bytes(data)
            texts.append(f"[{kind}, {size(len(data))}, saved as {path}]")
            # Anything else would make the model's server refuse every later request.
            usable = data.startswith((b"\x89PNG", b"\xff\xd8")) and len(data) <= MAX_IMAGE_BYTES
            if vision and usable and len(images) < MAX_IMAGES:
                kind = "image/png" if data[1:4] == b"PNG" else "image/jpeg"
                images.append(Image(kind, base64.b64encode(data).decode()))
    if result.structured_content is not None and not any(texts):
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return Output(well_formed("\n".join(texts)), bool(result.is_error), images=tuple(images))
