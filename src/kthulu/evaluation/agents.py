"""Defines who attempts a task: Kthulu, another agent's command, or one plain completion."""

import asyncio
import ipaddress
import re
import shlex
import shutil
import time
import traceback
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, to_builtins

from kthulu.app.connect import Connector
from kthulu.app.session import open_session
from kthulu.config.load import SettingsSources
from kthulu.config.settings import Settings
from kthulu.core.session import Session
from kthulu.evaluation.results import SERVER_ERROR
from kthulu.evaluation.task import as_bytes
from kthulu.evaluation.task_copy import NOTHING, TaskCopy, copy_of
from kthulu.models.client import Client
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, ModelError, UsageError
from kthulu.protocol.extension import Connect, Halt
from kthulu.protocol.messages import Message, Usage
from kthulu.protocol.model import Profile, Reply, Request
from kthulu.runtime import http
from kthulu.runtime.folders import remove_tree
from kthulu.solver.code import opening_fence, unfenced
from kthulu.store import sessions
from kthulu.workspace.workspace import Workspace

TIME_LIMIT = "time limit"
CRASH = "crash"
NO_EXTRAS = {"hooks": {"enabled": False}, "memory": {"enabled": False}, "service": {"push_url": ""}}
"""A task runs without the user's hooks, memory and team server."""
_IRRELEVANT_SETTINGS = ("training", "service", "voice", "terminal", "hooks", "memory", "api_key")
_AFTER_THE_BODY = ("\n```", "\ndef ", "\nclass ", "\n#", "\nif ", "\nprint", "\nassert", "\n\n\n")
_FENCE = re.compile(r"^```[^\n]*\n(.*?)(?:^```|\Z)", re.MULTILINE | re.DOTALL)


class AgentInput(Struct, frozen=True):
    copy: TaskCopy
    settings: Mapping[str, Any]
    records: Path
    """The agent's log or output is saved in this folder."""


class AgentResult(Struct, frozen=True):
    model: str
    outcome: str
    answer: str
    seconds: float
    usage: Usage | None = None


async def refuse(request: ev.ApprovalRequest) -> ev.Approval:
    return ev.Approval("", False)


def relevant_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns all the settings that a task's result may depend on."""
    with copy_of(NOTHING) as empty:
        settings = SettingsSources(empty.root, given).loaded().settings
    values = to_builtins(settings, order="sorted")
    return {key: value for key, value in values.items() if key not in _IRRELEVANT_SETTINGS}


async def load_model(
    settings: Mapping[str, Any], emit: ev.Emit, agree: ev.Ask, *, warm: bool
) -> Profile:
    """Loads the model; with `warm` it also reads the fixed prefix, as it does in the REPL.

    This comes before any task, since a task's session would approve the model's download.
    """
    questions: list[asyncio.Task[None]] = []

    async def answer(request: ev.ApprovalRequest) -> None:
        allowed = False
        try:
            allowed = (await agree(request)).allowed
        finally:
            session.answer(request.id, allowed)

    def on_event(event: ev.Event) -> None:
        emit(event)
        if isinstance(event, ev.ApprovalRequest):
            questions.append(asyncio.create_task(answer(event)))

    settings = {**NO_EXTRAS, **settings}
    with copy_of(NOTHING) as empty:
        opened = open_session(empty.root, settings=settings, interactive=True, on_event=on_event)
        async with opened as session:
            model = await session.connect()
            if warm:
                await session.warm()
            return model.profile


async def kthulu(job: AgentInput, connect: Connect | None = None) -> AgentResult:
    async with _session(job, connect) as session:
        task, model, started = job.copy.task, session.model.profile.name, time.monotonic()
        timer = asyncio.get_running_loop().call_later(task.seconds, session.halt, Halt(TIME_LIMIT))
        try:
            result = await session.submit(task.prompt)
            answer, outcome = result.result, _outcome(result, session)
        except Exception:  # a fault of ours fails the task, not the night's run
            answer, outcome = traceback.format_exc(), CRASH
        finally:
            timer.cancel()
        return AgentResult(model, outcome, answer, time.monotonic() - started, session.state.usage)


async def command(line: str, job: AgentInput) -> AgentResult:
    """Runs another agent, which may reach only the model server since many phone home."""
    task = job.copy.task
    async with _server(job) as (profile, url, key, settings):
        variables = {
            "TASK_PROMPT": task.prompt,
            "TASK_FILES": "\n".join(job.copy.sources),
            "TASK_TEST": task.test,
            "MODEL_WINDOW": str(profile.window),
            "OPENAI_MODEL": profile.name,
            "OPENAI_BASE_URL": url,
            "OPENAI_API_BASE": url,
        }
        exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        # By a file, since every user of the machine can read a command line.
        secret = job.copy.scratch / ".key"
        secret.write_text(key or "none")
        script = f'export {exports} OPENAI_API_KEY="$(cat {shlex.quote(str(secret))})"\n{line}'
        ports = [] if settings.sandbox.network else [_loopback_port(url)]
        opened = {"sandbox": {"ports": ports, "readable": [str(secret)]}}
        started = time.monotonic()
        async with job.copy.sandbox(job.settings, opened) as run:
            status, output = await run(script, task.seconds)
        seconds = min(time.monotonic() - started, task.seconds)
    (job.records / "output.txt").write_text(output)
    if status in (126, 127) and job.copy.read() == job.copy.before:
        raise UsageError(f"The agent's command did not start: {output[-300:].strip()}")
    outcome = TIME_LIMIT if status is None else "failed" if status else "done"
    return AgentResult(profile.name, outcome, output, seconds)


