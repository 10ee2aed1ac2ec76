"""Has a model turn a commit's message into a user's request that does not give the fix away."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kthulu.config.home import write_private
from kthulu.core.prompts import read_prompt
from kthulu.evaluation import agents
from kthulu.evaluation.history import suite
from kthulu.evaluation.history.suite import Commit
from kthulu.evaluation.task import as_text
from kthulu.evaluation.task_copy import diff
from kthulu.models.dialects.lenient import sole_value
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Request
from kthulu.protocol.text import well_formed
from kthulu.workspace import git
from kthulu.workspace.checks.testfiles import is_test

MAX_SHOWN, MIN_WORDS = 6000, 5
_SCHEMA = {
    "type": "object",
    "properties": {"request": {"type": "string"}},
    "required": ["request"],
    "additionalProperties": False,
}


async def with_complaint(commit: Commit, repository: str, settings: Mapping[str, Any]) -> Commit:
    """A complaint is written once, so that every model gets the same. An unusable one is empty."""
    path = suite.folder() / "complaints" / f"{commit.id}.txt"
    if not path.exists():
        write_private(path, (await _write(commit, Path(repository), settings)).encode())
    return replace(commit, complaint=path.read_text("utf-8-sig", "replace").strip())


async def _write(commit: Commit, folder: Path, settings: Mapping[str, Any]) -> str:
    """The model is not shown the code's change, so only the message could tell it the fix."""
    tests = [each for each in commit.changes if is_test(each.path)]
    data = git.blobs(folder, [id for each in tests for id in (each.old, each.new)])
    before = {each.path: as_text(data.get(each.old, b"")) for each in tests}
    after = {each.path: as_text(data.get(each.new, b"")) for each in tests}
    shown = well_formed(diff(before, after))[:MAX_SHOWN]
    text = read_prompt(__file__, "complaint", message=commit.message[:MAX_SHOWN], tests=shown)
    request = Request(
        (Message("user", text),), max_tokens=600, temperature=0, schema=_SCHEMA, reasoning_tokens=0
    )
    answer = sole_value((await agents.complete(request, settings, suite.SECONDS)).text)
    written = answer.get("request") if isinstance(answer, dict) else None
    if not isinstance(written, str) or len(written.split()) < MIN_WORDS:
        return ""
    return "" if any(line in written for line in commit.new_lines) else well_formed(written)
