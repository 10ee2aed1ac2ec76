"""Read, Write and Edit."""

from kthulu.protocol.tool import Tool
from kthulu.services import Services
from kthulu.tools.files.edit import Edit
from kthulu.tools.files.read import Read
from kthulu.tools.files.write import Write


def create(services: Services) -> list[Tool]:
    return [kind(services.workspace) for kind in (Read, Write, Edit)]
