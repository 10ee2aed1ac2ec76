"""Implements Merge and /worktrees. A merge is shown, judged and undone like any edit."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from kthulu.config.project import repo_root
from kthulu.features.agents import report
from kthulu.protocol.errors import KthuluError, ToolError, UsageError
from kthulu.protocol.events import ApprovalRequest, BackgroundAgent, Note, ToolResult
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output
from kthulu.services.children import Children
from kthulu.workspace.workspace import Workspace
from kthulu.workspace.worktrees import merge as merging
from kthulu.workspace.worktrees.merge import Merge, unmerged
from kthulu.workspace.worktrees.worktree import Worktree, list_worktrees, orphaned_worktrees

MAX_DIFF_CHARACTERS = 1_000_000
_REPORTING_TOOLS = ("Agent", "Team", "Skill")
_DIFF_HEADING = "\nIts changes:\n"
_USAGE = "/worktrees list, diff NAME, apply NAME [force], discard NAME"


async def prepare(workspace: Workspace, name: str, *, force: bool) -> Action:
    try:
        worktree = _named(workspace, name)
        worktree.claim()
        worktree.release()
        merge, diff = await asyncio.to_thread(_planned, workspace, worktree, force)
    except KthuluError as error:
        raise ToolError(str(error)) from None

    async def run() -> Output:
        try:
            worktree.claim()
            # The question may have been open for long, and the worktree is about to go.
            again = await asyncio.to_thread(Merge, worktree, _top(workspace), force=force)
            if (again.work, again.conflicts) != (merge.work, {}):
                raise ToolError("The files have just changed, so nothing was applied. Try again.")
            merge.apply()  # in one go, so that no interrupt finds the files half way
            removal = _removed(worktree, _top(workspace))
        except KthuluError as error:
            raise ToolError(str(error)) from None
        finally:
            worktree.release()
        done = f"Applied to the project: {report.listed(merge.files)}." if merge.files else ""
        return Output(f"{done or 'The project has all of it already.'}{removal}", diff=diff)

    paths = tuple(Path(change.path) for change in merge.changes)
    summary = f"{worktree.name}: {one_line(report.listed(merge.files)) or 'nothing new'}"
    detail = "\n".join(merge.files) if len(diff) > MAX_DIFF_CHARACTERS else ""
    return Action("write" if paths else "read", summary, run, paths, diff=diff, detail=detail)


async def command(workspace: Workspace, children: Children, context: Context, words: str) -> str:
    match words.lower().split():
        case [] | ["list"]:
            return await asyncio.to_thread(_listing, workspace)
        case ["diff", name]:
            merge = await asyncio.to_thread(Merge, _named(workspace, name), _top(workspace))
            diff = await asyncio.to_thread(merge.diff, merge.work)
            return f"{diff}{_conflicts(merge)}".rstrip("\n") or "It has changed no files."
        case ["apply", name, *more] if more in ([], ["force"], ["--force"]):
            name = _named(workspace, name).name
            call = ToolCall("Merge", {"worktree": name, "force": bool(more)})
            result = await children.perform(call, f"/worktrees apply {name}")
            if result.refused in ("user", "nobody"):
                cure = " Give --yes to apply it unasked." * (result.refused == "nobody")
                raise KthuluError(f"Nothing was applied, and the worktree stays.{cure}")
            if result.is_error:
                raise KthuluError(result.content.partition(_DIFF_HEADING)[0])
            return result.content
        case ["discard", name]:
            return await _discard(workspace, context, _named(workspace, name))
    raise UsageError(f"Use {_USAGE}.")


async def remind(workspace: Workspace, context: Context) -> None:
    """Tells the model and the user of worktrees that an interrupt or crash kept out of reports."""
    events = context.state.events
    told = [e.content for e in events if isinstance(e, ToolResult) and e.name in _REPORTING_TOOLS]
    told += (e.topic for e in events if isinstance(e, Note))
    told += (e.report for e in events if isinstance(e, BackgroundAgent))
    for each in list_worktrees(workspace.origin):
        if each.record.session != context.id or any(each.name in text for text in told):
            continue
        with suppress(UsageError):  # its agent is still at work
            each.claim()
            if held := await asyncio.to_thread(merging.remove_if_clean, each, _top(workspace)):
                text = f"A sub-agent left work. {report.waiting(each.name, held)}"
                context.emit(Note(text, f"worktree:{each.name}"))
                context.warn(merging.kept_notice(each, held))


def _planned(workspace: Workspace, worktree: Worktree, force: bool) -> tuple[Merge, str]:
    merge = Merge(worktree, _top(workspace), force=force)
    try:
        workspace.guard.all_writable({change.path for change in merge.work})
    except ToolError as error:
        raise ToolError(f"Nothing was applied. {error}") from None
    if merge.conflicts:
        cure = f"`kthulu worktrees apply {worktree.name} --force` takes the worktree's versions."
        said = f"Nothing was applied. {_conflicts(merge)} Make the two sides agree, or {cure}"
        raise ToolError(f"{said}{_DIFF_HEADING}{merge.diff(merge.work)}")
    diff = merge.diff(merge.changes)
    if len(diff) > MAX_DIFF_CHARACTERS:
        diff = f"{diff[:MAX_DIFF_CHARACTERS]}\n… (cut short)\n"
    return merge, diff


async def _discard(workspace: Workspace, context: Context, worktree: Worktree) -> str:
    worktree.claim()
    try:
        if held := await asyncio.to_thread(unmerged, worktree, _top(workspace)):
            question = f"Discard worktree {worktree.name}, with {held}? Undo cannot bring it back."
            answer = await context.ask(ApprovalRequest(question, "worktree"))
            if not answer.allowed:
                cure = " Give --yes to discard it unasked." * (answer.by == "nobody")
                raise KthuluError(f"Worktree {worktree.name} stays, with {held}.{cure}")
        return f"Discarded {worktree.name}.{_kept(worktree.remove())}"
    finally:
        worktree.release()


def _removed(worktree: Worktree, top: Path) -> str:
    with suppress(KthuluError, OSError):
        if held := merging.ignored_outputs(worktree, top):
            return f" The worktree stays in {worktree.top} until it is discarded, with {held}."
        return _kept(worktree.remove())
    return f" The worktree could not be removed from {worktree.top}."


def _kept(branch: str) -> str:
    return f" Its commits stay on the branch {branch}." if branch else ""


def _conflicts(merge: Merge) -> str:
    named = [f"{name} ({why})" for name, why in merge.conflicts.items()]
    return f"Conflicts: {report.listed(named)}." if named else ""


def _listing(workspace: Workspace) -> str:
    rows = []
    for each in list_worktrees(workspace.origin):
        made = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.record.created))
        state = "in use" if each.in_use else unmerged(each, _top(workspace)) or "nothing new"
        rows.append(f"{each.name}  {made}  {state}\n  {each.top}")
    for each in orphaned_worktrees():
        rows.append(
            f"{each.name} belongs to {each.record.repository}, which is gone. Move that back to "
            f"apply it, or copy what you need and delete it.\n  {each.top}"
        )
    return "\n".join(rows) or "This repository has no worktrees of Kthulu's."


def _named(workspace: Workspace, name: str) -> Worktree:
    known, name = list_worktrees(workspace.origin), name.strip()
    found = [each for each in known if each.name == name]
    found = found or [each for each in known if name and name in each.name]
    if len(found) != 1:
        names = ", ".join(each.name for each in found or known) or "none"
        raise UsageError(f"{one_line(name, 40)!r} does not name one worktree. There are: {names}.")
    return found[0]


def _top(workspace: Workspace) -> Path:
    return repo_root(workspace.root)
