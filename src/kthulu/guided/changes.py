"""Carries out a plan on the project in memory, one small request at a time."""

import re
from collections.abc import Sequence

from kthulu.guided import additions, refactor, references, rewriting, signatures
from kthulu.guided.intent import MAX_TARGETS
from kthulu.guided.plan import Plan
from kthulu.guided.writer import Writer
from kthulu.protocol.errors import ModelError
from kthulu.solver import code
from kthulu.solver.project import Piece, is_settings, whole_word
from kthulu.workspace.checks.testfiles import is_test

MAX_SHOWN = 1400
"""Characters of the candidates that the model chooses among."""


class Changes:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._task = writer, writer.task
        self._project, self._asker = writer.project, writer.asker
        self._done: list[Piece] = []
        """The new versions of the pieces that have changed so far."""

    async def make(self, plan: Plan) -> None:
        """Makes all of the changes, or none if a file would no longer parse."""
        project = self._project
        await self._carry_out(plan)
        sound = (path for path, old in project.changed.items() if code.parses(path, old or ""))
        if not all(code.parses(path, project.text(path)) for path in sound):
            project.changed.clear()

    async def _carry_out(self, plan: Plan) -> None:
        project, writer, task, (kind, pieces, names) = self._project, self._writer, self._task, plan
        match kind:
            case "create":
                for path in names:
                    self._put(path, await writer.write(additions.file(path, pieces, task, project)))
            case "rename":
                self._rename(pieces, *names)
            case "move":
                refactor.move(pieces[0], names[0], project)
            case "remove":
                await self._remove_if_confirmed(pieces)
            case "remove_flag":
                await self._remove_flag_if_confirmed(pieces[0], names[0])
            case "add_option":
                await self._add_option(names[0], *pieces)
            case "add_function":
                await self._add_function(names[0], *pieces)
            case "add_setting":
                path = pieces[0].path
                self._put(path, await writer.write(additions.settings(path, task, project)))
            case "rewrite":
                await self._rewrite_all(pieces)
                self._warn_of_callers(pieces)
            case _ if pieces:
                await self._rewrite_one_of(pieces)

    async def _rewrite_one_of(self, candidates: Sequence[Piece]) -> None:
        # If the model can change nothing in the place that it chose, the next one gets a try.
        for piece in list(dict.fromkeys([await self._choose(candidates), *candidates]))[:2]:
            if await self._rewrite_all([piece]) or piece.kind == "setting":
                break

    async def _choose(self, candidates: Sequence[Piece]) -> Piece:
        if all(is_settings(piece.path) for piece in candidates):
            # In doubt, a small model takes the last choice, so the likeliest goes there.
            labels = {piece.label: piece for piece in reversed(candidates)}
            question = "\n".join(labels) + f"\n\nTask: {self._task.text}"
            return labels[await self._asker.choose("place", question, list(labels))]
        named = {piece.name: piece for piece in reversed(candidates) if piece.name}
        if len(named) < 2 or not candidates[0].name:
            return candidates[0]
        share = max(MAX_SHOWN // len(candidates), 80)
        texts = (piece.flat[:share] for piece in candidates if piece.name)
        shown = code.fenced(candidates[0].path, "\n\n".join(texts))
        kind = "function" if all(p.kind == "function" for p in named.values()) else "definition"
        return named.get(await self._asker.name(f"{shown}\n{self._task.text}", kind), candidates[0])

    async def _rewrite_all(self, pieces: Sequence[Piece]) -> bool:
        task, before = self._task, len(self._done)
        name = task.new_name if task.new_name.isidentifier() else ""
        parameter = name if task.action == "add_parameter" else ""
        if parameter:  # a function can pass it on only to one that takes it already
            pieces = sorted(pieces, key=lambda p: sum(f"{o.name}(" in p.text for o in pieces))
        # Given all of the prompt, a small model tries to do all of it in each piece.
        clauses = task.clauses([p.name if p.name in task.words else p.parent for p in pieces])
        for n, piece in enumerate(pieces):
            instruction = clauses[n] if clauses and not parameter else task.text
            if clauses and n and not parameter:
                instruction = f"Done already: {' '.join(clauses[:n])}\nStill to do: {instruction}"
            field = name if task.action == "add_field" and piece == pieces[0] else ""
            changed = await self._rewrite(piece, instruction, parameter=parameter, only_about=field)
            if not changed and pieces[1:]:
                self._asker.warn(f"The model did not manage to change {piece.name or piece.path}.")
        for old in pieces:
            await self._update_callers(old, self._project.current(old))
        return len(self._done) > before

    async def _rewrite(
        self,
        piece: Piece,
        instruction: str,
        *shown: Piece,
        parameter: str = "",
        only_about: str = "",
    ) -> bool:
        project, writer = self._project, self._writer
        piece = project.current(piece)
        parameter = parameter if signatures.lacks(piece, parameter) else ""
        if parameter and (whole := signatures.passing_on(piece, parameter, project)):
            text = writer.checked(piece.path, code.replaced(project, piece, whole))
        else:
            request = rewriting.request(
                piece,
                instruction,
                self._task,
                project,
                shown=shown or self._done,
                parameter=parameter,
                only_about=only_about,
            )
            text = await writer.write(request)
            lines = code.busiest(piece.text) if piece.kind == "function" else []
            if text is None and lines and self._task.action in ("edit", "fix_checks"):
                text = await writer.line(
                    piece, lines[0], request.prompt, "This line has to change:"
                )
        if not self._put(piece.path, text):
            return False
        self._done.append(new := project.current(piece))
        if len(self._done) <= MAX_TARGETS:
            for callee, name in signatures.missing_parameters(new, project):
                await self._add_parameter(callee, name, new)
        return True

    async def _update_callers(self, old: Piece, new: Piece) -> None:
        if new.kind != "function" or signatures.contract(new) == signatures.contract(old):
            return
        instruction = f"{self._task.text}\n`{new.name}` has changed. Update the code that calls it."
        prompt = f"{code.fenced(new.path, new.text)}\n{instruction}"
        for caller in [p for p in self._users(new.name) if p not in self._done][:MAX_TARGETS]:
            caller, text = self._project.current(caller), None
            lines = [each for each in caller.text.split("\n") if f"{new.name}(" in each]
            if len(lines) == 1:
                lead = "This line calls it the old way:"
                text = await self._writer.line(caller, lines[0], prompt, lead)
            if not self._put(caller.path, text):
                await self._rewrite(caller, instruction, new)

    def _warn_of_callers(self, pieces: Sequence[Piece]) -> None:
        """The model may have left a caller out of its targets that the user wants changed too."""
        handled = {piece.name for piece in (*pieces, *self._done)}
        callers = {user.name for piece in pieces for user in self._users(piece.name)} - handled
        if self._done and (named := sorted(callers.intersection(self._task.words))):
            self._asker.warn(f"The prompt also names {', '.join(named)}, which was not changed.")

    async def _add_function(self, name: str, after: Piece, *callers: Piece) -> None:
        project, task = self._project, self._task
        text = await self._writer.write(additions.definition(name, after, task, project))
        if not self._put(after.path, text):
            return
        for caller in map(project.current, callers):
            shown = project.defining(name)[:1]
            request = rewriting.request(caller, task.text, task, project, shown=shown)
            text = await self._writer.sample(request, 0)
            # The prompt may have named it only as a neighbour or a pattern to follow.
            if text and text.count(f"{name}(") > project.text(caller.path).count(f"{name}("):
                project.put(caller.path, text)

    async def _add_option(self, flag: str, entry: Piece, user: Piece | None = None) -> None:
        instruction = self._task.text
        if user and await self._add_parameter(user, flag.replace("-", "_")):
            instruction += f"\nAdd the option, and pass its value to `{user.name}`."
        await self._rewrite(entry, instruction, only_about=flag.partition("-")[0])

    async def _add_parameter(self, piece: Piece, name: str, *shown: Piece) -> bool:
        own = f"Give `{piece.name}` an optional parameter `{name}` and use it."
        instruction = f"{own} It is for this: {self._task.text}"
        return await self._rewrite(piece, instruction, *shown, parameter=name)

    def _rename(self, meant: Sequence[Piece], old: str, new: str) -> None:
        project = self._project
        if others := references.namesakes(meant, project):
            raise ModelError(
                f"Nothing was renamed: `{old}` is also defined elsewhere ({others[0].label}), and "
                "their uses cannot be told apart by text. To rename all of them, name no class or "
                "file. To rename one, use your editor."
            )
        scopes = {(piece.path, piece.parent) for piece in project.defining(old)}
        if taken := [p.path for p in project.defining(new) if (p.path, p.parent) in scopes]:
            raise ModelError(f"Nothing was renamed: {taken[0]} defines `{new}` already.")
        called = re.compile(rf"(?<![\w.]){re.escape(new)}(?:\(|\.\w)")
        if both := [p for p in project.mentioning(old) if called.search(project.text(p))]:
            self._asker.warn(f"{both[0]} uses `{new}` already. Check that the two do not clash.")
        refactor.rename(old, new, project)

    async def _remove_if_confirmed(self, pieces: Sequence[Piece]) -> None:
        """One choice of a weak model deletes nothing: a second answer has to agree."""
        name = (await self._asker.removal(self._task.text)).rpartition(".")[2]
        match [piece for piece in pieces if piece.name == name == pieces[0].name]:
            case []:
                await self._rewrite_one_of(pieces)
            case [piece]:
                await self._remove(piece)
                if others := [each.name for each in pieces if each != piece]:
                    self._asker.warn(f"Only {name} is removed, and not {', '.join(others)}.")
            case [one, other, *_]:
                raise ModelError(
                    f"Nothing was removed: `{name}` is defined more than once "
                    f"({one.label}; {other.label}). Name its class or its file."
                )

    async def _remove(self, piece: Piece) -> None:
        project = self._project
        refactor.remove(piece, project)
        if project.defining(piece.name):  # another of that name is still in use
            return
        refactor.unlist(piece.name, project)
        use = references.use_of(piece)
        users = [
            user
            for user in self._users(piece.name, tests=True)
            if any(references.in_line(use, line) for line in user.text.split("\n"))
        ]
        for user in users[: 2 * MAX_TARGETS]:
            if is_test(user.path) and user.kind == "function" and "test" in user.name.lower():
                refactor.remove(user, project)
            else:
                await self._remove_uses(project.current(user), piece.name, use)

    async def _remove_flag_if_confirmed(self, piece: Piece, flag: str) -> None:
        if (await self._asker.removal(self._task.text)).lstrip("-") == flag.lstrip("-"):
            spellings = "|".join(re.escape(flag[2:].replace("-", dash)) for dash in "-_")
            await self._remove_uses(piece, flag, re.compile(rf"\b(?:{spellings})\b"))
        else:
            await self._rewrite_all([piece])

    async def _remove_uses(self, piece: Piece, word: str, use: re.Pattern[str]) -> None:
        """Drops the lines that use it. If that breaks the code, the model rewrites the piece."""
        kept = refactor.without_lines_about(use, piece.text)
        text = self._writer.checked(piece.path, code.replaced(self._project, piece, kept))
        still_returns = piece.text.count("return") == kept.count("return")
        if not (still_returns and kept.strip() and self._put(piece.path, text)):
            await self._rewrite(piece, f"{self._task.text}\nIt must not use `{word}` any more.")

    def _users(self, name: str, *, tests: bool = False) -> list[Piece]:
        project, word = self._project, whole_word(name)
        paths = [
            p for p in project.mentioning(name) if p in project.sources or (tests and is_test(p))
        ]
        pieces = [p for path in paths for p in project.pieces(path) if p.kind != "class"]
        used = (p for p in pieces if p.name != name and not p.is_import)
        return [piece for piece in used if word.search(piece.text)]

    def _put(self, path: str, text: str | None) -> bool:
        if text is not None:
            self._project.put(path, text)
        return text is not None