async def plain(job: AgentInput) -> AgentResult:
    """Runs the baseline: one request that shows the file, with no tools, checks or retry."""
    task, name = job.copy.task, next(iter(job.copy.sources), "")
    code, fence = job.copy.before.get(name, ""), opening_fence(name)
    async with _server(job) as (profile, url, key, settings):
        # A small model would talk around the code, so it is made to go on from the stub.
        continues = task.stub and profile.driver == "guided"
        if continues:
            begun = (Message("user", task.prompt), Message("assistant", fence + code.rstrip()))
            request = Request(begun, temperature=0, stop=_AFTER_THE_BODY)
        else:
            text = f"{fence}{code}```\n{task.prompt}\nReply with the whole file."
            request = Request((Message("user", text),), temperature=0)
        client = Client(http.endpoint(url, key, settings.server), profile)
        started = time.monotonic()
        reply, outcome = await _completion(client, request, task.seconds)
        seconds = time.monotonic() - started
    if name and outcome == "done" and not task.answer_matches:
        if continues:
            written = unfenced(reply.text, "```", code.rstrip())
        else:
            written = max(_FENCE.findall(reply.text), key=len, default=reply.text)
        # As HumanEval is scored: after the stub, whose imports and helpers the reply may leave out.
        job.copy.write({name: f"{code}\n{written}" if task.stub else written})
    (job.records / "output.txt").write_bytes(as_bytes(reply.text))
    return AgentResult(profile.name, outcome, reply.text, seconds, reply.usage)


async def complete(request: Request, settings: Mapping[str, Any], seconds: float) -> Reply:
    """Sends one request to the model that the settings name."""
    with copy_of(NOTHING) as empty:
        async with _server(AgentInput(empty, settings, empty.scratch)) as (profile, url, key, own):
            client = Client(http.endpoint(url, key, own.server), profile)
            reply, outcome = await _completion(client, request, seconds)
    if outcome != "done":
        cause = reply.text or outcome
        raise KthuluError(f"{profile.name} gave no answer ({cause}). Check it, and run this again.")
    return reply


async def _completion(client: Client, request: Request, seconds: float) -> tuple[Reply, str]:
    reply = Reply()
    try:
        async with asyncio.timeout(seconds), aclosing(client.stream(request)) as stream:
            async for chunk in stream:
                reply = chunk if isinstance(chunk, Reply) else reply
    except TimeoutError:
        return reply, TIME_LIMIT
    except ModelError as error:
        return Reply(str(error)), SERVER_ERROR
    return reply, "done"


@asynccontextmanager
async def _session(job: AgentInput, connector: Connect | None = None) -> AsyncIterator[Session]:
    """Opens a connected session, and afterwards moves its logs out of the user's sessions."""
    log = None
    try:
        # The task's timeout is the turn's budget, or a search would be cut off with its result.
        budget = {"seconds": job.copy.task.seconds, **job.settings.get("budget", {})}
        settings = {**NO_EXTRAS, **job.settings, "budget": budget}
        model = settings.get("model")  # as a flag, so that no tier takes its place
        async with open_session(job.copy.root, model=model, yes=True, settings=settings) as session:
            log = sessions.log_path(session.id)
            await session.connect(connector)
            yield session
    finally:
        if log is not None:
            with suppress(FileNotFoundError):
                shutil.move(log, job.records / "log.jsonl")
                shutil.move(log.with_suffix("") / "agents", job.records / "log" / "agents")
            remove_tree(log.with_suffix(""))


@asynccontextmanager
async def _server(job: AgentInput) -> AsyncIterator[tuple[Profile, str, str | None, Settings]]:
    """Yields the server that Kthulu would use; a boss's key is valid only for chat."""
    loaded = SettingsSources(job.copy.root, job.settings).loaded()
    connector = Connector(loaded, Workspace(job.copy.root, job.copy.scratch))
    try:
        async with _session(job, connector) as session:
            profile = session.model.profile
        url, key = profile.base_url, loaded.settings.for_model(profile.name).api_key
        if leased := connector.lease.model:
            url, key = leased.chat.url, leased.key
        yield profile, url, key, loaded.settings
    finally:
        await connector.lease.close()


def _outcome(result: ev.Result, session: Session) -> str:
    if result.outcome == "stopped" and result.result == TIME_LIMIT:
        return TIME_LIMIT
    last = [e for e in session.state.events if isinstance(e, ev.Retry | ev.AssistantMessage)][-1:]
    gave_up = result.outcome == "failed" and any(isinstance(each, ev.Retry) for each in last)
    return SERVER_ERROR if gave_up else result.outcome


def _loopback_port(url: str) -> int:
    parts = urlsplit(url)
    with suppress(ValueError):
        if parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback:
            return parts.port or (443 if parts.scheme == "https" else 80)
    raise UsageError(
        f"Another agent reaches only this machine's loopback, and the server is at {url}. "
        "Forward a port to it (ssh -L), or open the network with --set sandbox.network=true."
    )
