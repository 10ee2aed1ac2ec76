"""Carries out a plan on the project in memory, one small request at a time."""

import re

from kthulu.guided import additions, calls, code, mentions, refactor
from kthulu.guided.plan import MOST_TARGETS, Plan, plan
from kthulu.guided.project import Piece, is_settings, whole_word
from kthulu.guided.steps import Step
from kthulu.guided.writer import Writer
from kthulu.workspace.checks.testfiles import is_test

SHOWN_RIVALS = 1400
"""Characters."""
_CALLERS = r"callers?|call sites?|calls it|uses it|(?:all|its|the) (?:uses|usages|calls)"


class Changes:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._project, self._asker = writer, writer.project, writer.asker
        self._task = writer.task
        """The part that is being carried out."""
        self._done: list[Piece] = []

    async def make(self, steps: list[Step]) -> None:
        """All of it, or nothing if it would leave a file that no longer parses."""
        project = self._project
        for step in steps:
            self._task = step.task
            # An earlier step may have made what this one speaks of.
            await self._carry_out(plan(step.task, project) if project.changed else step.plan)
        sound = (path for path, old in project.changed.items() if code.parses(path, old or ""))
        if not all(code.parses(path, project.text(path)) for path in sound):
            project.changed.clear()

    async def _carry_out(self, planned: Plan) -> None:
        project, writer, task, pieces = self._project, self._writer, self._task, planned.pieces
        match planned.kind:
            case "create":
                for path in planned.names:
                    await writer.sample(additions.file(path, pieces, task, project))
            case "rename":
                self._rename(*planned.names)
            case "move":
                refactor.move(pieces[0], planned.names[0], project)
            case "remove":
                await self._remove(pieces)
            case "strip":
                spellings = f"{planned.names[0]}|{planned.names[0].replace('-', '_')}"
                for piece in pieces:
                    await self._strip(piece, planned.names[0], re.compile(rf"\b(?:{spellings})\b"))
            case "option":
                await self._option(planned.names[0], *pieces[::-1])
            case "add":
                await writer.sample(
                    additions.definition(planned.names[0], pieces[0], task, project)
                )
                self._done += project.defining(planned.names[0])[:1]
            case "extend":
                await writer.sample(additions.settings(pieces[0].path, task, project))
            case "rewrite":
                await self._rewrite_all(pieces)
            case _ if pieces:
                rivals = [piece for piece in pieces if piece not in self._done] or pieces
                # Work that failed, or could not be done, may have been in the wrong place.
                order = [await self._among(rivals), *rivals[:2], *rivals]
                for piece in list(dict.fromkeys(order[task.attempt % 4 :] or order))[:2]:
                    if await self._rewrite_all([piece]) or piece.kind == "setting":
                        break

    async def _among(self, rivals: list[Piece]) -> Piece:
        """They come with the likeliest first."""
        if all(is_settings(piece.path) for piece in rivals):
            # In doubt, a small model takes the last choice.
            labels = {piece.label: piece for piece in reversed(rivals)}
            question = "\n".join(labels) + f"\n\nTask: {self._task.text}"
            return labels[await self._asker.choose("place", question, list(labels))]
        named = {piece.name: piece for piece in reversed(rivals) if piece.name}
        if len(named) < 2 or not rivals[0].name:
            return rivals[0]
        share = max(SHOWN_RIVALS // len(rivals), 80)
        texts = (piece.flat[:share] for piece in rivals if piece.name)
        shown = code.fenced(rivals[0].path, "\n\n".join(texts))
        kind = "function" if all(p.kind == "function" for p in named.values()) else "definition"
        return named.get(await self._asker.name(f"{shown}\n{self._task.text}", kind), rivals[0])

    async def _rewrite_all(self, pieces: list[Piece]) -> bool:
        project, whole, done = self._project, self._writer.task, len(self._done)
        for piece in pieces:
            task = self._task.about(piece.name, [each.name for each in pieces])
            if not await self._change(piece, task) and (pieces[1:] or self._task is not whole):
                self._asker.warn(f"The model did not manage to change {piece.name or piece.path}.")
        if self._task is whole:  # otherwise another step sees to the callers
            for old in pieces:
                await self._follow(old, project.current(old))
        return len(self._done) > done

    async def _follow(self, old: Piece, new: Piece) -> None:
        wanted = self._task.says(_CALLERS) and old.text != new.text
        if new.kind == "function" and (wanted or calls.contract(new) != calls.contract(old)):
            told = f"{self._task.text}\n`{new.name}` has changed. Update the code that calls it."
            for caller in [p for p in self._users(new.name) if p not in self._done][:MOST_TARGETS]:
                caller = self._project.current(caller)
                lines = [each for each in caller.text.split("\n") if f"{new.name}(" in each]
                asked = f"{code.fenced(new.path, new.text)}\n{told}"
                fault, sample = "This line calls it the old way:", self._task.attempt
                if len(lines) != 1 or not await self._writer.line(
                    caller, lines[0], asked, fault, sample
                ):
                    await self._change(caller, told, new)

    async def _option(self, flag: str, entry: Piece, user: Piece | None = None) -> None:
        task, name = self._task.text, flag.replace("-", "_")
        if user and await self._parameter(user, name):
            task += f"\nAdd the option, and pass its value to `{user.name}`."
        await self._change(entry, task)

    async def _change(self, piece: Piece, task: str, *shown: Piece, parameter: str = "") -> bool:
        project, writer = self._project, self._writer
        piece = project.current(piece)
        if not shown and re.search(r"param|argument|\b(?:takes?|accepts?|pass)\b|\w=", task):
            parameter = parameter or calls.asked_for(writer.task.text)
        parameter = parameter if calls.lacks(piece, parameter) else ""
        if parameter and (whole := calls.passing_on(piece, parameter, project)):
            done = writer.accept(piece.path, code.replaced(project, piece, whole))
        else:
            done = await writer.rewrite(piece, task, shown or self._done, parameter=parameter)
        if not done:
            return False
        self._done.append(new := project.current(piece))
        for callee, name in calls.overfed(new, project) if len(self._done) <= MOST_TARGETS else ():
            await self._parameter(callee, name, new)
        return True

    async def _parameter(self, piece: Piece, name: str, *shown: Piece) -> bool:
        own = f"Give `{piece.name}` an optional parameter `{name}` and use it."
        task = f"{own} It is for this: {self._writer.task.text}"
        return await self._change(piece, task, *shown, parameter=name)

    def _rename(self, old: str, new: str) -> None:
        project = self._project
        called = re.compile(rf"(?<![\w.]){re.escape(new)}(?:\(|\.\w)")
        if both := [p for p in project.mentioning(old) if called.search(project.text(p))]:
            self._asker.warn(f"{both[0]} uses `{new}` already. Check that the two do not clash.")
        refactor.rename(old, new, project)

    async def _remove(self, pieces: list[Piece]) -> None:
        project = self._project
        for piece in pieces:
            refactor.remove(piece, project)
            if project.defining(piece.name):  # another of that name is still in use
                continue
            refactor.unlist(piece.name, project)
            use = mentions.use_of(piece)
            users = [
                user
                for user in self._users(piece.name, tests=True)
                if any(mentions.in_line(use, line) for line in user.text.split("\n"))
            ]
            for user in users[: 2 * MOST_TARGETS]:
                if is_test(user.path) and user.kind == "function" and "test" in user.name.lower():
                    refactor.remove(user, project)
                else:
                    await self._strip(project.current(user), piece.name, use)

    async def _strip(self, piece: Piece, word: str, use: re.Pattern[str]) -> None:
        """Dropping the lines about it is enough, unless that breaks the code."""
        kept = refactor.without_lines_about(use, piece.text)
        text = code.replaced(self._project, piece, kept)
        returns = piece.text.count("return") == kept.count("return")
        if not (returns and kept.strip() and self._writer.accept(piece.path, text)):
            await self._writer.rewrite(
                piece, f"{self._task.text}\nIt must not use `{word}` any more."
            )

    def _users(self, name: str, *, tests: bool = False) -> list[Piece]:
        project, word = self._project, whole_word(name)
        paths = [
            p for p in project.mentioning(name) if p in project.sources or (tests and is_test(p))
        ]
        pieces = [p for path in paths for p in project.pieces(path) if p.kind != "class"]
        used = (p for p in pieces if p.name != name and not p.is_import)
        return [piece for piece in used if word.search(piece.text)]
