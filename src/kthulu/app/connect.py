"""Decides which model a session talks to, and wraps it for the way it is driven."""

import asyncio
import os
import re
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kthulu.config.load import ENVIRONMENT, LoadedSettings
from kthulu.config.settings import Settings
from kthulu.models import discovery
from kthulu.models.client import Client
from kthulu.models.dialects.model import Dialects
from kthulu.models.failures import NeedsTokenError
from kthulu.models.profiles import profile_for
from kthulu.models.retry import Retrying, RetryPolicy
from kthulu.protocol.errors import ModelBusyError, ModelError, UsageError
from kthulu.protocol.events import Event, Notice, Setup, TurnComplete, UserMessage
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.model import MCP_CLIENT, Model
from kthulu.runtime import http
from kthulu.runtime.tokens import VARIABLE
from kthulu.services import Services
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.boss.model import BossModel


class Connector:
    def __init__(self, loaded: LoadedSettings, workspace: Workspace) -> None:
        self._loaded, self._workspace = loaded, workspace
        self.services: Services | None = None
        """This is unset when the model is wanted for something other than a session."""
        self.settings = loaded.settings
        """These are the settings that the present model was chosen by."""
        self.named = {k for k, origin in loaded.origins.items() if origin in ("flag", *ENVIRONMENT)}
        """These are the keys of the settings that a flag or an environment variable gave."""
        self.lease = SessionLease()

    async def __call__(self, context: Context) -> Model:
        settings = self._resumed_settings(context)
        try:
            return await self._connect(settings, context)
        except http.UnreachableError:
            if settings.base_url == self._loaded.settings.base_url:
                raise
            raise ModelError(
                f"Cannot reach {settings.base_url}, which this session used before. "
                "Start that server, or name another with --base-url or --model."
            ) from None

    async def switch(self, context: Context, **changes: object) -> None:
        """Go on with other settings, such as `model` or `context_window`."""
        await context.connect(partial(self._connect, replace(self.settings, **changes)))

    async def _connect(self, settings: Settings, context: Context) -> Model:
        self.lease.mark_idle()
        model = await self._unwrapped_model(settings, context)
        self.settings = replace(settings, model=model.profile.name)
        if model.profile.base_url:
            self.settings = replace(self.settings, base_url=model.profile.base_url)
        if model.profile.driver == "guided":
            return self._guided(Retrying(model, settings.server), context)
        return Retrying(Dialects(model, self._knows), settings.server)

    def _guided(self, model: Model, context: Context) -> Model:
        from kthulu.guided.driver import GuidedModel

        return GuidedModel(model, context, self._workspace.guard, self.services)

    def _knows(self, tool: str) -> bool:
        return self.services is not None and self.services.session.pipeline.toolbox.knows(tool)

    def _resumed_settings(self, context: Context) -> Settings:
        """Returns settings for a resumed session's last model, unless the user names another."""
        settings, named = self._loaded.settings, self.named
        setup = next((e for e in reversed(context.state.events) if isinstance(e, Setup)), None)
        if setup is None or setup.profile.name == MCP_CLIENT or "model" in named:
            return settings
        before = setup.profile
        if settings.base_url and address(settings, settings.base_url).url == before.base_url:
            return settings if "base_url" in named else replace(settings, model=before.name)
        if "base_url" in named:
            return settings
        return replace(settings, model=before.name, base_url=before.base_url or None, api_key=None)

    async def _unwrapped_model(self, settings: Settings, context: Context) -> Model:
        server: discovery.Server | None
        if settings.base_url:
            server = await _probe_with_retries(address(settings, settings.base_url), context)
        else:
            server = await discovered(settings)
        if server is None or server.is_boss:
            from kthulu.app.embedded import load_on_boss

            model = await load_on_boss(server, settings, context, self._workspace)
            await self.lease.hold(model)
            return model
        chosen, to = server.choose(settings.model), server.endpoint
        own = settings.for_model(chosen.name)
        served = await discovery.describe(server, chosen, window_is_set=bool(own.context_window))
        if own.api_key and not settings.api_key:
            to = http.endpoint(to.url, own.api_key, settings.server)
        profile = profile_for(served, server.kind, to.url, own)
        if not settings.base_url:
            context.emit(Notice(f"Using {profile.name} on the server at {to.url}."))
        if own.context_window and own.context_window > profile.window:
            text = f"The server has {profile.name} loaded with {profile.window:,} tokens"
            context.warn(f"{text}, so that is the window.")
        await self.lease.hold(None)
        return Client(to, profile)


