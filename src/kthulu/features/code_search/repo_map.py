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
"""The first request waits this long for a map, unless that needs much parsing."""
LARGE_GIT_INDEX = 200_000
"""An index of this many bytes has some 2,000 files, too many to list in that time."""
MAX_TOKENS = 2000
WINDOW_SHARE = 32
MIN_SOURCE_FILES = 8
"""With fewer source files, their names say all that a map would."""
MAX_STEP = 4
"""After this many replies the model has found its own way."""
HEADING = "Some definitions that may matter, with their line numbers:"
_SMALL_TALK = re.compile(
    r"(?:\W|\b(?:hi|hello|hey|there|good|morning|evening|thanks?|you|ok|okay|yes|no|say|please|how"
    r"|who|are|go|on|do|it)\b)*",
    re.IGNORECASE,
)


class RepoMap(Extension):
    requires = "tool_calls"  # other models are shown the code itself

    def __init__(
        self, settings: MapSettings, workspace: Workspace, project: "Callable[[], ProjectIndex]"
    ) -> None:
        self._settings, self._workspace, self._project = settings, workspace, project
        self._pending: dict[str, asyncio.Future[str]] = {}
        """These produce the facts and the map, by their note's topic, until they are sent."""
        self._sizeable = False

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TurnComplete):
            self._pending = {}
        connected = isinstance(event, ev.Setup) and event.profile.supports("tool_calls")
        if connected and self._workspace.user.present and self._is_project():
            project = self._project()  # index while the user types
            run_in_background(lambda: self._map(project, "", 1, lambda: None))

    async def on_prompt(self, context: Context, prompt: str) -> str:
        state = context.state
        if self._pending or _SMALL_TALK.fullmatch(prompt[:200]) or not self._is_project():
            return prompt
        told = {event.topic for event in state.standing() if isinstance(event, ev.Note)}
        project, tokens = self._project(), self._settings.tokens
        budget = min(state.profile.window // WINDOW_SHARE, MAX_TOKENS) if tokens is None else tokens
        loop, enough = asyncio.get_running_loop(), asyncio.Event()

        def slow() -> None:
            if self._settings.wait_seconds is None:
                loop.call_soon_threadsafe(enough.set)

        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout()):
                if "project" not in told:
                    self._pending["project"] = run_in_background(lambda: self._facts(project))
                if "map" not in told:
                    mapped = run_in_background(lambda: self._map(project, prompt, budget, slow))
                    mapped.add_done_callback(lambda _: enough.set())
                    self._pending["map"] = mapped
                    await enough.wait()
                if facts := self._pending.get("project"):
                    await asyncio.wait([facts])
        self._send_ready(context)
        return prompt

    async def before_model(self, context: Context) -> None:
        """Sends with a later request whatever was not ready for the first."""
        if self._sizeable and context.state.turn_steps <= MAX_STEP:
            self._send_ready(context)

    def _send_ready(self, context: Context) -> None:
        for topic, part in list(self._pending.items()):
            # The task goes on without a part that failed; `kthulu map` shows why it did.
            if part.done() and not self._pending.pop(topic).exception() and part.result():
                context.emit(ev.Note(well_formed(part.result()), topic))

    def _timeout(self) -> float:
        if self._settings.wait_seconds is not None:
            return self._settings.wait_seconds
        with suppress(OSError):
            if (self._workspace.root / ".git/index").stat().st_size > LARGE_GIT_INDEX:
                return 0
        return WAIT_SECONDS_AT_KEYBOARD if self._workspace.user.present else WAIT_SECONDS

    def _is_project(self) -> bool:
        """Returns False in the home folder and above, where people start by accident."""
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
        """Returns the project's file names, or none if it is tiny."""
        from kthulu.codeintel.languages import language_of

        names = project.names()
        self._sizeable = sum(1 for name in names if language_of(name)) >= MIN_SOURCE_FILES
        return names if self._sizeable else []
