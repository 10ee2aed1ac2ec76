"""Asks the user before any exception to the sandbox. `--yes` answers none of these questions."""

import asyncio
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kthulu.config.project import repo_root
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Approval, ApprovalRequest, Event, Notice, TurnComplete
from kthulu.protocol.extension import Context, Deny, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.services import Finding, Services

AWAY_SECONDS = 60.0
DOCTOR_TOPIC = "Safety"


def create(services: Services) -> list[Extension]:
    return [SandboxApprovals(services)]


def findings(services: Services) -> Iterator[Finding]:
    """Reports what the sandbox enforces on this machine, found by trying it."""
    from kthulu.workspace.sandbox_self_test import self_test

    yield from asyncio.run(self_test(services.settings.sandbox))


class SandboxApprovals(Extension):
    def __init__(self, services: Services) -> None:
        self._services, self._user = services, services.workspace.user
        self._shell, self._guard = services.workspace.shell, services.workspace.guard
        self._blocked_paths: set[Path] = set()
        """These are the protected files that a command was kept from changing."""
        self._warned = self._away = False
        self._asked: ApprovalRequest | None = None
        services.ask_person = self._ask
        self._shell.on_port = self._tell_port
        self._shell.ask_to_run_outside = self._ask_to_run_outside

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        if not self._shell.confined or not (action.command or action.effect == "execute"):
            return None
        sandbox = await self._shell.sandbox()
        first, self._warned = not self._warned, True
        if sandbox.backend is not None:
            sandbox.restored.clear()  # whoever put those back has said so
            return await self._commits_put_back(action.command)
        problem = f"There is no sandbox on this machine ({'; '.join(sandbox.skipped_backends)})."
        question = "Run this session's commands without a sandbox?"
        risk = f"{problem}\nCommands could read and change all that you can, and use the network."
        if await self._agrees(question, risk):
            self._shell.confined = False
            return None
        if first:
            context.warn(f"{problem} {sandbox.cure} Or give --no-sandbox.")
        return Deny.because(
            "this machine has no sandbox, so no command can run until the user sets one up or "
            "gives --no-sandbox",
            "The file tools still work.",
        )

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        sandbox = self._shell.current_sandbox
        if sandbox is None or not (action.command or call.name == "Job"):
            return output
        from kthulu.workspace.sandbox import git_config
        from kthulu.workspace.sandbox.explain import could_not_write_config, files_not_replaced

        top, blocked = repo_root(self._guard.root), files_not_replaced(self._guard, output.content)
        self._blocked_paths |= {top / name for name in blocked}
        finish = partial(git_config.finish, top, action.command, output.content)
        if could_not_write_config(output.content) and await asyncio.to_thread(finish):
            note = "[The branch's config is written now, whatever git said. Nothing is left to do.]"
            output = replace(output, content=f"{output.content}\n{note}")
        put_back, sandbox.restored = sandbox.restored, []
        if not put_back:
            return output
        names = ", ".join(self._guard.show(each.path) for each in put_back)
        detail = (
            f"{action.summary}\n\nIt changed what controls the programs that git or an agent runs "
            "with all your access, and that was put back:\n" + "\n".join(map(str, put_back))
        )
        question = f"Let the command's change to {names} stand?"
        if await self._agrees(question, detail):
            try:
                sandbox.keep(put_back)
                return replace(output, content=f"{output.content}\n[The user let it stand.]")
            except OSError as error:
                context.warn(f"The change could not be kept: {error}")
        self._blocked_paths |= {each.path for each in put_back}
        text = f"A command changed protected files. Put back: {'; '.join(map(str, put_back))}."
        note = "Commands may not change these, since they control what git or an agent runs."
        if tracked := await self._differing_from_git():
            restore = shlex.join(["git", "restore", "--", *tracked])
            text += f" Git now shows that as a change; `{restore}` takes git's version."
            note += (
                " Git now shows that as a change, which is not yours: do not commit it, and "
                f"stage files by name. Tell the user to run `{restore}`."
            )
        context.warn(text)
        return replace(output, content=f"{output.content}\n[{note}]")

    async def _commits_put_back(self, command: str) -> Deny | None:
        if "git" not in command:
            return None
        from kthulu.workspace.git_commands import stages_all

        if not stages_all(command) or not (names := await self._differing_from_git()):
            return None
        rest = shlex.join(f":!{name}" for name in names)
        return Deny.because(
            f"it would commit the loss of git's version of {', '.join(names)}, which "
            "commands may not write",
            f"Stage with `git add -A -- . {rest}` and commit without -a. "
            f"Tell the user to run `{shlex.join(['git', 'restore', '--', *names])}`.",
        )

    async def _differing_from_git(self) -> list[str]:
        """Returns the protected files that differ from git's copy, also after an earlier run."""
        from kthulu.workspace.git_index import unstaged
        from kthulu.workspace.protected import protected_in

        root = self._guard.root
        missing = {path for path in protected_in(root, nested=False) if not path.exists()}
        paths = await asyncio.to_thread(unstaged, root, self._blocked_paths | missing)
        return list(map(self._guard.show, paths))

    def on_event(self, event: Event) -> None:
        if isinstance(event, ApprovalRequest):
            self._asked = event
        elif isinstance(event, TurnComplete):
            self._away = False
            if restored := self._shell.restore(last=True):
                text = f"Changed while a command ran, and put back: {'; '.join(restored)}"
                self._services.session.warn(text)

    async def _ask_to_run_outside(self, command: str, reason: str) -> bool:
        question = "Run this outside the sandbox, with all your access?"
        detail = f"{command}\n\nIn the sandbox {reason}."
        return await self._agrees(question, detail)

    async def _agrees(self, question: str, detail: str) -> bool:
        return (await self._ask(ApprovalRequest(question, "sandbox", detail))).allowed

    async def _ask(self, request: ApprovalRequest) -> Approval:
        """Asks a person. With `--yes` the question times out, so that it holds up no long run."""
        session = self._services.session
        nobody = Approval("", False, reason="No answer.", by="nobody")
        if self._away or not self._user.present:
            return nobody
        answer = None
        try:
            async with asyncio.timeout(AWAY_SECONDS if self._user.yes else None):
                answer = await session.ask(replace(request, needs_person=True))
        except TimeoutError:
            self._away = True
        finally:
            if not answer and self._asked and self._asked.question == request.question:
                with suppress(KthuluError):  # the session may have closed
                    session.emit(replace(nobody, id=self._asked.id))  # so that front ends drop it
        return answer or nobody

    def _tell_port(self, inside: int, outside: int) -> None:
        text = f"The server on port {inside} is at http://localhost:{outside}"
        self._services.session.notify(Notice(text))