def address(settings: Settings, url: str) -> http.Endpoint:
    return http.endpoint(url, settings.for_model(settings.model or "").api_key, settings.server)


async def probe(to: http.Endpoint) -> discovery.Server:
    """Asks a server what it is. Kthulu's own token goes only to a boss that asks for it."""
    try:
        return await discovery.probe(to)
    except NeedsTokenError:
        if to.authorization or not os.environ.get(VARIABLE):
            raise
    return await discovery.probe(http.endpoint(to.url, os.environ[VARIABLE], to.limits))


def runs_embedded(name: str) -> bool:
    """Returns whether the name is a hub id, a GGUF file or a folder, and not Ollama's `hf.co/…`."""
    return _is_path(name) or bool(re.fullmatch(r"[\w.-]+/[\w.-]+(:[\w.-]+)?/?", name))


def _is_path(name: str) -> bool:
    path = os.path.expanduser(name.partition(":")[0])
    spelled = name.lower().endswith(".gguf") or name.startswith(("/", "./", "../", "~"))
    return spelled or os.path.isfile(os.path.join(path, "config.json"))


def _is_downloaded(hub_id: str) -> bool:
    from kthulu.boss.library import local_models, names

    return bool(local_models.find(names.parse(hub_id)))


async def discovered(settings: Settings) -> discovery.Server | None:
    """Finds a running server on the usual ports, or returns None for the user's own boss.

    No key is sent, as anything may be listening.
    """
    name = settings.model or ""
    is_hub_id = runs_embedded(name)
    if name and (settings.boss.has(name) or _is_path(name) or (is_hub_id and _is_downloaded(name))):
        return None
    candidates = [http.endpoint(url, None, settings.server) for url in settings.server.discover]
    for server in await discovery.find_servers(candidates):
        if is_hub_id:  # only the very name saves a download; a part of one is another model
            if (found := server.named(name)) and not found.remote:
                return server
        elif any(name.lower() in each.name.lower() for each in server.models):
            return server
    if is_hub_id or not name:
        return None
    raise UsageError(
        f"No running server has a model {name!r}, and it is not a hub id (owner/name), "
        "a GGUF file or a model's folder. `kthulu models` lists them; --base-url names a server."
    )


async def _probe_with_retries(to: http.Endpoint, context: Context) -> discovery.Server:
    retries = RetryPolicy(to.limits)
    while True:
        try:
            return await probe(to)
        except ModelBusyError as error:
            retry = retries.after(error)
        context.emit(retry)
        await asyncio.sleep(retry.wait_seconds)


class SessionLease(Extension):
    """A session's lease on a model that a boss manages. On any other server there is none."""

    def __init__(self) -> None:
        self.model: BossModel | None = None
        self._earlier: list[BossModel] = []
        """These are the session's earlier models, which a sub-agent may still be using."""
        self._in_turn = False

    def mark_idle(self) -> None:
        """Marks the model idle before a switch, so that the next one need not wait for it."""
        if self.model is not None:
            self.model.set_working(False)

    async def hold(self, model: "BossModel | None") -> None:
        before, self.model = self.model, model
        if model is not None:
            model.set_working(self._in_turn)
        if before is not None:
            self._earlier.append(before)
            await before.release()

    def on_event(self, event: Event) -> None:
        if isinstance(event, UserMessage | TurnComplete):
            self._in_turn = isinstance(event, UserMessage)
            if self.model is not None:
                self.model.set_working(self._in_turn)

    async def close(self) -> None:
        for model in filter(None, (self.model, *self._earlier)):
            await model.release()
