"""With the first task, tells the model what the project is and where its code lies."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.codeintel.background import run_in_background
from kthulu.config.settings import MapSettings
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.text import well_formed
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.codeintel.project_index import ProjectIndex

WAIT_SECONDS = 0.1
WAIT_SECONDS_AT_KEYBOARD = 0.25
"""For a map from the index. One that needs much parsing is not waited for at all."""
LARGE_GIT_INDEX = 200_000
"""Bytes: some two thousand files, which cannot even be listed in that time."""
MOST_TOKENS = 2000
WINDOW_SHARE = 32
FEWEST_SOURCES = 8
"""With fewer source files, their names say all that a map would."""
LATEST_STEP = 4
"""After this many replies the model has found its own way."""
HEADING = "Some definitions that may matter, with their line numbers:"
_SMALL_TALK = re.compile(
    r"(?:\W|\b(?:hi|hello|hey|there|good|morning|evening|thanks?|you|ok|okay|yes|no|say|please|how"
    r"|who|are|go|on|do|it)\b)*",
    re.IGNORECASE,
)


class Orientation(Extension):
    requires = "tool_calls"  # other models are shown the code itself

    def __init__(
        self, settings: MapSettings, workspace: Workspace, project: "Callable[[], ProjectIndex]"
    ) -> None:
        self._settings, self._workspace, self._project = settings, workspace, project
        self._coming: dict[str, asyncio.Future[str]] = {}
        """The facts and the map, by the topic of their note, until they are told."""
        self._sizeable = False

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TurnComplete):
            self._coming = {}
        connected = isinstance(event, ev.Setup) and event.profile.supports("tool_calls")
        if connected and self._workspace.user.present and self._is_project():
            project = self._project()  # index while the user types
            run_in_background(lambda: self._map(project, "", 1, lambda: None))

    async def on_prompt(self, context: Context, prompt: str) -> str:
        state = context.state
        if self._coming or _SMALL_TALK.fullmatch(prompt[:200]) or not self._is_project():
            return prompt
        told = {event.topic for event in state.standing() if isinstance(event, ev.Note)}
        project, tokens = self._project(), self._settings.tokens
        budget = (
            min(state.profile.window // WINDOW_SHARE, MOST_TOKENS) if tokens is None else tokens
        )
        loop, enough = asyncio.get_running_loop(), asyncio.Event()

        def slow() -> None:
            if self._settings.wait_seconds is None:
                loop.call_soon_threadsafe(enough.set)

        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience()):
                if "project" not in told:
                    self._coming["project"] = run_in_background(lambda: self._facts(project))
                if "map" not in told:
                    mapped = run_in_background(lambda: self._map(project, prompt, budget, slow))
                    mapped.add_done_callback(lambda _: enough.set())
                    self._coming["map"] = mapped
                    await enough.wait()
                if facts := self._coming.get("project"):
                    await asyncio.wait([facts])
        self._tell(context)
        return prompt

    async def before_model(self, context: Context) -> None:
        """What was not ready for the first request travels with a later one."""
        if self._sizeable and context.state.turn_steps <= LATEST_STEP:
            self._tell(context)

    def _tell(self, context: Context) -> None:
        for topic, part in list(self._coming.items()):
            # The task goes on without a part that failed; `kthulu map` shows why it did.
            if part.done() and not self._coming.pop(topic).exception() and part.result():
                context.emit(ev.Note(well_formed(part.result()), topic))

    def _patience(self) -> float:
        if self._settings.wait_seconds is not None:
            return self._settings.wait_seconds
        with suppress(OSError):
            if (self._workspace.root / ".git/index").stat().st_size > LARGE_GIT_INDEX:
                return 0
        return WAIT_SECONDS_AT_KEYBOARD if self._workspace.user.present else WAIT_SECONDS

    def _is_project(self) -> bool:
        """The home folder, and those above it, are where people start by accident."""
        return self._settings.enabled and not Path.home().is_relative_to(self._workspace.root)

    def _facts(self, project: "ProjectIndex") -> str:
        from kthulu.codeintel import facts
        from kthulu.workspace.checks.finding import find_checks

        root, guard = self._workspace.root, self._workspace.guard
        found = {"Git": facts.git_state(root, lambda name: not guard.withholds(f"{root}/{name}"))}
        found["Checks"] = "; ".join(check.command for check in find_checks(root))
        if names := self._listed(project):
            found |= {"Languages": facts.languages(names), "Layout": facts.layout(names)}
        return "\n".join(f"{label}: {text}" for label, text in found.items() if text)

    def _map(
        self, project: "ProjectIndex", prompt: str, budget: int, slow: Callable[[], None]
    ) -> str:
        if not budget or not self._listed(project):
            return ""
        text = project.map(prompt, budget, slow)
        return text and f"{HEADING}\n{text}"

    def _listed(self, project: "ProjectIndex") -> list[str]:
        """Nothing for a tiny project."""
        from kthulu.codeintel.languages import language_of

        names = project.names()
        self._sizeable = sum(1 for name in names if language_of(name)) >= FEWEST_SOURCES
        return names if self._sizeable else []
