"""Tells the model and the user about masked values and withheld variables.

The masking itself is the session's, so that nothing can go round it.
"""

import asyncio
import re
from contextlib import aclosing, suppress

from msgspec.structs import replace

from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import UserMessage
from kthulu.protocol.extension import Context, Deny, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.services import Services
from kthulu.workspace.grep import grep
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under
from kthulu.workspace.secrets.dotenv import is_secret_file
from kthulu.workspace.secrets.values import MASK
from kthulu.workspace.workspace import Workspace

SEARCH_TIMEOUT_SECONDS = 2
MAX_NAMES = 8
_REENCODING = {"od", "xxd", "hexdump", "hd", "rev", "fold", "base32", "basenc", "uuencode"}
_EXPLANATION = (
    "[Each [secret:…] hides a value from you. Programs get the real one. "
    "In Edit and Write, leave the mask as it is to keep the value.]"
)


def create(services: Services) -> list[Extension]:
    return [Secrets(services.workspace)]


class Secrets(Extension):
    def __init__(self, workspace: Workspace) -> None:
        self._guard, self._shell = workspace.guard, workspace.shell
        self._explained = self._searched = False
        self._named: set[str] = set()

    async def on_prompt(self, context: Context, prompt: str) -> str:
        masker = self._guard.masker
        if "@" in prompt:  # an attachment may quote any of them
            await masker.search_if_due()
        if (masked := masker(UserMessage(prompt)).text) != prompt:
            masks = ", ".join(dict.fromkeys(re.findall(MASK, masked)))
            text = f"The prompt holds a secret, so the model gets {masks}. See sandbox.unmasked."
            context.warn(text)
        return prompt

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        masker = self._guard.masker
        await masker.search_if_due()
        if reason := _reencodes_secret(action.command, self._guard):
            return Deny.because(f"{reason}, which would get its values past masking", "Use Read.")
        used = str(call.arguments)
        if action.effect == "read" or call.name in ("Edit", "Write"):  # those put the value back
            used = _without_search_patterns(action.command) if action.command else str(action.paths)
        mask = next(filter(masker.is_mask, re.findall(MASK, used)), "")
        if mask and (action.command or action.paths or call.name.startswith("mcp__")):
            return Deny.because(
                f"{mask} is a mask, and would be used in place of the real value",
                "Have the program load the value, or change its file with Edit.",
            )
        return None

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        notes = []
        masks = re.findall(MASK, output.content)
        if not self._explained and any(map(self._guard.masker.is_mask, masks)):
            self._explained = True
            notes.append(_EXPLANATION)
        if names := await self._withheld_causes(call, action, output):
            listed = ", ".join(names[:MAX_NAMES])
            notes.append(
                f"[Sandbox: commands do not get the user's {listed}. If this one needs that, "
                "the user can list it in sandbox.variables.]"
            )
            if not self._named.issuperset(names):
                self._named.update(names)
                context.warn(
                    f"The sandbox withholds {listed} from commands. To pass a variable on, list "
                    "it in sandbox.variables."
                )
        return replace(output, content="\n".join([output.content, *notes])) if notes else output

    async def _withheld_causes(self, call: ToolCall, action: Action, output: Output) -> list[str]:
        """Returns the withheld variables that may be why a command failed."""
        is_command = action.command or call.name == "Job"
        if not is_command or not (withheld := self._shell.withheld()):
            return []
        # `a | tail` hides a failure, but what only looks at files just quotes the name.
        ran = action.effect != "read" or call.name == "Job"
        said = " ".join(re.findall(r"(?:\$\{?|printenv )\w+", action.command))
        if ran:
            said += f" {action.command} {output.content}" if output.is_error else ""
            said += f" {output.content[-600:]}"
        words = set(re.findall(r"\w+", said))
        if names := [name for name in withheld if name in words]:
            return names
        if ran and output.is_error and not self._searched:
            self._searched = True
            return await self._used_in_project(withheld)
        return []

    async def _used_in_project(self, names: list[str]) -> list[str]:
        root, found = self._guard.root, set[str]()
        pattern = rf"\b(?:{'|'.join(name for name in names if name.isidentifier()) or '0^'})\b"
        with suppress(TimeoutError, ToolError):
            async with asyncio.timeout(SEARCH_TIMEOUT_SECONDS):
                files = await asyncio.to_thread(files_under, root, self._guard)
                async with aclosing(grep(pattern, root, files)) as hits:
                    async for hit in hits:
                        found.update(re.findall(pattern, hit.text))
        return sorted(found)


def _without_search_patterns(command: str) -> str:
    """Returns a command's words, except what it greps for, which may well be a mask's text."""
    if not re.search(MASK, command):
        return command
    from kthulu.workspace.shell_syntax import parse

    line = parse(command)
    kept = [word.text for word in line.reads]
    for part in line.parts:
        words = part.texts[1:] if part.texts[:1] == ["git"] else part.texts
        patterns = []
        if words and words[0] in ("grep", "egrep", "fgrep", "rg"):
            operands = [i for i, word in enumerate(words) if not re.match(r"-|\d+$", word)]
            patterns = [i + 1 for i, word in enumerate(words) if word == "-e"] or operands[1:2]
        kept += (word for i, word in enumerate(words) if i not in patterns)
    return " ".join(kept)


def _reencodes_secret(command: str, guard: Guard) -> str:
    """Says how a command would print a secret file in a form that masking cannot recognize."""
    if _REENCODING.isdisjoint(re.findall(r"\w+", command)) or "*" in guard.sandbox.unmasked:
        return ""
    from kthulu.workspace.shell_syntax import parse

    line = parse(command)
    programs = [part.texts[0].rpartition("/")[2] for part in line.parts if part.words]
    words = [*line.reads, *(word for part in line.parts for word in part.words)]
    files = [word.text for word in words if is_secret_file(word.text)]
    program = next(filter(_REENCODING.__contains__, programs), "")
    return f"this runs {program} on {files[0]}" if program and files else ""
