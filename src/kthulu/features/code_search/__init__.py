"""The Search tool and the repo map, which share one index of the project."""

from collections.abc import Iterator

from kthulu.config import extras
from kthulu.features.code_search.repo_map import RepoMap
from kthulu.features.code_search.search import CodeSearch
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Extension
from kthulu.services import Finding, Services
from kthulu.services.sharing import Borrowed

DOCTOR_TOPIC = "Search"


def create(services: Services) -> list[Extension]:
    """There is one index for each folder. A sub-agent is given its parent's map instead."""
    if services.owner is not services:
        return [Borrowed(services.owner.find(CodeSearch))]
    code_search = CodeSearch(services.workspace, services.settings.search)
    if services.parent:
        return [code_search]
    return [code_search, RepoMap(services.settings.map, services.workspace, code_search.project)]


def findings(services: Services) -> Iterator[Finding]:
    try:
        has_embeddings = services.find(CodeSearch).model.files()
    except KthuluError as error:
        yield False, str(error)
        return
    if has_embeddings:
        yield True, "Search uses symbols, text and embeddings"
    else:
        cure = "kthulu search --embed" if extras.has("search") else extras.command("search")
        more = f". For embeddings too: {cure}" if services.settings.search.embeddings else ""
        yield True, f"Search uses symbols and text{more}"
