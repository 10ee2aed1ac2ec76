"""Answers Search at once from symbols and text, and computes embeddings in the background."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from kthulu.codeintel.background import run_in_background
from kthulu.config.settings import SearchSettings
from kthulu.protocol.errors import KthuluError, ToolError
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output, Tool, define
from kthulu.runtime.tasks import cancel_and_wait
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.codeintel.project_index import ProjectIndex, SearchResult
    from kthulu.features.code_search.embedding_model import EmbeddingModel

NOTHING = "Nothing found. Try other words, or Grep for exact text."


class Arguments(Struct):
    query: str


class CodeSearch(Extension, Tool):
    definition = define(
        "Search",
        "Find code by what it does or by a symbol's name. Gives the best few functions and "
        "sections of the project, with their lines. For every match of exact text, use Grep.",
        Arguments,
    )
    arguments = Arguments
    concurrent = True
    aliases = ("codebase_search", "semantic_search", "code_search", "search_code")
    argument_aliases = dict.fromkeys(("q", "pattern", "text", "question", "symbol"), "query")

    def __init__(self, workspace: Workspace, settings: SearchSettings) -> None:
        self._workspace, self._settings = workspace, settings
        self._project: ProjectIndex | None = None
        self._embedding: asyncio.Task[None] | None = None
        self._indexing: asyncio.Future[None] | None = None
        self._searched = self._asked = self._failed = False

    @cached_property
    def model(self) -> "EmbeddingModel":
        from kthulu.features.code_search.embedding_model import EmbeddingModel

        return EmbeddingModel(self._settings)

    def project(self) -> "ProjectIndex":
        """Returns the project's index, which is opened on first use."""
        if self._project is None:
            from kthulu.codeintel.project_index import ProjectIndex

            self._project = ProjectIndex(self._workspace.guard)
        return self._project

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        async def run() -> Output:
            found = await self._find(context, well_formed(arguments.query))
            gap = found.gap and f"\n\n[{found.gap} Indexing goes on; Grep reads every file.]"
            return Output((found.text or NOTHING) + gap)

        return Action("read", one_line(arguments.query), run, (self._workspace.root,))

    async def on_prompt(self, context: Context, prompt: str) -> str:
        if self._project:
            self._project.changed()
        # The user is at the keyboard now. In the middle of a task, a question would hold it up.
        if self._searched and self._workspace.user.present:
            await self._offer(context)
        return prompt

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if self._project and action.effect != "read":
            self._project.changed()
        return output

    async def close(self) -> None:
        if self._embedding:
            await cancel_and_wait([self._embedding])
        if self._project:
            self._project.close()

    async def _find(self, context: Context, query: str) -> "SearchResult":
        project, count = self.project(), self._settings.results
        room = context.state.output_limit - 300
        try:
            files = None if self._failed else self.model.files()
            found = await run_in_background(lambda: project.search(query, count, room, files))
        except ToolError:
            raise
        except KthuluError as error:  # the embedding model's
            if self._failed:
                raise
            self._fail(context, error)
            return await self._find(context, query)
        self._searched = True
        if found.gap and (self._indexing is None or self._indexing.done()):
            self._indexing = run_in_background(project.complete)  # ended by `project.close`
        if files and (self._embedding is None or self._embedding.done()):
            self._embedding = asyncio.create_task(self._embed(context))
        elif self._workspace.user.yes:
            await self._offer(context)
        return found

    async def _offer(self, context: Context) -> None:
        if not self._asked and not self._failed and self.model.on_offer():
            self._asked = True
            if await self.model.agreed(context.ask):
                self._embedding = asyncio.create_task(self._embed(context))

    async def _embed(self, context: Context) -> None:
        project, model = self.project(), self.model
        try:
            if model.files() is None:
                await model.download()
            if files := model.files():
                await run_in_background(lambda: project.embed(files))
        except (KthuluError, OSError) as error:
            self._fail(context, error)

    def _fail(self, context: Context, error: Exception) -> None:
        self._failed = True
        context.warn(f"Search goes on without embeddings. {error}")
